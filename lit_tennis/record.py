"""Record a policy's episodes as a Minari dataset, for `fit --data.demonstrations` or for any other reader."""

import argparse
import statistics
import sys
from collections.abc import Sequence

from lit_tennis.cli.arguments import parse_with_options
from lit_tennis.cli.command import POLICY_HELP, TASK_HELP, command, count, quick_imports
from lit_tennis.core.errors import require, require_range

EPISODES = 100


@command
def main(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser("lit-tennis record", description=__doc__, allow_abbrev=False)
    parser.add_argument("policy", help=POLICY_HELP)
    parser.add_argument(
        "--output",
        metavar="ID_OR_PATH",
        default="demonstrations",
        help="a Minari id such as mine/walk-v0, or else a new folder; default: demonstrations",
    )
    size = parser.add_mutually_exclusive_group()
    size.add_argument("--episodes", type=count, help=f"default: {EPISODES}")
    size.add_argument("--frames", type=count, help="stop after the episode that reaches so many")
    parser.add_argument("--noise", type=float, default=0.0, help="on each action, in half action ranges; default: 0")
    parser.add_argument("--task", help=TASK_HELP)
    parser.add_argument("--seed", type=int, default=0, help="default: 0")
    args, options = parse_with_options(parser, arguments)
    require_range("--noise", args.noise, 0)
    require_range("--seed", args.seed, 0)

    with quick_imports():
        import torch

        from lit_tennis.cli.tasks import task_to_play
        from lit_tennis.envs import Unity
        from lit_tennis.experience.recorded.recorder import record
        from lit_tennis.runs.policies import find_player
    torch.set_num_threads(1)

    policy = find_player(args.policy)
    task = task_to_play(policy, args.task, options=options)
    require(not isinstance(task, Unity), "a Unity scene cannot be recorded, since its agents do not step together")
    episodes = args.episodes or (None if args.frames else EPISODES)
    dataset, scores = record(
        policy, task, args.output, episodes=episodes, frames=args.frames, noise=args.noise, seed=args.seed
    )
    print(
        f"Wrote {dataset.storage.data_path.parent}: {len(scores):,} episodes and {dataset.total_steps:,} frames, "
        f"with a mean score of {statistics.fmean(scores):.2f}."
    )


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
