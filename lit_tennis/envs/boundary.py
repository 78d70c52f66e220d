"""The one check on the values that pass between an environment and us."""

from typing import Any

import numpy as np

from lit_tennis.core.errors import UserError
from lit_tennis.core.jit import jit


def checked(values: Any, name: str, shape: tuple[int, ...], frame: int, dtype: type = np.float32) -> np.ndarray:
    """As a finite array of this shape and type. Its first axis is the courts, and `frame` counts earlier frames."""
    if not (isinstance(values, np.ndarray) and values.dtype == dtype):
        with np.errstate(over="ignore"):  # the infinity that results is named below
            values = np.asarray(values, dtype)
    if values.shape != shape:
        raise UserError(f"{name} of shape {values.shape} after frame {frame:,}, where {shape} was expected.")
    if not np.isfinite(values).all():
        place = np.argwhere(~np.isfinite(values))[0].tolist()
        index = f" at index {place[2]}" if len(place) > 2 else ""
        raise UserError(
            f"{name} of {values[tuple(place)]}{index}, on court {place[0]} at frame {frame + place[0] + 1:,}. "
            "A non-finite value can be neither learnt from nor played."
        )
    return values


# Nearly every step is sound, and these two show that in a tenth of the time that `checked` takes to find a fault.


@jit
def are_finite(observation: np.ndarray, reward: np.ndarray) -> bool:
    return bool(np.isfinite(observation).all() and np.isfinite(reward).all())


@jit
def clipped(action: np.ndarray, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, bool]:
    """Actions [N, A, K] within their bounds [A, K], and whether they were finite."""
    result, is_finite = np.empty(action.shape, np.float32), True
    for place in np.ndindex(action.shape):
        is_finite &= np.isfinite(action[place])
        result[place] = min(max(action[place], low[place[1:]]), high[place[1:]])
    return result, is_finite
