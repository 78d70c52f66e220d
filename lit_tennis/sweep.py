"""Run a config over several seeds, a grid or a search, as nested MLflow runs. Further options go to `fit`."""

import argparse
import math
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lit_tennis.cli.arguments import layers
from lit_tennis.cli.command import command, count, quick_imports
from lit_tennis.core.describe import dotted
from lit_tennis.core.errors import require, require_range
from lit_tennis.core.files import write_atomically
from lit_tennis.core.secrets import secret_variables
from lit_tennis.core.yaml_files import dump_yaml, read_settings

MOST_COMBINATIONS = 1_000


@command
def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser("lit-tennis sweep", description=__doc__, allow_abbrev=False)
    parser.add_argument("--config", action="append", default=[], help="a file or a preset, as for fit")
    parser.add_argument("--seeds", type=int, nargs="+", metavar="SEED", help="default: 1 2 3 4 5")
    settings = parser.add_mutually_exclusive_group()
    settings.add_argument("--grid", type=Path, metavar="FILE", help="a list for each setting; every combination runs")
    settings.add_argument("--search", type=Path, metavar="FILE", help="the settings to search, and their ranges")
    parser.add_argument("--trials", type=count, help="with --search: how many in all; default: 20")
    parser.add_argument("--metric", help="what picks the best, such as solved/frames; default: eval/fresh_score")
    parser.add_argument("--jobs", type=count, default=os.cpu_count(), help="runs at once; default: one for each core")
    parser.add_argument("--name", help="the sweep's, in MLflow")
    parser.add_argument("--resume", metavar="SWEEP", help="go on with a sweep, by its id or name, or `latest`")
    parser.add_argument("--output", type=Path, metavar="FILE", default=Path("best.yaml"), help="default: best.yaml")
    parser.add_argument("--run.tracking_uri", dest="tracking_uri", help=argparse.SUPPRESS)
    args, others = parser.parse_known_args(arguments)
    for seed in args.seeds or ():
        require_range("--seeds", seed, 0, 2**32 - 1)
    for_fit = [*(f"--config={name}" for name in args.config), *others]
    layers(for_fit)  # so that a wrong file is refused before torch has loaded
    space = read_settings(args.search) if args.search else _grid(args.grid) if args.grid else {}

    with quick_imports():
        from lit_tennis.runs.building import build, completed
        from lit_tennis.runs.config.sources import assemble
        from lit_tennis.runs.progress import quieten
        from lit_tennis.runs.store import Store
        from lit_tennis.studies import comparison, tables
        from lit_tennis.studies.sweeper import Plan, Sweeper

    quieten()
    if args.resume:
        fixed = for_fit or args.seeds or space or args.metric or args.name
        require(not fixed, "--resume takes the sweep's own settings: only --trials, --jobs and --output can change")
        sweeper = Sweeper.reopen(Store(args.tracking_uri), args.resume)
    else:
        fit = build(*(assembled := assemble(*layers(for_fit))))
        os.environ.update(secret_variables(completed(*assembled)))  # so that they reach each run through no file
        seeds = list(dict.fromkeys(args.seeds or range(1, 6)))
        trials = 20 if args.search else math.prod(map(len, space.values()))
        plan = Plan(fit.config, seeds, space, trials, args.metric or "eval/fresh_score", is_grid=bool(args.grid))
        require(args.search or not args.trials, "--trials needs --search")
        sweeper = Sweeper.create(Store(args.tracking_uri or fit.run.tracking_uri, create=True), args.name, plan)
    plan = sweeper.plan
    if plan.space and args.trials and not plan.is_grid:
        plan.trials = args.trials
    if plan.is_grid:
        print(f"The grid has {plan.trials * len(plan.seeds):,} runs, of which each seed has {plan.trials:,}.")

    print(f"Sweep {sweeper.name}. After a stop: lit-tennis sweep --resume {sweeper.id}", flush=True)
    sweeper.run_all(args.jobs)
    print("\n" + tables.as_text(comparison.group(comparison.select(sweeper.store, [sweeper.id], None))))

    cost, best = min((cost, trial) for trial, cost in sweeper.costs().items())
    require(cost < math.inf or not plan.space, f"no trial has {plan.metric} on most of its seeds, so there is no best")
    config = sweeper.config(sweeper.choices[best])
    sweeper.write("best.yaml", config)
    write_atomically(args.output, dump_yaml(config).encode())
    print(f"Wrote {args.output}" + (f", from trial {best}: {sweeper.choices[best]}" if plan.space else "."))
    return int(bool(sweeper.failed) and (plan.is_grid or not plan.space))  # a search expects some settings to fail


def _grid(path: Path) -> dict[str, list[Any]]:
    """Read a list of values for each setting, whose name may be dotted or lie within its section."""
    given = dotted(read_settings(path))  # it gives a mapping of options whole, and then key by key
    grid = {key: values for key, values in given if not isinstance(values, dict)}
    for key, values in grid.items():
        require(isinstance(values, list) and values, f"--grid: {key} needs a list of values, such as [1, 2]")
        require(key != "seed_everything", "--grid: give the seeds with --seeds")
    combinations = math.prod(map(len, grid.values()))
    require(combinations <= MOST_COMBINATIONS, f"--grid has {combinations:,} combinations, over {MOST_COMBINATIONS:,}")
    return grid


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
