"""`d4pg_duel` against two players that it never met, and against every snapshot from the first half of its run.

Each run is a `fit` process in the MLflow experiment `duel`. A run that is there already is not made again.
"""

import argparse

import torch

from benchmarks.common import SECONDS, SEEDS, fit_once
from lit_tennis.envs import Duel
from lit_tennis.experience.playing.evaluation import Evaluation, fresh_seeds
from lit_tennis.learning.checkpoints import read_checkpoint
from lit_tennis.policy.saving import SavedPolicy, from_module, rebuild
from lit_tennis.runs.policies import find_policy
from lit_tennis.runs.store import Store

POINTS = 1000


def match(policy: SavedPolicy, opponent: SavedPolicy, seed: int) -> tuple[int, int]:
    """The points won and lost."""
    trial = Evaluation(Duel(), fresh_seeds(seed, POINTS, courts=POINTS // 2), POINTS, opponent=opponent)
    trial.scores(policy)
    return trial.results.count(1), trial.results.count(-1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS[:3])
    args = parser.parse_args()

    torch.set_num_threads(1)
    store = Store(create=True)
    print("| Seed | CPU seconds | `pretrained` | `scripted` | Early snapshots beaten | The closest of them |")
    for seed in args.seeds:
        run = fit_once(store, "duel", "d4pg_duel", seed, "--config=d4pg_duel")
        best, last = find_policy(run.info.run_id), read_checkpoint(store.require_file(run, "last.ckpt"))
        snapshots = last["Experience"]["pool"]["snapshots"]
        early = [
            from_module(rebuild(best.description, each), best.description)
            for each in snapshots[: len(snapshots) // 2 + 1]
        ]
        strangers = [match(best, find_policy(name), seed) for name in ("pretrained", "scripted")]
        selves = [match(best, snapshot, seed) for snapshot in early]
        closest = min(selves, key=lambda points: points[0] - points[1])
        cells = [f"{won:,} to {lost:,}" for won, lost in (*strangers, closest)]
        cells.insert(2, f"{sum(won > lost for won, lost in selves)} of {len(selves)}")
        print(f"| {seed} | {run.data.metrics[SECONDS]:.0f} | {' | '.join(cells)} |", flush=True)
