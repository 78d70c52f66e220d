"""Learning curves, drawn without pyplot, which would look for a screen."""

import io
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter
from mlflow.entities import Metric


class Curve(NamedTuple):
    frames: np.ndarray
    values: np.ndarray


def as_curve(history: Sequence[Metric]) -> Curve:
    return Curve(*np.array(sorted((point.step, point.value) for point in history)).reshape(-1, 2).T)


def learning_curve(curves: dict[str, Curve], solved_score: float | None, title: str) -> bytes:
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = score_axes(figure.subplots(), title)
    axes.plot(*curves["train/score"], ".", color="C0", alpha=0.25, markersize=4, label="training episodes")
    axes.plot(*curves["train/score_100"], color="C0", label="mean of the last 100")
    axes.plot(*curves["eval/score"], "o-", color="C1", markersize=4, label="evaluation, without noise")
    if solved_score is not None:
        axes.axhline(solved_score, color="grey", linestyle="--", linewidth=1, label="solved")
    figure.legend(loc="outside lower center", ncols=4, frameon=False, fontsize="small")
    return render(figure, "png")


def score_axes(axes: Axes, title: str) -> Axes:
    axes.set_title(title, parse_math=False)
    axes.set(xlabel="frames", ylabel="score")
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    return axes


def render(figure: Figure, format: str) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format=format, dpi=110)
    return buffer.getvalue()
