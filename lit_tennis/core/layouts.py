"""The named parts of an observation, pictures among them. A layout is a Gymnasium space as plain data."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

Layout = dict[str, Any]
Path = tuple[Any, ...]

ACHIEVED, DESIRED = "achieved_goal", "desired_goal"  # the keys of a task with goals
MASK = "action_mask"  # the key of the options that are allowed
FEATURES = 64  # that the networks get from each picture
PICTURE_SIZE = 32
PATCH = 8  # the sides of a shrunken picture are multiples of this


def box(size: int) -> Layout:
    """Return the layout of a task that states none."""
    return {"type": "Box", "shape": [size], "dtype": "float32"}


def sizes_of_parts(layout: Layout) -> dict[Path, int]:
    """Return how many columns each innermost part takes, in the order in which they are joined."""
    parts = innermost(layout).items()
    return {path: math.prod(each["shape"]) if each["type"] == "Box" else int(np.sum(each["n"])) for path, each in parts}


def innermost(layout: Layout, path: Path = ()) -> dict[Path, Layout]:
    if "parts" not in layout:
        return {path: layout}
    named = zip(_names(layout), layout["parts"], strict=True)
    return {inner: each for key, part in named for inner, each in innermost(part, (*path, key)).items()}


def with_pictures(layout: Layout, change: Callable[[Layout], Layout]) -> Layout:
    if "parts" in layout:
        return layout | {"parts": [with_pictures(part, change) for part in layout["parts"]]}
    return change(layout) if "picture" in layout else layout


def stored_as(layout: Layout | None, model: Layout | None) -> Layout | None:
    """Return the layout with each picture stored as the model's is, where the model states how."""
    if not (layout and model):
        return layout
    if "parts" in layout:
        models = dict(zip(_names(model), model.get("parts", ()), strict=True))
        return layout | {
            "parts": [
                stored_as(part, models.get(name)) for name, part in zip(_names(layout), layout["parts"], strict=True)
            ]
        }
    stored = model.get("picture", {}).get("stored")
    return layout | {"picture": layout["picture"] | {"stored": stored}} if stored and "picture" in layout else layout


def _names(layout: Layout) -> Sequence[Any]:
    return layout.get("keys", range(len(layout.get("parts", ()))))


def in_order_of(layout: Layout | None, model: Layout | None) -> Layout | None:
    """Return the layout with the keys of each Dict in the model's order, wherever the two have the same keys."""
    if not (layout and model and "parts" in layout and len(layout["parts"]) == len(model.get("parts", ()))):
        return layout
    if "keys" in layout and set(layout["keys"]) == set(model.get("keys", ())):
        parts = dict(zip(layout["keys"], layout["parts"], strict=True))
        layout = layout | {"keys": list(model["keys"]), "parts": [parts[key] for key in model["keys"]]}
    return layout | {"parts": list(map(in_order_of, layout["parts"], model["parts"]))}


def columns_of(wanted: Layout, given: Layout) -> np.ndarray:
    """Return where each column of one order stands in another."""
    sizes = sizes_of_parts(given)
    places = dict(zip(sizes, np.split(np.arange(sum(sizes.values())), np.cumsum([*sizes.values()])), strict=False))
    return np.concatenate([places[path] for path in sizes_of_parts(wanted)])


def picture(shape: list[int], dtype: str, *, channels_last: bool, low: float, high: float) -> Layout:
    """Return a picture's layout. Any axis before the last three counts frames, which become further channels."""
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
