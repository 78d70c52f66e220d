"""Train on each small task with no tuning, and set the delivered policy beside the task's scripted rule.

Each run goes into the MLflow experiment `ordinary`. A run that is there already is not made again, so the command can
be stopped and repeated. It then prints the table and draws it. The borrowed tasks need the extra `benchmarks`.
"""

import argparse
import itertools
import statistics
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.common import SECONDS, SEEDS, runs_named, spread
from benchmarks.ordinary import held_out, marks
from benchmarks.ordinary.base import TASKS
from benchmarks.ordinary.training import BORROWED, SCORE, measure
from lit_tennis.runs.plots import render
from lit_tennis.runs.store import Store


def report(preset: str, names: list[str], output: Path) -> None:
    store, shares = Store(), {}
    print("| Task | Constant | Rule | Delivered policy | Way closed | Times the rule's cost | Passes | Seconds |")
    for name in names:
        runs = [run.data.metrics for run in runs_named(store, f"{preset}-{name}")]
        scores, seconds = [run[SCORE] for run in runs], f"{statistics.median(run[SECONDS] for run in runs):.0f}"
        cells = ["", "", spread(scores, ",.4g"), "", "", ""]
        if task := TASKS.get(name):
            name += " (held out)" * (task.__module__ == held_out.__name__)
            start, rule = marks.marks(task)
            shares[name] = [(score - start) / (rule - start) for score in scores]
            closed, times = statistics.median(shares[name]), task.is_regulator and statistics.median(scores) / rule
            passes = "yes" if marks.passes(task, statistics.median(scores)) else "**no**"
            cells = [f"{start:,.4g}", f"{rule:,.4g}", cells[2], f"{closed:.0%}", f"{times:.2f}" * bool(times), passes]
        print(f"| {name} | {' | '.join(cells)} | {seconds} |")
    draw(shares, output)


def draw(shares: dict[str, list[float]], output: Path) -> None:
    axes = Figure(figsize=(7, 1 + len(shares) / 4), layout="constrained").subplots()
    for name, each in shares.items():
        axes.plot([max(100 * share, 0) for share in each], [name] * len(each), "o", color="C0", alpha=0.6)
    axes.axvline(100 * marks.CLOSED, color="grey", linestyle=":")
    axes.invert_yaxis()
    axes.grid(axis="y", alpha=0.3)
    axes.set_xlabel("Way from the best constant action to the rule, in percent, for each seed")
    output.write_bytes(render(axes.figure, "png"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--preset", default="d4pg_auto")
    parser.add_argument("--tasks", nargs="+", choices=[*TASKS, *BORROWED], default=list(TASKS))
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS[:3])
    parser.add_argument("--jobs", type=int, default=1, help="runs at once")
    parser.add_argument("--output", type=Path, default=Path("ordinary.png"))
    args = parser.parse_args()

    with ProcessPoolExecutor(args.jobs) as pool:
        seeds, names = zip(*itertools.product(args.seeds, args.tasks), strict=True)
        list(pool.map(partial(measure, args.preset), names, seeds))
    report(args.preset, args.tasks, args.output)
