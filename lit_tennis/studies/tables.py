"""Groups of runs as a table, for the terminal or for a spreadsheet."""

import csv
import io
import math
import re
import statistics
from collections.abc import Sequence
from textwrap import shorten

from lit_tennis.studies.comparison import Group, Groups

COSTS = ("episodes", "frames", "seconds")
PARTS = ("median", "min", "max")
SETTINGS_LENGTH = 300  # two presets differ in dozens. The CSV has them all.
READ_AS_MORE_THAN_TEXT = re.compile(r"\s*[=+\-@]|[\t\r]|[\d\s.,:/%eE+-]+$|(true|false)$", re.IGNORECASE)


def as_text(tasks: Groups) -> str:
    note = "Each figure is the median and range."
    if any(each.has_threshold for groups in tasks.values() for each in groups):
        note += " A finished run that did not solve counts as never."
    return "\n\n".join([*(_table(task, groups) for task, groups in tasks.items()), note])


def as_csv(tasks: Groups) -> bytes:
    """A run that did not solve counts as `inf`. The mark at the start tells Excel that this is UTF-8."""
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
    notes = [f"{each.name}: {shorten(each.settings, SETTINGS_LENGTH)}" for each in groups if each.differences]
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
