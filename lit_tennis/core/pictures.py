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


def storage_of(layout: Layout, size: int) -> tuple[list[int], bool]:
    """Return the height and width to which a picture is resized, and whether it is then kept as bytes.

    It gets at most about `size` squared pixels. A layout may state both, for weights that were learnt another way.
    """
    about, (_, *sides) = layout["picture"], planes_of(layout)
    if "stored" in about:
        return about["stored"]["sides"], about["stored"]["as_bytes"]
    if (scale := size / math.sqrt(math.prod(sides))) < 1:
        sides = [min(PATCH * max(round(side * scale / PATCH), 1), side) for side in sides]
    return sides, (layout["dtype"], about["low"], about["high"]) == ("uint8", 0, 255)


def shrunk(layout: Layout, size: int) -> Layout:
    """Return the layout as it is stored and seen, with its channels first and its sides padded to whole patches."""
    sides, as_bytes = storage_of(layout, size)
    shape = [planes_of(layout)[0], *(PATCH * math.ceil(side / PATCH) for side in sides)]
    return picture(shape, "uint8" if as_bytes else "float32", channels_last=False, low=0, high=255)
