"""Train a policy: `python -m lit_tennis.fit --config configs/d4pg.yaml`."""

import sys
from collections.abc import Sequence

from lit_tennis.cli.command import command, quick_imports
from lit_tennis.cli.help import first_screen
from lit_tennis.cli.presets import check_files


@command
def main(arguments: Sequence[str]) -> int:
    if {"-h", "--help"} & set(arguments):
        print(first_screen())
        return 0
    check_files(arguments)
    with quick_imports(always_says=True):
        from lit_tennis.cli.parser import FitCLI

        cli = FitCLI(["--help" if argument == "--help-all" else argument for argument in arguments])
    return cli.train()


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
