"""Where the settings of `fit` come from: a run to go on with, then config files, then overrides."""

import argparse
import json
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from lit_tennis.cli.presets import find_config
from lit_tennis.cli.tasks import as_arguments, for_task, task_arguments
from lit_tennis.cli.trust import require_trusted
from lit_tennis.core.describe import dotted
from lit_tennis.core.errors import UserError, require
from lit_tennis.core.migrations import upgraded_config, upgraded_record
from lit_tennis.core.yaml_files import OUR_NUMBERS, TEXT, dump_yaml, load_yaml, read_settings
from lit_tennis.learning.checkpoints import read_checkpoint
from lit_tennis.runs.files import CHECKPOINT, CONFIG, POLICY, frames_in, policy_notes
from lit_tennis.runs.keeper import has_lost_its_checkpoint
from lit_tennis.runs.store import Store

ALGORITHM = "model.algorithm"
DEFAULT_CLASSES = {
    ALGORITHM: "lit_tennis.learning.D4PG",
    "model.network": "lit_tennis.policy.MLP",
    "model.normalise": "lit_tennis.policy.RunningStatistics",
    "data.task": "lit_tennis.envs.Tennis",
    "data.noise": "lit_tennis.experience.Gaussian",
    "data.reward": "lit_tennis.experience.ScaledReward",
}


class Sources:
    """`arguments` is then a command line with each source's content in place of its name."""

    def __init__(
        self,
        arguments: Sequence[str],
        base: dict[str, Any] | None,
        last: dict[str, Any] | None,
        replaced: Collection[str],
    ) -> None:
        """`replaced` names the settings for which the caller has objects."""
        early = argparse.ArgumentParser("lit-tennis fit", add_help=False, allow_abbrev=False)
        for option in ("--resume", "--ckpt_path", "--task", "--run.tracking_uri"):
            early.add_argument(option)
        early.add_argument("-c", "--config", action="append", default=[])
        known, overrides = early.parse_known_args(_as_meant(arguments))
        configs = ([base] if base else []) + [
            upgraded_config(read_settings(find_config(name)), name) for name in known.config
        ]
        configs += [last] if last else []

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
        self.checkpoint = Path(path).expanduser().absolute() if path else None
        own = self._find_run(resume) if resume else self._read(self.checkpoint) if self.checkpoint else {}
        self.recorded = _without(self.recorded, replaced)
        require_trusted(self.recorded, resume or path, [own, *configs, [*_options(arguments)]])

        sources, self.task = [_without(config, replaced) for config in (self.recorded, *configs)], given("task")
        sources = _for_the_last_algorithm(sources, [value for key, value in _options(overrides) if key == ALGORITHM])
        if self.task is not None:
            require(isinstance(self.task, str) and self.task, "--task must be Tennis, a Gymnasium id, or module:name")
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
        """For `--init`: what to record, and the file. A run gives its checkpoint, or else its policy."""
        if (path := Path(name).expanduser()).is_file():
            return name, path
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

    def _read(self, path: Path) -> dict[str, Any]:
        """Take a checkpoint's settings. Returns those of its run, if that is one of the user's own."""
        checkpoint = read_checkpoint(path)
        state = checkpoint.get("callbacks", {}).get("Run", {})
        bare = {"model": checkpoint["hyper_parameters"], "data": checkpoint.get("Experience", {}).get("settings", {})}
        self.recorded = state.get("config") or bare
        with suppress(UserError):  # there may be no store yet
            store = Store(self.tracking_uri)
            if run := store.by_id(state.get("run_id") or ""):
                return _own_config(store, run)
        return {}

    def _find_run(self, name: str) -> dict[str, Any]:
        """Take a run's settings and checkpoint. Returns the settings again, if it is one of the user's own."""
        store = Store(self.tracking_uri)
        run = store.find(name)
        self.tracking_uri, self.run_id = store.uri, run.info.run_id
        self.recorded = upgraded_record(read_settings(store.require_file(run, CONFIG)), _agents(store, run))
        self.checkpoint = store.fetch(run, CHECKPOINT)  # one that was killed before its first starts again
        require(
            self.checkpoint or not has_lost_its_checkpoint(run),
            f"run {run.info.run_name} has lost its {CHECKPOINT}. To start anew from its policy: --init {self.run_id}",
        )
        return _own_config(store, run)


def _own_config(store: Store, run: Any) -> dict[str, Any]:
    config = store.own_settings(run, CONFIG)
    return config and upgraded_record(config)


def _agents(store: Store, run: Any) -> int | None:
    path = store.fetch(run, POLICY)
    return (len(policy_notes(path).get("seats", ())) or None) if path and frames_in(path) >= 0 else None


def _without(config: dict[str, Any], keys: Collection[str]) -> dict[str, Any]:
    for section, _, name in (key.partition(".") for key in keys):
        if name in config.get(section, ()):
            config = config | {section: {key: value for key, value in config[section].items() if key != name}}
    return config


def _for_the_last_algorithm(sources: list[dict[str, Any]], overrides: list[str]) -> list[dict[str, Any]]:
    """Each algorithm has its own defaults, such as TD3's two critics, which another's settings must not replace."""
    own = [dict(dotted(config)).get(ALGORITHM) for config in sources]
    kinds = [str(name).rpartition(".")[2] for name in [*own, *overrides] if name and re.fullmatch(r"[\w.]+", str(name))]
    is_replaced = [name and kinds and str(name).rpartition(".")[2] != kinds[-1] for name in own]
    return [_without(config, [ALGORITHM] * bool(gone)) for config, gone in zip(sources, is_replaced, strict=True)]


def _options(arguments: Sequence[str]) -> Iterator[tuple[str, str]]:
    for argument, following in zip(arguments, [*arguments[1:], ""], strict=False):
        if argument.startswith("--"):
            key, equals, value = argument[2:].partition("=")
            yield key.replace(".init_args", ""), value if equals else following


def _as_meant(arguments: Sequence[str]) -> list[str]:
    """Read each override as a file's value would be read. jsonargparse would take 1e6 for a float, and 010 for 8."""
    rewritten, key = [], ""
    for argument in arguments:
        prefix, value = "", argument
        if argument.startswith("--"):
            option, equals, value = argument.partition("=")
            prefix, key = option + equals, option[2:].replace(".init_args", "")
        if value and not TEXT.match(key):
            with suppress(yaml.YAMLError, TypeError):
                meant = load_yaml(value, key)
                if isinstance(meant, int | list | None) and (OUR_NUMBERS.match(key) or isinstance(meant, int)):
                    value = json.dumps(meant)
        rewritten.append(prefix + value)
    return rewritten
