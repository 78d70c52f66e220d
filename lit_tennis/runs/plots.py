"""Learning curves, drawn without pyplot, which would look for a screen."""

import io
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter
from mlflow.entities import Metric

from lit_tennis.runs.statistics import Band, Curve


def as_curve(history: Sequence[Metric]) -> Curve:
    return Curve(*np.array(sorted((point.step, point.value) for point in history)).reshape(-1, 2).T)


def learning_curve(curves: dict[str, Curve], solved_score: float | None, title: str) -> bytes:
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = _axes(figure.subplots(), title)
    axes.plot(*curves["train/score"], ".", color="C0", alpha=0.25, markersize=4, label="training episodes")
    axes.plot(*curves["train/score_100"], color="C0", label="mean of the last 100")
    axes.plot(*curves["eval/score"], "o-", color="C1", markersize=4, label="evaluation, without noise")
    if solved_score is not None:
        axes.axhline(solved_score, color="grey", linestyle="--", linewidth=1, label="solved")
    figure.legend(loc="outside lower center", ncols=4, frameon=False, fontsize="small")
    return _render(figure, "png")


def comparison(panels: dict[str, dict[str, Band]], labels: Sequence[str], format: str) -> bytes:
    """One panel for each metric, with one band for each group of runs."""
    figure = Figure(figsize=(10, 3.8 + 0.22 * len(labels)), layout="constrained")
    lines = {}
    for axes, (title, bands) in zip(figure.subplots(1, len(panels), sharey=True), panels.items(), strict=True):
        _axes(axes, title)
        for label, band in bands.items():
            colour = f"C{labels.index(label)}"
            (lines[label],) = axes.plot(
                band.frames, band.centre, color=colour, marker="o" if len(band.frames) == 1 else ""
            )
            axes.fill_between(band.frames, band.low, band.high, color=colour, alpha=0.2, linewidth=0)
    legend = figure.legend(
        lines.values(), lines.keys(), loc="outside lower center", frameon=False, fontsize="small",
        title="interquartile mean over runs, with a 95% bootstrap interval", title_fontsize="small",
    )  # fmt: skip
    for text in legend.get_texts():
        text.set_parse_math(False)
    return _render(figure, format)


def _axes(axes: Axes, title: str) -> Axes:
    axes.set_title(title, parse_math=False)
    axes.set(xlabel="frames", ylabel="score")
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    return axes


def _render(figure: Figure, format: str) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format=format, dpi=110)
    return buffer.getvalue()
