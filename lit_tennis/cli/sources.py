"""Where the settings of `fit` come from: a run to go on with, then config files, then overrides."""

import argparse
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from lit_tennis.cli.presets import AUTO, find_config, presets
from lit_tennis.cli.tasks import as_arguments, for_task, task_arguments
from lit_tennis.core.describe import dotted
from lit_tennis.core.errors import require
from lit_tennis.core.yaml_files import OUR_NUMBERS, TEXT, dump_yaml, load_yaml, read_settings
from lit_tennis.learning.checkpoints import read_checkpoint
from lit_tennis.learning.migrations import upgraded
from lit_tennis.runs.files import CHECKPOINT, CONFIG, POLICY
from lit_tennis.runs.keeper import has_lost_its_checkpoint
from lit_tennis.runs.store import Store

LIGHTNING_NAMES = ("optimizer", "lr_scheduler")  # other LightningCLIs take these outside `model`
DEFAULT_CLASSES = {
    "model.algorithm": "lit_tennis.learning.D4PG",
    "model.network": "lit_tennis.policy.MLP",
    "data.task": "lit_tennis.envs.Tennis",
    "data.noise": "lit_tennis.experience.Gaussian",
    "data.reward": "lit_tennis.experience.ScaledReward",
}


class Sources:
    """`arguments` is then a command line with each source's content in place of its name."""

    def __init__(self, arguments: Sequence[str], base: dict[str, Any] | None, last: dict[str, Any] | None) -> None:
        early = argparse.ArgumentParser("lit-tennis fit", add_help=False, allow_abbrev=False)
        for option in ("--resume", "--ckpt_path", "--task", "--run.tracking_uri"):
            early.add_argument(option)
        early.add_argument("-c", "--config", action="append", default=[])
        known, overrides = early.parse_known_args(_as_meant(arguments))
        configs = ([base] if base else []) + [_in_model(read_settings(find_config(name))) for name in known.config]
        configs += [_in_model(last)] if last else []

        def given(key: str) -> Any:
            section, _, name = key.rpartition(".")
            places = (config.get(section) if section else config for config in reversed(configs))
            flat = next((config[key] for config in reversed(configs) if config.get(key)), None)
            return (
                vars(known)[key]
                or flat
                or next((at[name] for at in places if isinstance(at, dict) and at.get(name)), None)
            )

        self.tracking_uri, resume, path = given("run.tracking_uri"), given("resume"), given("ckpt_path")
        require(not (resume and path), "--resume and --ckpt_path each name a checkpoint, so give only one")
        self.recorded: dict[str, Any] = {}
        self.run_id: str | None = None
        self.checkpoint = Path(path).expanduser() if path else None
        if resume:
            self._find_run(resume)
        elif self.checkpoint:
            self.recorded = _settings_in(self.checkpoint)

        sources, self.task = [self.recorded, *configs], given("task")
        if self.task is not None:
            require(isinstance(self.task, str) and self.task, "--task must be Tennis, a Gymnasium id, or module:name")
            if not any(key == "model.algorithm" for config in sources for key, _ in dotted(config)):
                sources.insert(0, read_settings(presets()[AUTO]))
            sources = [for_task(config, self.task) for config in sources]

        named = [key for config in sources for key, value in dotted(config) if value is not None]
        named += [key for key, _ in _options(overrides)]
        self.gives_a_rate = "model.optimizer.lr" in named or any('"lr"' in each or "lr:" in each for each in overrides)

        self.task_arguments = {key: value for config in sources for key, value in task_arguments(config).items()}
        for key, value in _options(overrides):
            self._override_task_argument(key, value)

        defaults = [f"--{key}={name}" for key, name in DEFAULT_CLASSES.items()]
        defaults += as_arguments(self.task) if self.task else []
        files = [f"--config={dump_yaml(config)}" for config in sources if config]
        self.arguments = [*defaults, *files, *overrides]

    def initial_weights(self, name: str) -> tuple[str, Path]:
        """For `--init`: the run's id, and its checkpoint or else its policy."""
        store = Store(self.tracking_uri)
        run = store.find(name)
        return run.info.run_id, store.fetch(run, CHECKPOINT) or store.require_file(run, POLICY)

    def _override_task_argument(self, key: str, value: str) -> None:
        if not (found := re.fullmatch(r"data\.task(?:\.(options|wrappers)(?:\.(.*)|\+)?)?", key)):
            return
        name, option = found.groups()
        with suppress(yaml.YAMLError):
            meant = load_yaml(value, key)
            if name is None:
                self.task_arguments |= task_arguments({"data": {"task": meant}})
            else:
                earlier = self.task_arguments.get(name)
                self.task_arguments[name] = (
                    meant if not option else (earlier if isinstance(earlier, dict) else {}) | {option: meant}
                )

    def _find_run(self, name: str) -> None:
        store = Store(self.tracking_uri)
        run = store.find(name)
        self.tracking_uri, self.run_id = store.uri, run.info.run_id
        self.recorded = upgraded(read_settings(store.require_file(run, CONFIG)))
        self.checkpoint = store.fetch(run, CHECKPOINT)  # one that was killed before its first starts again
        require(
            self.checkpoint or not has_lost_its_checkpoint(run),
            f"run {run.info.run_name} has lost its {CHECKPOINT}. To start anew from its policy: --init {self.run_id}",
        )


def _settings_in(path: Path) -> dict[str, Any]:
    checkpoint = read_checkpoint(path)
    if config := checkpoint.get("callbacks", {}).get("Run", {}).get("config"):
        return config
    return {"model": checkpoint["hyper_parameters"], "data": checkpoint.get("Experience", {}).get("settings", {})}


def _options(arguments: Sequence[str]) -> Iterator[tuple[str, str]]:
    for argument, following in zip(arguments, [*arguments[1:], ""], strict=False):
        if argument.startswith("--"):
            key, equals, value = argument[2:].partition("=")
            yield key.replace(".init_args", ""), value if equals else following


def _in_model(config: dict[str, Any]) -> dict[str, Any]:
    for name in LIGHTNING_NAMES:
        if name in config:
            config["model"] = config.get("model", {}) | {name: config.pop(name)}
    return config


def _as_meant(arguments: Sequence[str]) -> list[str]:
    """Read each override as a file's value would be read. jsonargparse would take 1e6 for a float, and 010 for 8."""
    rewritten, key = [], ""
    for argument in arguments:
        prefix, value = "", argument
        if argument.startswith("--"):
            option, equals, value = re.sub(rf"^--(?=({'|'.join(LIGHTNING_NAMES)})\b)", "--model.", argument).partition(
                "="
            )
            prefix, key = option + equals, option[2:].replace(".init_args", "")
        if value and not TEXT.match(key):
            with suppress(yaml.YAMLError, TypeError, ValueError):
                meant = load_yaml(value, key)
                if isinstance(meant, int | list | None) and (OUR_NUMBERS.match(key) or isinstance(meant, int)):
                    value = json.dumps(meant)
        rewritten.append(prefix + value)
    return rewritten
