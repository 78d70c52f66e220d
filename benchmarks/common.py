"""What the benchmarks share."""

import gc
import math
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence
from typing import Any

import torch
from mlflow.entities import Run
from pytorch_lightning import Callback, Trainer

from lit_tennis.cli.arguments import build_from
from lit_tennis.experience.playing.scoreboard import Scoreboard
from lit_tennis.runs.store import Store

SEEDS = (261, 262, 263, 264, 265)  # tuning has seen none of them
QUIET = ("--trainer.enable_progress_bar=false", "--run.experiment=benchmarks")
SECONDS = "benchmark/seconds"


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
    cli = build_from(["--trainer.accelerator=cpu", *arguments])
    torch.set_num_threads(cli.run.threads)
    gc.freeze()
    cli.trainer.callbacks[:] = [callback]  # type: ignore[attr-defined]
    cli.trainer.fit(cli.model, cli.datamodule)
    return cli.datamodule.scoreboard


def command(name: str, *arguments: str) -> tuple[str, float]:
    """What it prints, and its seconds of CPU time, which other runs hardly change. They include any compiling."""
    with subprocess.Popen([sys.executable, "-m", f"lit_tennis.{name}", *arguments], stdout=subprocess.PIPE) as process:
        printed, (_, status, usage) = process.stdout.read().decode(), os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{name} failed: {arguments}")
    return printed, usage.ru_utime + usage.ru_stime


def runs_named(store: Store, group: str) -> list[Run]:
    """Those that `fit_once` has finished, with any seed. Loading all of a full store's runs would take seconds."""
    experiments = [each.experiment_id for each in store.client.search_experiments()]
    alike = store.client.search_runs(experiments, f"run_name LIKE '{group}-%'")
    return [run for run in alike if run.info.run_name.rpartition("-")[0] == group and SECONDS in run.data.metrics]


def fit_once(store: Store, experiment: str, group: str, seed: int, *options: str) -> Run:
    """A timed `fit` process, unless the store has that run already."""
    name = f"{group}-{seed}"
    if all(run.info.run_name != name for run in runs_named(store, group)):
        naming = [f"--seed_everything={seed}", f"--run.name={name}", f"--run.experiment={experiment}"]
        _, seconds = command("fit", *options, *naming, "--trainer.enable_progress_bar=false")
        store.client.log_metric(store.find(name).info.run_id, SECONDS, seconds)
    return store.find(name)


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
