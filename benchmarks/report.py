"""Why `d4pg_report` is unreliable: narrow copies of it, each with one change. Further options go to `fit`."""

import argparse
from contextlib import nullcontext
from typing import Any
from unittest.mock import patch

import numpy as np
from pytorch_lightning import Callback, Trainer

from benchmarks.common import SEEDS, train_untracked
from lit_tennis.envs import Outcome, TennisEnv

EPISODES = 1400
QUICKER = ["--model.network.hidden=[96,96]", "--data.steps_per_round=8"]


def advance_past_faults(env: TennisEnv, action: np.ndarray) -> Outcome:
    """As the report's code does: a target goes on from the restarted court."""
    step = env.simulator.step(action)
    return Outcome(step.observation, step.reward, np.zeros_like(step.terminated), step.terminated | step.truncated)


EXPLORE = ["--data.noise.scale=0.3", "--model.action_penalty=1e-3"]
PROPAGATE = ["--model.tau=0.01", "--data.n_step=5"]
CHANGES = {
    "none": ([], nullcontext()),
    "no-terminal-states": ([], patch.object(TennisEnv, "advance", advance_past_faults)),
    "propagate": (PROPAGATE, nullcontext()),
    "propagate-and-explore": ([*EXPLORE, *PROPAGATE], nullcontext()),
}


class UntilSolvedOrLate(Callback):
    best = 0.0

    def on_train_batch_end(self, trainer: Trainer, learner: Any, *_: Any) -> None:
        board = learner.trainer.datamodule.scoreboard
        if board.episodes >= 100:
            self.best = max(self.best, board.mean)
        trainer.should_stop |= board.solved is not None or board.episodes >= EPISODES


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--changes", nargs="+", choices=CHANGES, default=CHANGES)
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS[:3])
    args, overrides = parser.parse_known_args()
    for name in args.changes:
        options, patched = CHANGES[name]
        for seed in args.seeds:
            options_now = ["--config=d4pg_report", f"--seed_everything={seed}", *options, *QUICKER, *overrides]
            with patched:
                board = train_untracked(stopper := UntilSolvedOrLate(), *options_now)
            print(f"{name}, seed {seed}: best mean {stopper.best:.2f} in {board.episodes:,} episodes", flush=True)
