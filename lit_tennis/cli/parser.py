"""The LightningCLI behind `fit`."""

import json
import logging
import sys
import warnings
from collections.abc import Sequence
from typing import Any

import torch
import yaml
from jsonargparse import ArgumentError, Namespace, set_loader
from pytorch_lightning import Trainer
from pytorch_lightning.callbacks import Checkpoint
from pytorch_lightning.cli import LightningArgumentParser, LightningCLI
from pytorch_lightning.plugins.environments import LightningEnvironment, SLURMEnvironment
from pytorch_lightning.strategies import DDPStrategy
from pytorch_lightning.utilities.exceptions import MisconfigurationException

from lit_tennis.cli.mistakes import plainly, require_values
from lit_tennis.cli.sources import DEFAULT_CLASSES, Sources
from lit_tennis.cli.tasks import as_written
from lit_tennis.core.changes import require_unchanged
from lit_tennis.core.compiling.compiled import Compiling
from lit_tennis.core.describe import class_path, describe
from lit_tennis.core.errors import UserError, first_line, require, require_range
from lit_tennis.core.importing import see_working_folder
from lit_tennis.core.migrations import FORMAT_VERSION
from lit_tennis.core.yaml_files import load_yaml
from lit_tennis.envs import Gymnasium, Task, Unity
from lit_tennis.experience import Experience
from lit_tennis.experience.datamodule import MAX_FRAMES
from lit_tennis.learning import Learner
from lit_tennis.runs.interruption import Stopped
from lit_tennis.runs.loopback import LoopbackDDP
from lit_tennis.runs.run import Run
from lit_tennis.runs.saving import Origin

set_loader("lit_tennis", load_yaml, exceptions=(yaml.YAMLError,))

LOGGERS = ("pytorch_lightning", "lightning_fabric", "torchrl", "pytorch_lightning.profilers")
TRAINER_DEFAULTS = {
    "accelerator": "cpu",  # small networks are slower on a GPU
    "devices": 1,
    "max_epochs": -1,
    "logger": False,  # `Run` logs and saves, against frames
    "enable_checkpointing": False,
    "enable_model_summary": False,
}


