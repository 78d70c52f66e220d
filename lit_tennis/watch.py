"""Draw a Tennis policy's rally on the simulator, as a GIF."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from lit_tennis.cli.command import POLICY_HELP, command, count, quick_imports
from lit_tennis.core.errors import require, require_range
from lit_tennis.core.files import write_atomically


@command
def main(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser("lit-tennis watch", description=__doc__, allow_abbrev=False)
    parser.add_argument("policy", help=POLICY_HELP)
    parser.add_argument("--output", type=Path, metavar="FILE", default=Path("rally.gif"), help="default: rally.gif")
    parser.add_argument("--steps", type=count, default=150, help="tenths of a second; default: 150")
    parser.add_argument("--seed", type=int, default=0, help="the court's; default: 0")
    args = parser.parse_args(arguments)
    require_range("--steps", args.steps, 1, 5000)
    require_range("--seed", args.seed, 0, 2**32 - 1)

    with quick_imports():
        from lit_tennis.envs.tennis import plays_tennis
        from lit_tennis.runs.policies import find_policy
        from lit_tennis.tennis.drawing import rally_gif

    policy = find_policy(args.policy)
    require(plays_tennis(policy.description), f"{args.policy} is for another task, and `watch` draws Tennis alone")
    write_atomically(args.output, rally_gif(policy.act, args.seed, args.steps))
    print(f"Wrote {args.output}.")


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
