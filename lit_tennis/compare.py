"""Tabulate and plot runs. Those that differ only in their seed form one group."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from lit_tennis.cli.command import command, quick_imports
from lit_tennis.core.errors import require
from lit_tennis.core.files import write_atomically


@command
def main(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser("lit-tennis compare", description=__doc__, allow_abbrev=False)
    parser.add_argument("runs", nargs="*", metavar="RUN", help="runs, sweeps or experiments; by default, every run")
    parser.add_argument("--experiment", help="look in this experiment alone")
    parser.add_argument(
        "--output",
        type=Path,
        metavar="FILE",
        default=Path("comparison.png"),
        help="the curves as .png, .svg or .pdf, or the table as .csv; default: %(default)s",
    )
    parser.add_argument(
        "--rows", choices=("groups", "runs", "curves"), help="what a .csv has a row for; default: groups"
    )
    args = parser.parse_args(arguments)
    format = args.output.suffix.lower().lstrip(".")
    require(format in ("png", "svg", "pdf", "csv"), f"--output {args.output} must end in .png, .svg, .pdf or .csv")

    require(format == "csv" or not args.rows, "--rows needs an --output that ends in .csv")

    with quick_imports():
        from lit_tennis.runs.store import Store
        from lit_tennis.studies import comparison, tables

    store = Store()
    groups = comparison.group(comparison.select(store, args.runs, args.experiment))
    print(tables.as_text(groups))
    if args.rows in ("runs", "curves"):
        content = tables.runs_as_csv(store, groups, with_curves=args.rows == "curves")
    else:
        content = tables.groups_as_csv(groups) if format == "csv" else tables.comparison(store, groups, format)
    write_atomically(args.output, content)
    print(f"Wrote {args.output}.")


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
