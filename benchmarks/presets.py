"""What a preset takes to solve, and its fresh score, on seeds that tuning did not use. Further options go to `fit`."""

import argparse

from benchmarks.common import QUIET, SEEDS, costs, spread
from lit_tennis.cli.arguments import build_from
from lit_tennis.runs.store import Store

GOOD_SCORE = 2.0


def evaluations_once_good(run_id: str) -> list[float]:
    """Of the latest policy, after the first that was good."""
    history = sorted(Store().client.get_metric_history(run_id, "eval/score"), key=lambda point: point.step)
    scores = [point.value for point in history]
    return next((scores[index + 1 :] for index, score in enumerate(scores) if score >= GOOD_SCORE), [])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("preset")
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS)
    parser.add_argument("--stability", action="store_true", help="then go on to five times the budget")
    args, overrides = parser.parse_known_args()

    boards, scores = [], []
    for seed in args.seeds:
        name = f"--run.name={args.preset}-{seed}"
        cli = build_from([f"--config={args.preset}", f"--seed_everything={seed}", name, *QUIET, *overrides])
        cli.train()
        run_id = str(cli.run.run_id)
        boards.append(cli.datamodule.scoreboard)
        scores.append(Store().find(run_id).data.metrics["eval/fresh_score"])
        if args.stability:
            build_from([f"--resume={run_id}", f"--run.max_frames={5 * cli.datamodule.max_frames}"]).train()
            later = evaluations_once_good(run_id)
            print(f"Stayed good in {sum(score >= GOOD_SCORE for score in later)} of {len(later)} evaluations.")
    print(f"{args.preset}: {costs(boards)}; score {spread(scores, '.2f')}")
