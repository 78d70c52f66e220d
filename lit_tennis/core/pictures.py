"""Pictures among the parts of an observation. The layout of one says which axis is which, and gives its range."""

import math

from lit_tennis.core.layouts import Layout

FEATURES = 64  # that the networks get from each picture
PICTURE_SIZE = 32
PATCH = 8  # the sides of a shrunken picture are multiples of this


def picture(shape: list[int], dtype: str, *, channels_last: bool, low: float, high: float) -> Layout:
    """Any axis before the last three counts frames, and those become further channels."""
    about = {"channels_last": channels_last, "low": low, "high": high}
    return {"type": "Box", "shape": list(shape), "dtype": dtype, "picture": about}


def planes_of(layout: Layout) -> tuple[int, int, int]:
    """Its channels, height and width."""
    height, width = layout["shape"][-3:-1] if layout["picture"]["channels_last"] else layout["shape"][-2:]
    return math.prod(layout["shape"]) // (height * width), height, width


def shrunk(layout: Layout, size: int) -> Layout:
    """As it is stored and seen: in bytes, channels first, and with at most about `size` squared pixels."""
    channels, *sides = planes_of(layout)
    scale = min(size / math.sqrt(math.prod(sides)), 1)
    sides = [PATCH * max(round(side * scale / PATCH), 1) for side in sides]
    return picture([channels, *sides], "uint8", channels_last=False, low=0, high=255)
