"""The one check on the values that pass between an environment and us."""

import math
from typing import Any

import numpy as np

from lit_tennis.core.errors import UserError


def checked(values: Any, name: str, shape: tuple[int, ...], frame: int, dtype: type = np.float32) -> np.ndarray:
    """As a finite array of this shape and type. Its first axis is the courts, and `frame` counts earlier frames."""
    if not (isinstance(values, np.ndarray) and values.dtype == dtype):
        with np.errstate(over="ignore"):  # the infinity that results is named below
            values = np.asarray(values, dtype)
    if values.shape != shape:
        raise UserError(f"{name} of shape {values.shape} after frame {frame:,}, where {shape} was expected.")
    # One sum of squares is the cheapest way to find a NaN or an infinity. It may overflow, so look again.
    if dtype is np.float32 and not math.isfinite(np.vdot(values, values)) and not np.isfinite(values).all():
        place = np.argwhere(~np.isfinite(values))[0].tolist()
        index = f" at index {place[2]}" if len(place) > 2 else ""
        raise UserError(
            f"{name} of {values[tuple(place)]}{index}, on court {place[0]} at frame {frame + place[0] + 1:,}. "
            "A non-finite value can be neither learnt from nor played."
        )
    return values
