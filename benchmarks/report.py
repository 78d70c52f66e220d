"""The Tennis report's D4PG, to a verdict: `python -m benchmarks.report [PRESET]`. Further options go to `fit`."""

import argparse
from typing import Any

from pytorch_lightning import Callback

from benchmarks.common import SEEDS, train_untracked

EPISODES = 3000


class UntilSolvedOrLate(Callback):
    best = 0.0

    def on_train_batch_end(self, trainer: Any, *_: Any) -> None:
        board = trainer.datamodule.scoreboard
        if board.episodes >= 100:
            self.best = max(self.best, board.mean)
        trainer.should_stop |= board.solved is not None or board.episodes >= EPISODES


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("preset", nargs="?", default="d4pg_report")
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS)
    args, overrides = parser.parse_known_args()
    for seed in args.seeds:
        options = [
            f"--config={args.preset}",
            f"--seed_everything={seed}",
            "--run.max_frames=1e6",
            "--model.compile=true",
        ]
        board = train_untracked(stopper := UntilSolvedOrLate(), *options, *overrides)
        print(f"Seed {seed}: {board.solved or f'not solved, with a best mean of {stopper.best:.2f}'}", flush=True)
