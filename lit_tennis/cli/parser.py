"""The LightningCLI behind `fit`."""

import argparse
import json
import logging
import re
import signal
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import yaml
from jsonargparse import ArgumentError, Namespace, set_loader
from pytorch_lightning import Trainer
from pytorch_lightning.callbacks import Checkpoint
from pytorch_lightning.cli import LightningArgumentParser, LightningCLI
from pytorch_lightning.utilities.exceptions import MisconfigurationException

from lit_tennis.cli.presets import find_config
from lit_tennis.core.describe import class_path
from lit_tennis.core.errors import UserError, require, require_range
from lit_tennis.core.yaml_files import EXPONENT, dump_yaml, load_yaml, read_settings
from lit_tennis.envs import Task, Unity
from lit_tennis.experience import Experience
from lit_tennis.learning import Learner
from lit_tennis.learning.checkpoints import read_checkpoint
from lit_tennis.learning.flags import FLAGS
from lit_tennis.runs.loopback import LoopbackDDP
from lit_tennis.runs.run import Run
from lit_tennis.runs.store import CHECKPOINT, CONFIG, Store

set_loader("lit_tennis", load_yaml, exceptions=(yaml.YAMLError,))

TEXT_OPTIONS = re.compile(r"\b(config|ckpt_path|resume|init|unity|name|experiment|tags|path|id|behaviour)\b")
LIGHTNING_NAMES = re.compile(r"^--(?=(optimizer|lr_scheduler)\b)")  # other LightningCLIs take these at the top
TRAINER_DEFAULTS = {
    "devices": 1,
    "max_epochs": -1,
    "logger": False,  # `Run` logs and saves, against frames
    "enable_checkpointing": False,
    "enable_model_summary": False,
}


class FitCLI(LightningCLI):
    """Building it checks every setting. Nothing runs before `train`."""

    def __init__(self, arguments: Sequence[str], base: dict[str, Any] | None = None) -> None:
        """`base` holds settings that the arguments override."""
        _quieten()
        try:
            super().__init__(
                Learner,
                Experience,
                args=self._with_files_read(_with_whole_numbers(arguments), base),
                run=False,
                save_config_callback=None,
                seed_everything_default=0,
                trainer_defaults=TRAINER_DEFAULTS,
                auto_configure_optimizers=False,
                load_from_checkpoint_support=False,
                parser_kwargs={
                    "prog": "lit-tennis fit",
                    "description": "Train a policy. --config takes a file or a preset's name, and may be repeated.",
                    "parser_mode": "lit_tennis",
                    "exit_on_error": False,
                    "allow_abbrev": False,
                },
            )
        except (ArgumentError, MisconfigurationException, ValueError) as error:
            raise UserError(_first_cause(error)) from error

    def train(self) -> int:
        """Returns the exit status."""
        try:
            self.trainer.fit(self.model, self.datamodule, ckpt_path=self.checkpoint, weights_only=True)
        except RuntimeError as error:
            if "gloo/transport" not in str(error):  # gloo has no error class of its own
                raise
            raise UserError(f"another rank is lost. Start them all again with --resume. {error}") from error
        return 128 + (self.run.interruption.signal or signal.SIGTERM) if self.run.killed else 0

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_class_arguments(Run, "run", instantiate=False)
        parser.add_argument(
            "--run.max_frames", type=int, default=200_000, help="Stop after the round that reaches this many frames."
        )
        parser.link_arguments("run.max_frames", "data.max_frames")
        parser.add_argument(
            "--resume", type=str, metavar="RUN", help="Go on with a run, from its config and last checkpoint."
        )
        parser.add_argument(
            "--ckpt_path", type=str, metavar="FILE", help="Go on from this checkpoint, with its settings."
        )
        parser.add_argument("--init", type=str, metavar="RUN", help="Start from another run's networks and normaliser.")
        parser.add_argument("--unity", type=str, metavar="PATH", help="Train on this Unity build, or on `editor`.")

    def before_instantiate_classes(self) -> None:
        config = self.config
        if path := config.pop("unity"):
            if config.data.task is None or config.data.task.class_path != class_path(Unity):
                config.data.task = Namespace(class_path=class_path(Unity), init_args=Namespace())
            config.data.task.init_args.path = path

        settings = config.run.as_dict()
        del settings["max_frames"]
        self.run = Run(**settings)
        self.checkpoint = Path(config.ckpt_path).expanduser() if config.ckpt_path else None
        if self._resumed:
            store, run = self._resumed
            self.run.tracking_uri, self.run.resumes = store.uri, run.info.run_id
            self.checkpoint = store.fetch(run, CHECKPOINT)  # with none, it starts again from its first frame
        if config.init and not self.checkpoint:
            store = Store(self.run.tracking_uri)
            source = store.find(config.init)
            config.init, self.run.initial_weights = source.info.run_id, store.require_file(source, CHECKPOINT)

        self.run.config = json.loads(self.parser.dump(config, format="json"))
        for key in ("resume", "ckpt_path", "unity"):
            self.run.config.pop(key, None)
        self.run.config["run"].pop("tracking_uri", None)  # the store may move, and its address may hold a password

    def instantiate_trainer(self, **kwargs: Any) -> Trainer:
        settings = self.config_init.trainer
        accelerator = settings.accelerator
        if accelerator == "auto" and not torch.cuda.is_available():
            accelerator = "cpu"  # and not Apple's GPU, which is untested
        several = settings.num_nodes > 1 or settings.devices not in (1, "1", "auto")
        several &= not (isinstance(settings.devices, list) and len(settings.devices) == 1)
        use_ddp = settings.strategy == "ddp" or (settings.strategy == "auto" and several)
        callbacks = (
            settings.callbacks if isinstance(settings.callbacks, list) else list(filter(None, [settings.callbacks]))
        )
        try:
            return super().instantiate_trainer(
                accelerator=accelerator,
                strategy=LoopbackDDP() if use_ddp else settings.strategy,
                callbacks=[*callbacks, self.run],
                enable_checkpointing=settings.enable_checkpointing or any(isinstance(c, Checkpoint) for c in callbacks),
            )
        except (MisconfigurationException, ValueError, TypeError, RuntimeError) as error:
            raise UserError(f"trainer: {error}") from error

    def _set_seed(self) -> None:
        require_range("seed_everything", self.config.seed_everything, 0, 2**32 - 1)
        super()._set_seed()

    def _with_files_read(self, arguments: Sequence[str], base: dict[str, Any] | None) -> list[str]:
        """Put each config's content in place of its name, after that of the run to resume."""
        arguments = [LIGHTNING_NAMES.sub("--model.", argument) for argument in arguments]
        early = argparse.ArgumentParser("lit-tennis fit", add_help=False, allow_abbrev=False)
        source = early.add_mutually_exclusive_group()
        source.add_argument("--resume")
        source.add_argument("--ckpt_path")
        early.add_argument("--run.tracking_uri", dest="tracking_uri")
        early.add_argument("-c", "--config", action="append", default=[])
        known, rest = early.parse_known_args(arguments)
        configs = ([base] if base else []) + [read_settings(find_config(name)) for name in known.config]

        self._resumed = None
        if known.resume:
            in_files = [config["run"].get("tracking_uri") for config in configs if isinstance(config.get("run"), dict)]
            store = Store(known.tracking_uri or next(filter(None, reversed(in_files)), None))
            run = store.find(known.resume)
            self._resumed = store, run
            configs.insert(0, _without_ignored_flags(read_settings(store.require_file(run, CONFIG))))
        if known.ckpt_path:
            configs.insert(0, _without_ignored_flags(_settings_in(Path(known.ckpt_path).expanduser())))
            rest.append(f"--ckpt_path={known.ckpt_path}")
        if known.tracking_uri:
            rest.append(f"--run.tracking_uri={known.tracking_uri}")
        return [f"--config={dump_yaml(config)}" for config in configs] + rest


