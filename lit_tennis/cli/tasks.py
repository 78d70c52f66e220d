"""What `--task` means: to `fit`, and to the commands that play a policy."""

from pathlib import Path
from typing import Any

from lit_tennis.cli.presets import presets
from lit_tennis.core.describe import class_path
from lit_tennis.envs import Duel, Gymnasium, Task
from lit_tennis.envs.naming import as_task
from lit_tennis.policy.saving import SavedPolicy
from lit_tennis.runs import policies


def as_arguments(name: str) -> list[str]:
    task = as_task(name)
    return [f"--data.task={class_path(type(task))}", *[f"--data.task.id={name}"] * isinstance(task, Gymnasium)]


def task_arguments(config: dict[str, Any]) -> dict[str, Any]:
    """A config may give them with `init_args` or without."""
    given = config["data"].get("task") if isinstance(config.get("data"), dict) else None
    if not isinstance(given, dict):
        return {}
    arguments = given.get("init_args") if {"class_path", "init_args"} & set(given) else given
    return dict(arguments) if isinstance(arguments, dict) else {}


def as_written(parsed: Any, written: Any) -> Any:
    """The parser reads any text among a task's options as YAML once more, so that "off" and "007" cease to be text."""
    if isinstance(parsed, dict) and isinstance(written, dict):
        return {key: as_written(value, written.get(key)) for key, value in parsed.items()}
    if isinstance(parsed, list) and isinstance(written, list) and len(parsed) == len(written):
        return list(map(as_written, parsed, written))
    return written if isinstance(written, str) and not isinstance(parsed, dict | list) else parsed


def for_task(config: dict[str, Any], name: str) -> dict[str, Any]:
    """Without what the config says of another task. Its number of courts stays, as a setting of the learning."""
    data = config.get("data")
    if not isinstance(data, dict) or "task" not in data:
        return config
    given, arguments = data["task"] if isinstance(data["task"], dict) else {}, task_arguments(config)
    kind, named = type(as_task(name)).__name__, config.get("task") or name
    if str(given.get("class_path", kind)).rpartition(".")[2] != kind or arguments.pop("id", named) != name:
        arguments = {key: value for key, value in arguments.items() if key == "courts"}
    others = {key: value for key, value in data.items() if key != "task"}
    return config | {"data": others | ({"task": {"init_args": arguments}} if arguments else {})}


def task_to_play(policy: SavedPolicy, name: str | None, opponent: SavedPolicy | None = None) -> Task:
    """The one named, which may be a config's, or else the policy's own. A duellist meets any opponent in the duel."""
    if not name:
        if opponent and opponent.description["task"]["class_path"] == class_path(Duel):
            return Duel()
        return policies.own_task(policy)
    if name in presets() or Path(name).suffix in (".yaml", ".yml") or Path(name).expanduser().is_file():
        from lit_tennis.cli.parser import configured_task  # Lightning takes seconds to import

        return configured_task(name)
    return policies.named_task(policy, name)