class FitCLI(LightningCLI):
    """Building it checks every setting. Nothing runs before `train`."""

    def __init__(
        self,
        arguments: Sequence[str],
        base: dict[str, Any] | None = None,
        last: dict[str, Any] | None = None,
        objects: dict[str, Any] | None = None,
    ) -> None:
        """`base` holds settings that the config files override, and `last` holds some that override those.

        `objects` holds the caller's own parts, by their dotted names. They are used as they are.
        """
        _quieten()
        see_working_folder()
        self.objects = objects or {}
        self.sources = Sources(arguments, base, last, self.objects)
        try:
            super().__init__(
                Learner,
                Experience,
                args=self.sources.arguments,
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
        except (ArgumentError, MisconfigurationException, ValueError, TypeError) as error:
            raise UserError(plainly(error)) from error

    def train(self) -> int:
        """Returns the exit status."""
        try:
            self.trainer.fit(self.model, self.datamodule, ckpt_path=self.sources.checkpoint, weights_only=True)
        except Stopped:
            pass
        except MisconfigurationException as error:
            raise UserError(f"trainer: {first_line(error)}") from error
        except RuntimeError as error:
            if "gloo/transport" not in str(error):  # gloo has no error class of its own
                raise
            raise UserError(f"another rank is lost. Start them all again with --resume. {first_line(error)}") from error
        return self.run.interruption.exit_status if self.run.killed else 0

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_argument(
            "--format_version", type=int, choices=[FORMAT_VERSION], default=FORMAT_VERSION, help="Of a config file."
        )
        parser.add_class_arguments(Run, "run", instantiate=False)
        parser.add_argument(
            "--run.max_frames", type=int, default=MAX_FRAMES, help="Stop after the round that reaches this many frames."
        )
        parser.link_arguments("run.max_frames", "data.max_frames")
        parser.add_argument(
            "--resume", type=str, metavar="RUN", help="Go on with a run, from its config and last checkpoint."
        )
        parser.add_argument(
            "--ckpt_path", type=str, metavar="FILE", help="Go on from this checkpoint, with its settings."
        )
        parser.add_argument("--task", type=str, help="Tennis, a Gymnasium id, or module:name. It replaces data.task.")
        parser.add_argument("--init", type=str, metavar="RUN", help="Start from the networks of a run or a file.")
        parser.add_argument("--unity", type=str, metavar="PATH", help="Train on this Unity build, or on `editor`.")

    def before_instantiate_classes(self) -> None:
        config = self.config
        require(config.run.max_frames is not None, "run.max_frames has no value. Give it one, or remove the line.")
        if path := config.pop("unity"):
            require(not self.sources.task, "--task and --unity each name a task, so give only one")
            if config.data.task is None or config.data.task.class_path != class_path(Unity):
                config.data.task = Namespace(class_path=class_path(Unity), init_args=Namespace())
            config.data.task.init_args.path = path

        for key, cls in (("trainer", Trainer), ("model", Learner), ("data", Experience), ("run", Run)):
            require_values(config[key], cls, key)
        if config.get("model.optimizer.init_args.lr") and not self.sources.gives_a_rate:
            config.model.optimizer.init_args.lr = None  # ours then apply, in place of its own default

        settings = config.run.as_dict() | {"tracking_uri": self.sources.tracking_uri or config.run.tracking_uri}
        del settings["max_frames"]
        self.run = Run(**settings)
        self.run.resumes = self.sources.run_id
        if config.init and not self.sources.checkpoint:
            config.init, path = self.sources.initial_weights(config.init)
            self.run.origin = Origin(path)

        self.run.config = record = json.loads(self.parser.dump(config, format="json", skip_unset=False))
        for key in ("resume", "ckpt_path", "task", "unity"):
            record.pop(key, None)
        del record["run"]["tracking_uri"]  # the store may move, and its address may hold a password
        require_unchanged(self.sources.recorded, record, r"seed_everything|init$|run\.experiment")
        for key, value in self.objects.items():
            section, name = key.split(".")
            if section != "trainer":  # a callback or a logger cannot be told from its attributes
                config[key], record[section][name] = value, describe(value)

    def after_instantiate_classes(self) -> None:
        """A part that was given as null is the default one, and the record should name it."""
        record, built = self.run.config or {}, {"model": self.model, "data": self.datamodule}
        for section, name in (key.split(".") for key in DEFAULT_CLASSES):
            record[section][name] = record[section][name] or describe(getattr(built[section], name))
        if isinstance(task := self.datamodule.task, Gymnasium) and "data.task" not in self.objects:
            for key in ("options", "wrappers"):
                written, recorded = self.sources.task_arguments.get(key), record["data"]["task"]["init_args"]
                setattr(task, key, as_written(getattr(task, key), written))
                recorded[key] = as_written(recorded.get(key), written)

    def instantiate_trainer(self, **kwargs: Any) -> Trainer:
        kwargs |= {key.partition(".")[2]: value for key, value in self.objects.items() if key.startswith("trainer.")}
        settings = Namespace(**vars(self.config_init.trainer) | kwargs)
        callbacks = (
            settings.callbacks if isinstance(settings.callbacks, list) else list(filter(None, [settings.callbacks]))
        )
        kwargs["callbacks"] = [*callbacks, self.run]
        kwargs["enable_checkpointing"] = settings.enable_checkpointing or any(
            isinstance(c, Checkpoint) for c in callbacks
        )
        if settings.accelerator == "auto" and not torch.cuda.is_available():
            kwargs["accelerator"] = "cpu"  # and not Apple's GPU, which is untested
        is_alone = str(settings.devices) == "1" and settings.num_nodes == 1 and not settings.plugins
        if is_alone and SLURMEnvironment.detect() and SLURMEnvironment().world_size() > 1:
            kwargs["plugins"] = [LightningEnvironment()]  # Lightning would take the job's tasks for ranks
        try:
            trainer = super().instantiate_trainer(**kwargs | {"callbacks": list(kwargs["callbacks"])})
            if type(trainer.strategy) is DDPStrategy and isinstance(settings.strategy, str):
                require(
                    settings.strategy in ("auto", "ddp") or settings.strategy.startswith("ddp_find"),
                    f"strategy {settings.strategy} would listen beyond this machine, so use ddp",
                )
                trainer = super().instantiate_trainer(**kwargs | {"strategy": LoopbackDDP()})
        except (MisconfigurationException, ValueError, TypeError, RuntimeError, ImportError) as error:
            raise UserError(f"trainer: {first_line(error)}") from error
        return trainer

    def _set_seed(self) -> None:
        require(
            self.config.seed_everything is not None, "seed_everything has no value. Give it one, or remove the line."
        )
        require_range("seed_everything", self.config.seed_everything, 0, 2**32 - 1)
        super()._set_seed()


def resolve_config(arguments: Sequence[str], base: dict[str, Any]) -> dict[str, Any]:
    """Every setting, checked."""
    return FitCLI(arguments, base).run.config or {}


class _Unbuilt(FitCLI):
    def before_instantiate_classes(self) -> None:
        """Only the types of the settings are wanted, so their values need not make sense."""

    instantiate_classes = after_instantiate_classes = before_instantiate_classes


def parse_config(arguments: Sequence[str], base: dict[str, Any]) -> dict[str, Any]:
    """Every setting, in its own type."""
    return _Unbuilt(arguments, base).config.as_dict()


def configured_task(config: str) -> Task:
    """The `data.task` of a config file or preset."""
    return FitCLI(["--config", config, "--trainer.accelerator=cpu", "--trainer.devices=1"]).datamodule.task


def _quieten() -> None:
    for name in LOGGERS:
        logging.getLogger(name).setLevel(logging.INFO if name.endswith("profilers") else logging.WARNING)
    warnings.filterwarnings("ignore", "Using ModelCheckpoint with manual optimization")  # ours is saved after a round
    warnings.filterwarnings("ignore", "LightningCLI's args parameter")
    warnings.filterwarnings("ignore", ".*LeafSpec")  # Lightning's use of a deprecated name in torch
    warnings.filterwarnings("ignore", ".*functional.all_gather is deprecated")  # and another

    def show(message: Warning | str, *_: Any, **__: Any) -> None:
        print(f"\n{'warning: ' * (not isinstance(message, Compiling))}{message}", file=sys.stderr)

    warnings.showwarning = show