def resolve_config(arguments: Sequence[str], base: dict[str, Any]) -> dict[str, Any]:
    """Every setting, checked."""
    return FitCLI(arguments, base).run.config or {}


def configured_task(config: str) -> Task:
    """The `data.task` of a config file or preset."""
    return FitCLI(["--config", config, "--trainer.accelerator=cpu", "--trainer.devices=1"]).datamodule.task


def _settings_in(path: Path) -> dict[str, Any]:
    require(path.is_file(), f"--ckpt_path: there is no file {path}")
    checkpoint = read_checkpoint(path)
    return checkpoint.get("callbacks", {}).get("Run", {}).get("config") or {"model": checkpoint["hyper_parameters"]}


def _without_ignored_flags(config: dict[str, Any]) -> dict[str, Any]:
    """A run of release 0.2 may have recorded flags that it ignored, and that are now refused."""
    flags = config.get("trainer", {})
    for flag, (harmless, _) in (FLAGS | {"val_check_interval": ((), "")}).items():
        if flags.get(flag) not in harmless:
            flags.pop(flag, None)
    return config


def _with_whole_numbers(arguments: Sequence[str]) -> list[str]:
    """jsonargparse reads an override such as 1e6 by itself, as a float, and then refuses it for a count."""
    rewritten, option = [], ""
    for argument in arguments:
        prefix, value = "", argument
        if argument.startswith("--"):
            option, equals, value = argument.partition("=")
            prefix = option + equals
        if EXPONENT.match(value) and not TEXT_OPTIONS.search(option) and isinstance(number := load_yaml(value), int):
            value = str(number)
        rewritten.append(prefix + value)
    return rewritten


def _first_cause(error: BaseException) -> str:
    """Our own message, where the parser has wrapped one."""
    cause: BaseException | None = error
    while cause and not isinstance(cause, UserError):
        cause = cause.__cause__ or cause.__context__
    return str(cause or error)


def _quieten() -> None:
    for name in ("pytorch_lightning", "lightning_fabric", "torchrl"):
        logging.getLogger(name).setLevel(logging.WARNING)
    logging.getLogger("pytorch_lightning.profilers").setLevel(logging.INFO)  # their tables
    warnings.filterwarnings("ignore", "Using ModelCheckpoint with manual optimization")  # ours is saved after a round
    warnings.filterwarnings("ignore", "LightningCLI's args parameter")
    warnings.filterwarnings("ignore", ".*LeafSpec")  # Lightning's use of a deprecated name in torch
    warnings.filterwarnings("ignore", ".*functional.all_gather is deprecated")  # and another

    def show(message: Warning | str, *_: Any, **__: Any) -> None:
        print(f"\nwarning: {message}", file=sys.stderr)

    warnings.showwarning = show
