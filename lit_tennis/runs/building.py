"""From a config to the objects of one run."""

import os
from dataclasses import dataclass
from pathlib import Path

import torch
from pytorch_lightning import Trainer, seed_everything
from pytorch_lightning.callbacks import Checkpoint
from pytorch_lightning.plugins.environments import LightningEnvironment, SLURMEnvironment
from pytorch_lightning.strategies import DDPStrategy
from pytorch_lightning.utilities.exceptions import MisconfigurationException

from lit_tennis.core.changes import require_unchanged
from lit_tennis.core.describe import as_plain
from lit_tennis.core.errors import UserError, first_line, require, require_range
from lit_tennis.core.migrations import FORMAT_VERSION
from lit_tennis.core.secrets import without_secrets
from lit_tennis.experience import Experience
from lit_tennis.experience.recorded.source import name_of
from lit_tennis.experience.settings import OF_THE_RUN
from lit_tennis.learning import Learner
from lit_tennis.runs.config.merging import Config, as_list
from lit_tennis.runs.config.schema import Mode, arguments, constructed, is_plain, parameters_of
from lit_tennis.runs.config.sources import Past
from lit_tennis.runs.files import CHECKPOINT, POLICY
from lit_tennis.runs.interruption import Stopped
from lit_tennis.runs.loopback import LoopbackDDP
from lit_tennis.runs.run import Run
from lit_tennis.runs.saving import Origin
from lit_tennis.runs.store import Store

CLASSES = {"trainer": Trainer, "model": Learner, "data": Experience, "run": Run}


@dataclass
class Start:
    """This says how a run starts.

    Args:
        format_version: Of a config file.
        seed_everything: The seed of every generator.
        resume: Go on with this run, from its config and last checkpoint.
        ckpt_path: Go on from this checkpoint, with its settings.
        init: Start from the networks of this run or file.
        task: Tennis, a Gymnasium id, or module:name. It replaces data.task.
        unity: Train on this Unity build, or on `editor`.
    """

    format_version: int = FORMAT_VERSION
    seed_everything: int | bool = 0
    resume: str | None = None
    ckpt_path: str | None = None
    init: str | None = None
    task: str | None = None
    unity: str | None = None


@dataclass
class Fit:
    trainer: Trainer
    model: Learner
    datamodule: Experience
    run: Run
    config: Config
    """This is every setting, as the run records it."""
    checkpoint: Path | None

    def train(self) -> int:
        """Train, and return the exit status."""
        try:
            self.trainer.fit(self.model, self.datamodule, ckpt_path=self.checkpoint, weights_only=True)
        except Stopped:
            pass
        except MisconfigurationException as error:
            raise UserError(f"trainer: {first_line(error)}") from error
        except RuntimeError as error:
            if "gloo/transport" not in str(error):  # gloo has no error class of its own
                raise
            raise UserError(f"another rank is lost. Start them all again with --resume. {first_line(error)}") from error
        return self.run.interruption.exit_status if self.run.killed else 0


def build(config: Config, past: Past) -> Fit:
    """It checks every setting, and runs nothing. An object in the config is used as it is."""
    record = without_secrets(completed(config, past))
    require(record["format_version"] == FORMAT_VERSION, f"format_version must be {FORMAT_VERSION}")
    require_range("seed_everything", record["seed_everything"], 0, 2**32 - 1)
    if (seed := record["seed_everything"]) is not False:  # true and false mean what they do to LightningCLI
        record["seed_everything"] = seed_everything(None if seed is True else seed, workers=True, verbose=False)

    made = _checked(config, Mode(make=True))
    made["data"] |= {key: made["run"].pop(key) for key in OF_THE_RUN}
    run, model, data = (constructed(CLASSES[key], made[key], key) for key in ("run", "model", "data"))
    if record["init"] and not past.checkpoint:
        record["init"], path = _initial_weights(record["init"], run.tracking_uri)
        run.origin = Origin(path)
        model.relative_goals = record["model"]["relative_goals"] = run.origin.has_relative_goals  # as its weights need
    del record["resume"], record["ckpt_path"]
    del record["run"]["tracking_uri"]  # the store may move, and its address may hold a password
    require_unchanged(past.recorded, record, r"seed_everything|init$|run\.experiment")
    run.config, run.resumes = record, past.run_id
    return Fit(_trainer(made["trainer"], run), model, data, run, record, past.checkpoint)


def completed(config: Config, past: Past) -> Config:
    """Return every setting, as plain data of the right type. No part is made, so the values need not make sense yet."""
    settings = _checked(config, Mode(vet=past.vet))
    del settings["task"], settings["unity"]  # data.task says it now
    # The caller's own callback or logger cannot be told from its attributes.
    settings["trainer"] = {key: value for key, value in settings["trainer"].items() if is_plain(value)}
    settings["data"]["demonstrations"] = name_of(settings["data"]["demonstrations"])
    return as_plain(settings)


def _checked(config: Config, mode: Mode) -> Config:
    sections = {key: parameters_of(cls) for key, cls in CLASSES.items()}
    sections["run"] |= {key: sections["data"].pop(key) for key in OF_THE_RUN}
    start = {key: value for key, value in config.items() if key not in sections}
    return arguments(start, parameters_of(Start), "", mode) | {
        key: arguments(config[key], parameters, key, mode) for key, parameters in sections.items()
    }


def _initial_weights(name: str, uri: str | None) -> tuple[str, Path]:
    """Return what to record, and the file. A run gives its checkpoint, or else its policy."""
    if (path := Path(name).expanduser()).is_file():
        return name, path
    store = Store(uri)
    run = store.find(name)
    return run.info.run_id, store.fetch(run, CHECKPOINT) or store.require_file(run, POLICY)


def _trainer(flags: Config, run: Run) -> Trainer:
    callbacks, strategy = [*as_list(flags["callbacks"]), run], flags["strategy"]
    if any(isinstance(callback, Checkpoint) for callback in callbacks):
        flags["enable_checkpointing"] = True
    if flags["accelerator"] == "auto" and not torch.cuda.is_available():
        flags["accelerator"] = "cpu"  # and not Apple's GPU, which is untested
    is_alone = str(flags["devices"]) == "1" and flags["num_nodes"] == 1 and not flags["plugins"]
    if is_alone and SLURMEnvironment.detect() and int(os.environ["SLURM_NTASKS"]) > 1:
        flags["plugins"] = [LightningEnvironment()]  # Lightning would take the job's tasks for ranks
    trainer = constructed(Trainer, flags | {"callbacks": list(callbacks)}, "trainer")
    if type(trainer.strategy) is not DDPStrategy or not isinstance(strategy, str):
        return trainer
    require(
        strategy in ("auto", "ddp") or strategy.startswith("ddp_find"),
        f"trainer: strategy {strategy} would listen beyond this machine, so use ddp",
    )
    return constructed(Trainer, flags | {"callbacks": callbacks, "strategy": LoopbackDDP()}, "trainer")
