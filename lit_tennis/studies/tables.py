"""A comparison of runs, as tables and as plots."""

import csv
import io
import math
import re
import statistics
from collections.abc import Mapping, Sequence
from textwrap import shorten

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lit_tennis.runs.history import history
from lit_tennis.runs.plots import as_curve, render, score_axes
from lit_tennis.runs.store import Store, settings_of
from lit_tennis.studies.comparison import Group, Groups
from lit_tennis.studies.statistics import band

COSTS = ("episodes", "frames", "seconds")
PARTS = ("median", "min", "max")
SETTINGS_LENGTH = 300  # two presets differ in dozens. The CSV has them all.
READ_AS_MORE_THAN_TEXT = re.compile(r"\s*[=+\-@]|[\t\r]|[\d\s.,:/%eE+-]+$|(true|false)$", re.IGNORECASE)
PANELS = {"train/score_100": "training, mean of 100 episodes", "eval/score": "evaluation, without noise"}
NAME_LENGTH = 44
DASHES = ("-", "--", ":", "-.")  # for when the ten colours run out


def as_text(tasks: Groups) -> str:
    note = "Each figure is the median and range."
    if any(each.has_threshold for groups in tasks.values() for each in groups):
        note += " A finished run that did not solve counts as never."
    return "\n\n".join([*(_table(task, groups) for task, groups in tasks.items()), note])


def groups_as_csv(tasks: Groups) -> bytes:
    """Return a row for each group. A run that did not solve counts as `inf`."""
    rows = []
    for task, groups in tasks.items():
        for each in groups:
            row = {"task": _text(task), "name": _text(each.name), "runs": len(each.runs)}
            figures = {"score" if each.has_fresh_scores else "score_during_training": _scores(each)}
            if each.has_threshold:
                row["solved"] = sum(map(math.isfinite, _costs(each)[0]))
                figures |= {f"{cost}_to_solve": values for cost, values in zip(COSTS, _costs(each), strict=True)}
            for figure, values in figures.items():
                row |= {f"{figure}_{part}": value for part, value in zip(PARTS, _summary(values), strict=False)}
            rows.append(row | {"settings": _text(each.settings)})
    return _csv(rows)


def runs_as_csv(store: Store, tasks: Groups, with_curves: bool) -> bytes:
    """Return a row for each run, or else for each point of its curves. Each differing setting has a column."""
    rows: list[dict[str, object]] = []
    members = [(task, each, run) for task, groups in tasks.items() for each in groups for run in each.runs]
    for task, each, run in members:
        row: dict[str, object] = {"task": _text(task), "name": _text(each.name), "run": _text(run.info.run_name)}
        row["seed"] = _cell(settings_of(run).get("seed_everything", ""))
        row |= {_text(key): _cell(value) for key, value in each.differences.items()}
        if with_curves:
            points = ((key, point) for key in PANELS for point in history(store, run, key))
            rows += [row | {"metric": key, "frames": point.step, "value": point.value} for key, point in points]
        elif each.has_fresh_scores:
            rows.append(row | {"score": run.data.metrics.get("eval/fresh_score")})
        else:
            rows.append(row | {"score_during_training": run.data.metrics.get("eval/score")})
    return _csv(rows)


def _cell(value: str) -> str:
    return value if re.fullmatch(r"-?\d+(\.\d+)?(e[-+]?\d+)?", value) else _text(value)


def _csv(rows: Sequence[Mapping[str, object]]) -> bytes:
    """The mark at the start tells Excel that this is UTF-8."""
    columns = dict.fromkeys(key for row in sorted(rows, key=len, reverse=True) for key in row)
    writer = csv.DictWriter(text := io.StringIO(), columns)
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue().encode("utf-8-sig")


def _table(task: str, groups: Sequence[Group]) -> str:
    can_solve = any(each.has_threshold for each in groups)
    rows = [[task, *(["solved", *(f"{cost} to solve" for cost in COSTS)] if can_solve else ["runs"]), "score"]]
    for each in groups:
        count, costs, scores = len(each.runs), _costs(each), _scores(each)
        cells = [f"{sum(map(math.isfinite, costs[0]))}/{count}", *(_spread(cost, ",.0f") for cost in costs)]
        if not each.has_threshold:
            cells = ["-"] * len(cells) if can_solve else [str(count)]
        score = _spread(scores, ",.2f") + f" of {len(scores)}" * (0 < len(scores) < count)
        rows.append([each.name, *cells, score + ", during training" * bool(scores and not each.has_fresh_scores)])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    notes = [
        f"{each.name}: {shorten(each.settings, SETTINGS_LENGTH)}" for each in groups if each.settings not in each.name
    ]
    return "\n".join(lines + [""] * bool(notes) + notes)


def _costs(group: Group) -> list[list[float]]:
    """A run that has not finished may yet solve its task."""
    runs = [run.data.metrics for run in group.runs if group.is_finished or "solved/frames" in run.data.metrics]
    return [[run.get(f"solved/{cost}", math.inf) for run in runs] for cost in COSTS]


def _scores(group: Group) -> list[float]:
    key = "eval/fresh_score" if group.has_fresh_scores else "eval/score"
    return [run.data.metrics[key] for run in group.runs if key in run.data.metrics]


def _summary(values: Sequence[float]) -> list[float]:
    return [statistics.median(values), min(values), max(values)] if values else []


def _spread(values: Sequence[float], style: str) -> str:
    if not values:
        return "-"
    middle, low, high = ("never" if value == math.inf else f"{value:{style}}" for value in _summary(values))
    return middle if low == high else f"{middle} ({low} to {high})"


def _text(cell: str) -> str:
    """A leading apostrophe keeps a spreadsheet from taking it for a formula, a number or a date."""
    return f"'{cell}" if READ_AS_MORE_THAN_TEXT.match(cell) else cell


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
    """Draw one line for each group, which is empty if its runs lack the metric."""
    for number, each in enumerate(groups):
        histories = [history(store, run, key) for run in each.runs]
        (line,) = axes.plot([], [], color=f"C{number}", linestyle=DASHES[number // 10 % len(DASHES)])
        if curves := [as_curve(points) for points in histories if points]:
            found = band(curves)
            line.set(data=(found.frames, found.centre), marker="o" if len(found.frames) == 1 else "")
            axes.fill_between(found.frames, found.low, found.high, color=line.get_color(), alpha=0.2, linewidth=0)


def _short(name: str) -> str:
    """Shorten a name in its middle, since names tend to differ at their ends."""
    return name if len(name) <= NAME_LENGTH else f"{name[: NAME_LENGTH // 2]}…{name[1 - NAME_LENGTH // 2 :]}"
