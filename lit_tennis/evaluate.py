"""Score a policy without noise, on seeds that no training uses."""

import argparse
import contextlib
import json
import statistics
import sys
from collections.abc import Sequence

from lit_tennis.cli.command import POLICY_HELP, command, count, quick_imports
from lit_tennis.core.errors import require, require_range


@command
def main(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser("lit-tennis evaluate", description=__doc__, allow_abbrev=False)
    parser.add_argument("policy", help=POLICY_HELP)
    parser.add_argument("--episodes", type=count, default=100, help="default: 100")
    parser.add_argument("--courts", type=count, help="how many share them; by default each plays ten in a row")
    parser.add_argument("--seed", type=int, default=0, help="default: 0")
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--unity", metavar="PATH", help="play in this Unity build, or in the `editor`")
    where.add_argument("--task", metavar="CONFIG", help="play on the task of this config file or preset")
    parser.add_argument("--realtime", action="store_true", help="with --unity: show the game, at its own speed")
    parser.add_argument("--json", action="store_true", help="print one JSON object, and nothing else")
    args = parser.parse_args(arguments)
    require_range("--seed", args.seed, 0)
    require_range("--episodes", args.episodes, 1, 1_000_000)
    require(args.unity or not args.realtime, "--realtime needs --unity. To see the simulator, use `watch`.")

    with quick_imports():
        import torch

        from lit_tennis.experience.evaluation import Trial, fresh_seeds
        from lit_tennis.runs import policies
    torch.set_num_threads(1)

    with contextlib.redirect_stdout(sys.stderr):  # environments print what they like
        policy = policies.find_policy(args.policy)
        if args.unity:
            task = policies.unity_task(policy, args.unity, args.realtime)
        elif args.task:
            from lit_tennis.cli.parser import configured_task  # Lightning takes seconds to import

            task = configured_task(args.task)
        else:
            task = policies.own_task(policy)
        seeds = fresh_seeds(args.seed, args.episodes, args.courts)
        scores = Trial(task, seeds, args.episodes).scores(policy)

    score, spread = statistics.fmean(scores), statistics.pstdev(scores)
    if args.json:
        print(
            json.dumps({"score": score, "episodes": len(scores), "std": spread, "min": min(scores), "max": max(scores)})
        )
    else:
        detail = f"standard deviation {spread:.2f}, from {min(scores):.2f} to {max(scores):.2f}"
        print(f"Score {score:.3f} over {len(scores):,} episodes ({detail}).")


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
