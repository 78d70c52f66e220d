"""Where a run's time goes, and how time and memory follow ten times the frames, buffer or courts."""

import contextlib
import io
import multiprocessing
import os
import resource
import tempfile
import time
from typing import Any

from pytorch_lightning import Callback

from benchmarks.common import QUIET
from lit_tennis.runs.cli import FitCLI

FEW_UPDATES = ["--run.max_frames=4e4", "--data.updates_per_frame=0.0078125", "--data.buffer_size=1e6"]
CASES = {
    "d4pg.yaml": [],
    "40,000 frames, an eighth of the updates": FEW_UPDATES,
    "  ten times the frames": [*FEW_UPDATES, "--run.max_frames=4e5"],
    "  ten times the buffer": [*FEW_UPDATES, "--data.buffer_size=1e7"],
    "  ten times the courts": [*FEW_UPDATES, "--data.task.courts=160"],
}


class Split(Callback):
    """It comes before `Run`, so from a round's start to its end is learning alone. Sampling is added to that."""

    learning = 0.0

    def on_train_start(self, trainer: Any, learner: Any) -> None:
        def timed_sample(*arguments: Any, sample: Any = learner.experience.replay.sample, **options: Any) -> Any:
            self.on_train_batch_start()
            batches = sample(*arguments, **options)
            self.on_train_batch_end()
            return batches

        learner.experience.replay.sample, self.begun = timed_sample, 0.0

    def on_train_batch_start(self, *_: Any) -> None:
        self.start = time.perf_counter()
        self.begun = self.begun or self.start

    def on_train_batch_end(self, *_: Any) -> None:
        self.learning += time.perf_counter() - self.start

    def on_train_end(self, *_: Any) -> None:
        self.total = time.perf_counter() - self.begun


def measure(name: str) -> None:
    cli = FitCLI(["--config=d4pg", "--seed_everything=101", *QUIET, *CASES[name]])
    cli.trainer.callbacks.insert(0, split := Split())  # type: ignore[attr-defined]
    with contextlib.redirect_stdout(io.StringIO()):
        cli.train()
    per_frame, peak = 1e6 * split.total / cli.datamodule.max_frames, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(
        f"{name}: {split.total:.1f} s, {per_frame:.0f} us a frame, {1 - split.learning / split.total:.0%} outside "
        f"learning, {len(cli.datamodule.replay):,} rows, peak {peak / 1e6:.2f} GB"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ["MLFLOW_TRACKING_URI"] = f"sqlite:///{folder}/mlflow.db"
        for case in CASES:
            process = multiprocessing.get_context("spawn").Process(target=measure, args=(case,))
            process.start()
            process.join()
