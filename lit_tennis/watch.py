"""Record a policy at play, as a GIF."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from lit_tennis.cli.arguments import parse_with_options
from lit_tennis.cli.command import OPPONENT_HELP, POLICY_HELP, TASK_HELP, command, count, quick_imports
from lit_tennis.core.errors import require_range
from lit_tennis.core.files import write_atomically


@command
def main(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser("lit-tennis watch", description=__doc__, allow_abbrev=False)
    parser.add_argument("policy", help=POLICY_HELP)
    parser.add_argument("--output", type=Path, metavar="FILE", help="default: rally.gif for Tennis, or episode.gif")
    parser.add_argument("--task", help=TASK_HELP)
    parser.add_argument("--opponent", metavar="POLICY", help=OPPONENT_HELP)
    parser.add_argument("--steps", type=count, help="default: 15 seconds of Tennis, or 10 of another task")
    parser.add_argument("--seed", type=int, default=0, help="the court's; default: 0")
    args, options = parse_with_options(parser, arguments)
    require_range("--steps", args.steps or 1, 1, 5000)
    require_range("--seed", args.seed, 0, 2**32 - 1)

    folder = Path.cwd()  # which the task may change

    with quick_imports():
        from lit_tennis.cli.tasks import task_to_play
        from lit_tennis.envs import Duel, Tennis
        from lit_tennis.envs.tennis import GAME
        from lit_tennis.policy.saving import SavedPolicy
        from lit_tennis.runs.policies import find_player
        from lit_tennis.runs.recording import episode_gif, rally_gif

    policy, opponent = find_player(args.policy), find_player(args.opponent) if args.opponent else None
    own = policy.description if isinstance(policy, SavedPolicy) and not (args.task or options) else None
    is_copy_of_tennis = own and own["game"] == GAME and not own["task"]["class_path"].endswith((".Tennis", ".Duel"))
    task = Tennis() if is_copy_of_tennis else task_to_play(policy, args.task, opponent, options)
    if isinstance(task, Tennis | Duel):
        output, gif = Path("rally.gif"), rally_gif(task, policy, args.seed, args.steps or 150, opponent)
    else:
        output, gif = Path("episode.gif"), episode_gif(task, policy, args.seed, args.steps, opponent)
    write_atomically(folder / (args.output or output), gif)
    print(f"Wrote {args.output or output}.")


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
