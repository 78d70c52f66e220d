"""`lit_tennis.train`: the command line's own path, within the caller's process."""

import logging
import signal
from numbers import Real
from typing import Any

from lit_tennis.cli.parser import LOGGERS, FitCLI
from lit_tennis.cli.tasks import task_arguments
from lit_tennis.core.describe import describe
from lit_tennis.core.errors import require
from lit_tennis.core.guest import as_found, logging_from
from lit_tennis.envs import Gymnasium, Task
from lit_tennis.envs.gym import name_of
from lit_tennis.envs.making import Env
from lit_tennis.envs.naming import TaskLike
from lit_tennis.policy.player import Player


def train(task: TaskLike, config: str, max_frames: int | None, seed: int | None, settings: dict[str, Any]) -> Player:
    require(
        _is_plain(task_arguments(settings).get("options")),
        "data.task.options are recorded, so they must be plain values. Pass others with functools.partial.",
    )
    options: dict[str, Any] = {"config": config, "run.max_frames": max_frames, "seed_everything": seed}
    settings, objects = _apart(settings)
    if isinstance(task, Task):
        objects["data.task"] = task
    else:
        options["task"] = task if isinstance(task, str) else name_of(task)
    if isinstance(task, Env):
        options["data.task.one_at_a_time"] = "true"
        if "courts" not in task_arguments(settings):  # a preset's number is for tasks that can be copied
            options["data.task.courts"] = 1

    arguments = [f"--{key}={value}" for key, value in options.items() if value is not None]
    with as_found(), logging_from(logging.WARNING, *LOGGERS):
        cli = FitCLI(arguments, last=settings, objects=objects)
        if isinstance(cli.datamodule.task, Gymnasium) and not isinstance(task, str | Task):
            cli.datamodule.task.use(task)
        if status := cli.train():  # it is saved, and the caller's own loop should stop too
            raise KeyboardInterrupt if status == 128 + signal.SIGINT else SystemExit(status)
        return Player(cli.model.agent.exported(cli.run.judge.best_weights))


def _apart(settings: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The settings that are data, and by their dotted names those that are objects."""
    data: dict[str, Any] = {}
    objects: dict[str, Any] = {}
    for section, given in settings.items():
        if section in ("model", "data", "trainer") and isinstance(given, dict):
            objects |= {f"{section}.{name}": value for name, value in given.items() if _is_object(value)}
            given = {name: value for name, value in given.items() if not _is_object(value)}
        data[section] = describe(given)
    return data, objects


def _is_object(value: Any) -> bool:
    """A class stands for its name, as in a config."""
    if isinstance(value, list | tuple):
        return any(map(_is_object, value))
    return not isinstance(value, dict | type) and isinstance(describe(value), dict)


def _is_plain(value: Any) -> bool:
    if isinstance(value, dict):
        return all(isinstance(key, str) and _is_plain(each) for key, each in value.items())
    return all(map(_is_plain, value)) if isinstance(value, list | tuple) else isinstance(value, str | Real | None)
