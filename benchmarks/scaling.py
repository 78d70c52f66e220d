"""Where a run's time goes, and how time and memory follow ten times the frames, buffer or courts."""

import contextlib
import functools
import io
import multiprocessing
import os
import resource
import tempfile
import time
from typing import Any

from pytorch_lightning import Callback

from benchmarks.common import QUIET
from lit_tennis.cli.parser import FitCLI
from lit_tennis.runs.run import Run

FEW_UPDATES = ["--run.max_frames=4e4", "--data.updates_per_frame=0.0078125", "--data.buffer_size=1e6"]
CASES = {
    "d4pg.yaml": [],
    "40,000 frames, an eighth of the updates": FEW_UPDATES,
    "  ten times the frames": [*FEW_UPDATES, "--run.max_frames=4e5"],
    "  ten times the buffer": [*FEW_UPDATES, "--data.buffer_size=1e7"],
    "  ten times the courts": [*FEW_UPDATES, "--data.task.courts=160"],
}


class Split(Callback):
    """Adds up the seconds spent in learning, sampling included, and in logging."""

    def __init__(self, run: Run) -> None:
        self.run, self.seconds = run, {"learning": 0.0, "logging": 0.0}

    def on_train_start(self, trainer: Any, learner: Any) -> None:
        self._time(learner, "training_step", "learning")
        self._time(learner.trainer.datamodule.replay, "sample", "learning")
        self._time(self.run, "_log_scores", "logging")
        self._time(self.run, "_log_learning", "logging")
        self.start = time.perf_counter()

    def on_train_batch_end(self, *_: Any) -> None:
        self.total = time.perf_counter() - self.start

    def _time(self, owner: object, name: str, part: str) -> None:
        method = getattr(owner, name)

        @functools.wraps(method)
        def timed(*arguments: Any, **options: Any) -> Any:
            start = time.perf_counter()
            result = method(*arguments, **options)
            self.seconds[part] += time.perf_counter() - start
            return result

        setattr(owner, name, timed)


def measure(name: str) -> None:
    cli = FitCLI(["--config=d4pg", "--seed_everything=201", *QUIET, *CASES[name]])
    cli.trainer.callbacks.append(split := Split(cli.run))  # type: ignore[attr-defined]
    with contextlib.redirect_stdout(io.StringIO()):
        cli.train()
    per_frame, peak = 1e6 * split.total / cli.datamodule.max_frames, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    learning, logging = (seconds / split.total for seconds in split.seconds.values())
    print(
        f"{name}: {split.total:.1f} s, {per_frame:.0f} us a frame, {1 - learning:.0%} outside learning, "
        f"{logging:.1%} logging, {len(cli.datamodule.replay):,} rows, peak {peak / 1e6:.2f} GB"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ["MLFLOW_TRACKING_URI"] = f"sqlite:///{folder}/mlflow.db"
        whole_run, *short_runs = CASES
        for case in [whole_run, *short_runs * 3]:  # short runs are noisy, so thrice and in turn
            process = multiprocessing.get_context("spawn").Process(target=measure, args=(case,))
            process.start()
            process.join()
