"""Where a run's settings come from: the defaults, a run to go on with, config files, and then overrides."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lit_tennis.core.describe import class_path
from lit_tennis.core.errors import UserError, require
from lit_tennis.core.migrations import upgraded_config, upgraded_record
from lit_tennis.core.secrets import with_secrets
from lit_tennis.core.yaml_files import SECTIONS, read_settings, with_variables
from lit_tennis.envs import Absent, Gymnasium, Task, Unity
from lit_tennis.envs.naming import as_task
from lit_tennis.learning.checkpoints import read_checkpoint
from lit_tennis.runs.config.merging import Config, as_list, as_part, class_name, merge
from lit_tennis.runs.config.presets import find_config
from lit_tennis.runs.config.schema import Mode, Vet
from lit_tennis.runs.config.trust import Trust
from lit_tennis.runs.files import CHECKPOINT, CONFIG, POLICY, frames_in, policy_notes
from lit_tennis.runs.store import Store
from lit_tennis.runs.tracker import has_lost_its_checkpoint

DEFAULT_PARTS = {  # which null asks for too
    "model.algorithm": "lit_tennis.learning.D4PG",
    "model.network": "lit_tennis.policy.MLP",
    "model.encoder": "lit_tennis.policy.Patches",
    "data.task": "lit_tennis.envs.Tennis",
    "data.noise": "lit_tennis.experience.Gaussian",
    "data.reward": "lit_tennis.experience.ScaledReward",
}
DEFAULTS = {key: {"class_path": path} for key, path in DEFAULT_PARTS.items()} | {
    "model.normalise": {"class_path": "lit_tennis.policy.RunningStatistics"},
    "trainer.accelerator": "cpu",  # small networks are slower on a GPU
    "trainer.devices": 1,
    "trainer.max_epochs": -1,
    "trainer.logger": False,  # `Run` logs and saves, against frames
    "trainer.enable_checkpointing": False,
    "trainer.enable_model_summary": False,
}


@dataclass
class Past:
    """This is what a run goes on from. A run that was killed before its first checkpoint starts again."""

    recorded: Config = field(default_factory=dict)
    checkpoint: Path | None = None
    run_id: str | None = None
    own: Config = field(default_factory=dict)
    """These are the settings that are known to be the user's own."""
    vet: Vet = Mode().vet
    """This refuses the code that only the recorded settings name."""


def assemble(configs: Sequence[str | Config], overrides: Sequence[Config] = ()) -> tuple[Config, Past]:
    """Return the arguments for `build`. Each of `configs` is a file, a preset's name, or the settings themselves."""
    layers = [_read(each) if isinstance(each, str) else each for each in configs]
    layers, overrides = [*map(_with_eval_task_as_a_part, layers)], [*map(_with_eval_task_as_a_part, overrides)]
    given = merge({section: {} for section in SECTIONS}, *layers, *overrides)
    for section in SECTIONS:
        require(isinstance(given[section], dict), f"`{section}` should be followed by lines of `key: value`")
    uri, resume, path = given["run"].get("tracking_uri"), given.get("resume"), given.get("ckpt_path")
    require(not (resume and path), "--resume and --ckpt_path each name a checkpoint, so give only one")
    past = _run(Store(uri), resume) if resume else _checkpoint(uri, Path(path).expanduser()) if path else Past()

    layers = [_without_lists_given_again(past.recorded, given), *layers]
    if task := _named_task(given.get("task"), given.get("unity")):
        layers = [_for_task(layer, task, given.get("task")) for layer in layers]
        layers = [{"data.task": task}, *layers, {"data.task": task}]  # their arguments are this task's, and it wins
    config = merge(DEFAULTS, *layers, *overrides, {"run.tracking_uri": uri})
    if config["run"].get("max_frames") == 0:  # with no play, the default is no environment
        own = merge({"data": {}}, *layers, *overrides)["data"].get("task") or {}
        if isinstance(own, dict) and "class_path" not in own:
            config["data"]["task"] = own | {"class_path": class_path(Absent)}
    for key, default in DEFAULT_PARTS.items():
        section, name = key.split(".")
        if config[section][name] is None:
            config[section][name] = default
    if isinstance(own := config["data"].get("eval_task"), dict) and "class_path" not in own:  # it says how it differs
        task_ = as_part(config["data"]["task"])
        options = (
            {"options": (task_.get("options") or {}) | own["options"]} if isinstance(own.get("options"), dict) else {}
        )
        config["data"]["eval_task"] = task_ | own | options
    if past.recorded:
        past.vet = trust = Trust(str(resume or path), [past.own, given, merge({"data.task": task})])
        trust.check(config)
        if not past.checkpoint:  # it would be loaded again
            trust("init", config.get("init"))
    return with_secrets(config), past


