"""`lit_tennis.train`: the command line's own path, within the caller's process."""

import signal
import warnings
from numbers import Real
from typing import Any

import torch

from lit_tennis.cli.parser import FitCLI
from lit_tennis.cli.presets import AUTO
from lit_tennis.cli.tasks import task_arguments
from lit_tennis.core.describe import describe
from lit_tennis.core.errors import require
from lit_tennis.envs import Gymnasium, Task
from lit_tennis.envs.gym import name_of
from lit_tennis.envs.making import Env
from lit_tennis.envs.naming import TaskLike
from lit_tennis.policy.player import Player
from lit_tennis.policy.saving import from_weights


def train(task: TaskLike, config: str, max_frames: int | None, seed: int | None, settings: dict[str, Any]) -> Player:
    is_resumed = settings.get("resume") or settings.get("ckpt_path")
    require(
        _is_plain(task_arguments(settings).get("options")),
        "data.task.options are recorded, so they must be plain values. Pass others with functools.partial.",
    )
    options: dict[str, Any] = {"run.max_frames": max_frames, "seed_everything": seed}
    options["config"] = None if is_resumed and config == AUTO else config
    if isinstance(task, Task):
        settings = settings | {"data": settings.get("data", {}) | {"task": task}}
    else:
        options["task"] = task if isinstance(task, str) else name_of(task)
    if isinstance(task, Env):
        options |= {"data.task.courts": 1, "data.task.one_at_a_time": "true"}

    threads = torch.get_num_threads()
    try:
        with warnings.catch_warnings():  # the command line shows them in its own way
            arguments = [f"--{key}={value}" for key, value in options.items() if value is not None]
            cli = FitCLI(arguments, last=describe(settings))
            if isinstance(task, Task):
                cli.datamodule.task = task
            elif isinstance(cli.datamodule.task, Gymnasium) and not isinstance(task, str):
                cli.datamodule.task.use(task)
            if status := cli.train():  # it is saved, and the caller's own loop should stop too
                raise KeyboardInterrupt if status == 128 + signal.SIGINT else SystemExit(status)
    finally:
        torch.set_num_threads(threads)
    return Player(from_weights(cli.model.agent.description, cli.run.judge.weights(cli.model.agent)))


def _is_plain(value: Any) -> bool:
    if isinstance(value, dict):
        return all(isinstance(key, str) and _is_plain(each) for key, each in value.items())
    return all(map(_is_plain, value)) if isinstance(value, list | tuple) else isinstance(value, str | Real | None)
