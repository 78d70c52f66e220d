"""The named parts of a court's observations. Agents with the same spaces form a group, and one agent is one too."""

from typing import NamedTuple

import numpy as np

from lit_tennis.core.layouts import Layout, Path, box, innermost, sizes_of_parts
from lit_tennis.core.spaces import Spaces

STATE, PAST_ACTIONS = "state", "/actions"


class Part(NamedTuple):
    path: Path
    """The keys that lead to it within an agent's observation."""
    rows: list[int]
    """The rows of a court that have it."""
    columns: slice
    dtype: np.dtype
    """Its own, unless that is wider than the float32 which networks read."""
    picture: list[int] | None = None
    """Its shape, if it is one."""

    @property
    def size(self) -> int:
        return self.columns.stop - self.columns.start


def parts_of(spaces: Spaces) -> dict[str, Part]:
    """By names such as `observation`, `goal` or `arm/angles`. With several groups, each begins with its first agent."""
    groups = list(spaces.grouped(lambda seat: repr(seat.spaces)).values()) or [[0]]
    parts = {}
    for rows in groups:
        own, start = spaces.by_seat[rows[0]], 0
        layout = own.observation_layout or box(own.observation_size)
        for (path, size), inner in zip(sizes_of_parts(layout).items(), innermost(layout).values(), strict=True):
            names = [*(spaces.names[rows[0] :][:1] if spaces.is_padded else ()), *(path or ["observation"])]
            name = "/".join(str(each).replace("/", "//") for each in names)
            columns = slice(start, start := start + size)
            parts[name] = Part(path, rows, columns, _dtype(inner), inner["shape"] if "picture" in inner else None)
    if spaces.state_size:
        parts[STATE] = Part((), [spaces.rows - 1], slice(0, spaces.state_size), np.dtype(np.float32))
    return parts


def _dtype(layout: Layout) -> np.dtype:
    own = np.dtype(layout.get("dtype", "bool"))  # a discrete part is one-hot
    return own if own.name in ("bool", "uint8", "int8", "int16", "float16") else np.dtype(np.float32)
