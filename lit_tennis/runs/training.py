"""`lit_tennis.train`: a run within the caller's process."""

import logging
import signal

from lit_tennis.core.errors import require
from lit_tennis.core.process_state import as_found, logging_from
from lit_tennis.envs import Gymnasium, Task
from lit_tennis.envs.gym import name_of
from lit_tennis.envs.making import Env
from lit_tennis.envs.naming import TaskLike
from lit_tennis.policy.player import Player
from lit_tennis.runs.building import build
from lit_tennis.runs.config.merging import Config, as_part, merge
from lit_tennis.runs.config.schema import is_plain
from lit_tennis.runs.config.sources import assemble
from lit_tennis.runs.progress import LOGGERS, quieten


def train(task: TaskLike | None, config: str, max_frames: int | None, seed: int | None, settings: Config) -> Player:
    of_task = as_part(as_part(merge(settings).get("data")).get("task"))
    require(
        is_plain(of_task.get("options")),
        "data.task.options are recorded, so they must be plain values. Pass others with functools.partial.",
    )
    overrides: Config = {"run.max_frames": max_frames, "seed_everything": seed}
    if isinstance(task, Task):
        overrides["data.task"] = task
    elif task is not None:
        overrides["task"] = task if isinstance(task, str) else name_of(task)
    if isinstance(task, Env):  # a preset's number of courts is for tasks that can be copied
        overrides |= {"data.task.one_at_a_time": True, "data.task.courts": of_task.get("courts", 1)}
    overrides = {key: value for key, value in overrides.items() if value is not None}

    with as_found(), logging_from(logging.WARNING, *LOGGERS):
        quieten()
        fit = build(*assemble([config, settings], [overrides]))
        if isinstance(fit.datamodule.task, Gymnasium) and not isinstance(task, str | Task | None):
            fit.datamodule.task.use(task)
        if status := fit.train():  # it is saved, and the caller's own loop should stop too
            raise KeyboardInterrupt if status == 128 + signal.SIGINT else SystemExit(status)
        return Player(fit.model.networks.live.exported(fit.run.delivered))
