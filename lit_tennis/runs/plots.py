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
    figure = Figure(figsize=(7, 5.5), layout="constrained")
    axes, lengths = map(score_axes, figure.subplots(2, sharex=True, height_ratios=(3, 1)), (title, ""))
    lengths.plot(*curves["train/episode_length"], color="C0")
    lengths.plot(*curves["eval/episode_length"], "o-", color="C1", markersize=4)
    lengths.set(ylabel="episode length", ylim=(0, None))
    axes.set(xlabel="")
    axes.plot(*curves["train/score"], ".", color="C0", alpha=0.25, markersize=4, label="training episodes")
    axes.plot(*curves["train/score_100"], color="C0", label="mean of the last 100")
    axes.plot(*curves["eval/score"], "o-", color="C1", markersize=4, label="evaluation, without noise")
    for score in curves["eval/random_score"].values[-1:]:
        axes.axhline(score, color="C3", linestyle=":", label="random play")
    if solved_score is not None:
        axes.axhline(solved_score, color="grey", linestyle="--", linewidth=1, label="solved")
    figure.legend(loc="outside lower center", ncols=3, frameon=False, fontsize="small")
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
