"""The curves of groups of runs: one row of panels for each task."""

from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lit_tennis.runs.history import history
from lit_tennis.runs.plots import as_curve, render, score_axes
from lit_tennis.runs.store import Store
from lit_tennis.studies.comparison import Group, Groups
from lit_tennis.studies.statistics import band

PANELS = {"train/score_100": "training, mean of 100 episodes", "eval/score": "evaluation, without noise"}
NAME_LENGTH = 44
DASHES = ("-", "--", ":", "-.")  # for when the ten colours run out


def comparison(store: Store, tasks: Groups, format: str) -> bytes:
    heights = [max(3.2, 0.9 + 0.24 * len(groups)) for groups in tasks.values()]
    figure = Figure(figsize=(12, sum(heights) + 0.3), layout="constrained")
    rows = figure.subplots(len(tasks), len(PANELS), sharey="row", squeeze=False, height_ratios=heights)
    for row, (task, groups) in zip(rows, tasks.items(), strict=True):
        for axes, (key, title) in zip(row, PANELS.items(), strict=True):
            draw_bands(score_axes(axes, f"{_short(task)}: {title}"), store, groups, key)
        labels = [_short(each.name) + f" ({len(each.runs)} runs)" * (len(each.runs) > 1) for each in groups]
        legend = row[-1].legend(row[-1].lines, labels, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
        for text in legend.get_texts():
            text.set_parse_math(False)
    figure.supxlabel("Interquartile mean over runs, with a 95% bootstrap interval", fontsize="small")
    return render(figure, format)


def draw_bands(axes: Axes, store: Store, groups: Sequence[Group], key: str) -> None:
    """One line for each group, which is empty if its runs lack the metric."""
    for number, each in enumerate(groups):
        histories = [history(store, run, key) for run in each.runs]
        (line,) = axes.plot([], [], color=f"C{number}", linestyle=DASHES[number // 10 % len(DASHES)])
        if curves := [as_curve(points) for points in histories if points]:
            found = band(curves)
            line.set(data=(found.frames, found.centre), marker="o" if len(found.frames) == 1 else "")
            axes.fill_between(found.frames, found.low, found.high, color=line.get_color(), alpha=0.2, linewidth=0)


def _short(name: str) -> str:
    """Names tend to differ at their ends."""
    return name if len(name) <= NAME_LENGTH else f"{name[: NAME_LENGTH // 2]}…{name[1 - NAME_LENGTH // 2 :]}"
