"""What the benchmarks share."""

import gc
import math
import statistics
import time
from collections.abc import Sequence
from typing import Any

import torch
from pytorch_lightning import Callback, Trainer

from lit_tennis.cli.parser import FitCLI
from lit_tennis.experience.scoreboard import Scoreboard

SEEDS = (201, 202, 203, 204, 205)  # tuning uses none of them
QUIET = ("--trainer.enable_progress_bar=false", "--run.experiment=benchmarks")


class Stopwatch(Callback):
    """Times the rounds that follow the first 100 updates, collecting and sampling included."""

    def __init__(self) -> None:
        self.marks: list[tuple[float, int]] = []

    def on_train_batch_end(self, trainer: Trainer, learner: Any, *_: Any) -> None:
        if learner.updates >= 100 and learner.is_finite():  # the check waits for a GPU
            self.marks.append((time.perf_counter(), learner.updates))

    @property
    def updates_per_second(self) -> float:
        (start, first), (end, last) = self.marks[0], self.marks[-1]
        return (last - first) / (end - start)


class UntilSolved(Callback):
    def on_train_batch_end(self, trainer: Trainer, learner: Any, *_: Any) -> None:
        trainer.should_stop |= learner.trainer.datamodule.scoreboard.solved is not None


def train_untracked(callback: Callback, *arguments: str) -> Scoreboard:
    """As `fit` does, with this callback in place of MLflow and evaluation."""
    cli = FitCLI(["--trainer.accelerator=cpu", *arguments])
    torch.set_num_threads(cli.run.threads)
    gc.freeze()
    cli.trainer.callbacks[:] = [callback]  # type: ignore[attr-defined]
    cli.trainer.fit(cli.model, cli.datamodule)
    return cli.datamodule.scoreboard


def updates_per_second(*arguments: str, updates: int = 500) -> float:
    """A learner and its replay under Lightning, with one step of 16 courts for every 32 updates."""
    only_updates = ["--data.task.courts=16", "--data.steps_per_round=1", "--data.updates_per_frame=2"]
    frames = ["--data.random_frames=5120", f"--run.max_frames={5120 + (updates + 128) // 2}"]
    train_untracked(stopwatch := Stopwatch(), *arguments[:1], *only_updates, *frames, *arguments[1:])
    return stopwatch.updates_per_second


def to_solve(board: Scoreboard, cost: str) -> float:
    return board.solved[cost] if board.solved else math.inf


def spread(values: Sequence[float], style: str = ",.0f") -> str:
    """The median and range. A run that did not solve counts as never."""
    text = f"{statistics.median(values):{style}} ({min(values):{style}} to {max(values):{style}})"
    return text.replace("inf", "never")


def costs(boards: Sequence[Scoreboard]) -> str:
    spreads = [
        f"{cost} {spread([to_solve(board, cost) for board in boards])}" for cost in ("episodes", "frames", "updates")
    ]
    return f"solved {sum(board.solved is not None for board in boards)}/{len(boards)}; " + "; ".join(spreads)
