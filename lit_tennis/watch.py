"""Record a policy at play, as a GIF."""

import argparse
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from lit_tennis.cli.command import POLICY_HELP, TASK_HELP, command, count, quick_imports
from lit_tennis.core.errors import require_range
from lit_tennis.core.files import write_atomically


@command
def main(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser("lit-tennis watch", description=__doc__, allow_abbrev=False)
    parser.add_argument("policy", help=POLICY_HELP)
    parser.add_argument("--output", type=Path, metavar="FILE", help="default: rally.gif for Tennis, or episode.gif")
    parser.add_argument("--task", help=TASK_HELP)
    parser.add_argument("--steps", type=count, help="default: 15 seconds of Tennis, or 10 of another task")
    parser.add_argument("--seed", type=int, default=0, help="the court's; default: 0")
    args = parser.parse_args(arguments)
    require_range("--steps", args.steps or 1, 1, 5000)
    require_range("--seed", args.seed, 0, 2**32 - 1)
    if sys.platform == "linux" and not os.environ.get("DISPLAY"):
        os.environ.setdefault("MUJOCO_GL", "egl")  # its default needs a screen

    with quick_imports():
        from lit_tennis.cli.tasks import task_to_play
        from lit_tennis.envs import Tennis
        from lit_tennis.envs.recording import episode_gif
        from lit_tennis.envs.tennis import SPACES, plays_tennis
        from lit_tennis.runs.policies import find_policy
        from lit_tennis.tennis.drawing import rally_gif

    policy = find_policy(args.policy)
    task = Tennis() if plays_tennis(policy.description) and not args.task else task_to_play(policy, args.task)
    if isinstance(task, Tennis):
        policy.require_fit(SPACES, args.policy)
        output, gif = Path("rally.gif"), rally_gif(policy.act, args.seed, args.steps or 150)
    else:
        output, gif = Path("episode.gif"), episode_gif(task, policy, args.seed, args.steps)
    write_atomically(args.output or output, gif)
    print(f"Wrote {args.output or output}.")


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
