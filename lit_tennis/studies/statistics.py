"""Summaries over seeds that a lucky or a failed run cannot swing (Agarwal et al. 2021)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

from lit_tennis.runs.plots import Curve

GRID_POINTS = 120


class Band(NamedTuple):
    frames: np.ndarray
    centre: np.ndarray
    low: np.ndarray
    high: np.ndarray


def interquartile_mean(values: np.ndarray, axis: int = 0) -> np.ndarray:
    return stats.trim_mean(values, 0.25, axis)


def band(curves: Sequence[Curve]) -> Band:
    """Return the interquartile mean and its 95% bootstrap interval. A run that has ended keeps its last value."""
    first, last = max(curve.frames[0] for curve in curves), max(curve.frames[-1] for curve in curves)
    frames = np.unique(np.linspace(first, last, GRID_POINTS))
    values = np.array([np.interp(frames, *curve) for curve in curves])
    centre = interquartile_mean(values)
    if len(curves) == 1:  # which scipy refuses
        return Band(frames, centre, centre, centre)
    found = stats.bootstrap([values], interquartile_mean, n_resamples=2000, batch=100, method="percentile", rng=0)
    return Band(frames, centre, *found.confidence_interval)
