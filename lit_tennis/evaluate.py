"""Score a policy without noise, on seeds that no training uses."""

import argparse
import contextlib
import json
import statistics
import sys
from collections.abc import Sequence

from lit_tennis.cli.command import OPPONENT_HELP, POLICY_HELP, TASK_HELP, command, count, quick_imports
from lit_tennis.core.errors import require, require_range

RESULTS = {"wins": 1, "losses": -1, "draws": 0}


@command
def main(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser("lit-tennis evaluate", description=__doc__, allow_abbrev=False)
    parser.add_argument("policy", help=POLICY_HELP)
    parser.add_argument("--episodes", type=count, default=100, help="default: 100")
    parser.add_argument("--courts", type=count, help="how many share them; by default each plays ten in a row")
    parser.add_argument("--seed", type=int, default=0, help="default: 0")
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--unity", metavar="PATH", help="play in this Unity build, or in the `editor`")
    where.add_argument("--task", help=TASK_HELP)
    parser.add_argument("--opponent", metavar="POLICY", help=f"{OPPONENT_HELP}; in a duel, `scripted` by default")
    parser.add_argument("--realtime", action="store_true", help="with --unity: show the game, at its own speed")
    parser.add_argument("--json", action="store_true", help="print one JSON object, and nothing else")
    args = parser.parse_args(arguments)
    require_range("--seed", args.seed, 0)
    require_range("--episodes", args.episodes, 1, 1_000_000)
    require(args.unity or not args.realtime, "--realtime needs --unity. To see the simulator, use `watch`.")

    with quick_imports():
        import torch

        from lit_tennis.cli.tasks import task_to_play
        from lit_tennis.envs import Duel
        from lit_tennis.experience.playing.evaluation import Evaluation, fresh_seeds
        from lit_tennis.runs import policies
    torch.set_num_threads(1)

    with contextlib.redirect_stdout(sys.stderr):  # environments print what they like
        policy = policies.find_policy(args.policy)
        opponent = policies.find_policy(args.opponent) if args.opponent else None
        if args.unity:
            task = policies.unity_task(policy, args.unity, args.realtime)
        else:
            task = task_to_play(policy, args.task, opponent)
        if isinstance(task, Duel):
            opponent = opponent or policies.find_policy("scripted")
        evaluation = Evaluation(
            task, fresh_seeds(args.seed, args.episodes, args.courts), args.episodes, opponent=opponent
        )
        scores, endings = evaluation.scores(policy), evaluation.metrics()

    score, spread = statistics.fmean(scores), statistics.pstdev(scores)
    games = {name: evaluation.results.count(result) for name, result in RESULTS.items() if evaluation.results}
    if args.json:
        result = {"score": score, "episodes": len(scores), "std": spread, "min": min(scores), "max": max(scores)}
        print(json.dumps(result | games | endings | {"is_fresh": not evaluation.caveat}))
    else:
        detail = f"standard deviation {spread:.2f}, from {min(scores):.2f} to {max(scores):.2f}"
        print(f"Score {score:.3f} over {len(scores):,} episodes ({detail}).{evaluation.caveat}")
        if games:
            print(", ".join(f"{count:,} {name}" for name, count in games.items()) + ".")
        if "success_rate" in endings:
            print(f"{endings['success_rate']:.0%} of the episodes ended in success.")


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