def _read(name: str) -> Config:
    return with_variables(upgraded_config(read_settings(find_config(name)), name))


def _with_eval_task_as_a_part(layer: Config) -> Config:
    """It may be named as `--task` names one, and from Python it may also be a class, a function or an environment."""
    given = as_part(merge(layer).get("data")).get("eval_task")
    if isinstance(given, dict | Task | None):
        return layer
    if isinstance(given, str) and (given.startswith("lit_tennis.envs.") or given in ("Gymnasium", "Unity")):
        return layer
    return merge(
        layer,
        {"data.eval_task": None},
        {"data.eval_task": _named_task(given, None) if isinstance(given, str) else as_task(given)},
    )


def _without_lists_given_again(recorded: Config, given: Config) -> Config:
    """A job that is queued again repeats its `+=`, which must not add each part a second time."""
    lists = {}
    for section, name in (("model", "objectives"), ("data", "views"), ("trainer", "callbacks")):
        before, again = (
            [class_name(as_part(each)) for each in as_list(config.get(section, {}).get(name))]
            for config in (recorded, given)
        )
        if again and before[-len(again) :] == again:
            lists[f"{section}.{name}"] = as_list(recorded[section][name])[: -len(again)]
    return merge(recorded, lists) if lists else recorded


def _named_task(name: Any, unity: Any) -> Config:
    require(not (name and unity), "--task and --unity each name a task, so give only one")
    if name is None:
        return {"class_path": class_path(Unity), "path": unity} if unity else {}
    require(isinstance(name, str) and name, "--task must be Tennis, a Gymnasium id, or module:name")
    task = as_task(name)
    return {"class_path": class_path(type(task))} | ({"id": name} if isinstance(task, Gymnasium) else {})


def _for_task(layer: Config, task: Config, name: str | None) -> Config:
    """Drop what a layer says of another task. Its number of courts stays, as a setting of the learning."""
    config = merge({"data": {}}, layer)
    own = as_part(config["data"].pop("task", None))
    if class_name(task | own) == class_name(task) and own.get("id", config.get("task") or name) == name:
        return layer
    return merge(config, {"data.task.courts": own["courts"]} if name and "courts" in own else {})


def _checkpoint(uri: str | None, path: Path) -> Past:
    checkpoint = read_checkpoint(path)
    state = checkpoint.get("callbacks", {}).get("Run", {})
    bare = {"model": checkpoint["hyper_parameters"], "data": checkpoint.get("Experience", {}).get("settings", {})}
    past = Past(state.get("config") or bare, path.absolute())
    with suppress(UserError):  # there may be no store yet
        store = Store(uri)
        if run := store.by_id(state.get("run_id") or ""):
            past.own = _own_config(store, run)
    return past


def _run(store: Store, name: str) -> Past:
    run = store.find(name)
    policy, checkpoint = store.fetch(run, POLICY), store.fetch(run, CHECKPOINT)
    agents = (len(policy_notes(policy).get("seats", ())) or None) if policy and frames_in(policy) >= 0 else None
    recorded = upgraded_record(read_settings(store.require_file(run, CONFIG)), agents)
    require(
        checkpoint or not has_lost_its_checkpoint(run),
        f"run {run.info.run_name} has lost its {CHECKPOINT}. To start anew from its policy: --init {run.info.run_id}",
    )
    return Past(recorded, checkpoint, run.info.run_id, _own_config(store, run))


def _own_config(store: Store, run: Any) -> Config:
    config = store.own_settings(run, CONFIG)
    return config and upgraded_record(config)
