"""Train a policy: `python -m lit_tennis.fit --config configs/d4pg.yaml`."""

import sys
from collections.abc import Sequence

from lit_tennis.cli.command import command, quick_imports


@command
def main(arguments: Sequence[str]) -> int:
    with quick_imports():
        from lit_tennis.cli.parser import FitCLI

        cli = FitCLI(arguments)
    return cli.train()


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
