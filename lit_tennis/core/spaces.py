"""What a policy must know about a task."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lit_tennis.core.errors import require

LARGEST_BOUND = 1e30  # beyond it, a bound stands for infinity, and sums of actions overflow

Layout = dict[str, Any]


@dataclass(frozen=True)
class Spaces:
    """One agent's observations and actions."""

    observation_size: int
    action_low: tuple[float, ...]
    action_high: tuple[float, ...]
    frame_size: int | None = None
    """For an observation that stacks several frames, oldest first, the size of one."""
    game: str | None = None
    """Which game this is, for the parts that know one. Tennis says "tennis", and other tasks need say nothing."""
    observation_layout: Layout | None = field(default=None, compare=False)
    action_layout: Layout | None = field(default=None, compare=False)
    """The task's own form of an observation and of an action, if it says. The networks see them flattened."""

    @property
    def action_size(self) -> int:
        return len(self.action_low)

    def inner_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """The action bounds in float32, rounded inwards, so that what lies between them lies in the task's space."""
        exact = np.array([self.action_low, self.action_high], np.float64)
        require(
            (np.abs(exact) < LARGEST_BOUND).all(),
            f"data.task: each action needs a finite range, and this task has {self}",
        )
        low, high = exact.astype(np.float32)
        low = np.where(low < exact[0], np.nextafter(low, np.float32(np.inf)), low)
        high = np.where(high > exact[1], np.nextafter(high, np.float32(-np.inf)), high)
        require(
            (low < high).all(),
            f"data.task: each action needs a finite range that is not empty, and this task has {self}",
        )
        return low, high

    def fits(self, other: "Spaces") -> bool:
        """Whether a policy made for one can play the other."""
        return str(self) == str(other) or (self._sizes == other._sizes and not (self._keys and other._keys))

    @property
    def _keys(self) -> list[Any]:
        return (self.observation_layout or {}).get("keys", [])

    @property
    def _sizes(self) -> str:
        bounds = [f"[{low:g}, {high:g}]" for low, high in zip(self.action_low, self.action_high, strict=True)]
        shown = ", ".join(bounds if len(set(bounds)) > 1 else bounds[:1])
        return f"{self.observation_size} observations and {self.action_size} actions in {shown}"

    def __str__(self) -> str:
        return self._sizes + (f", with the keys {', '.join(map(str, self._keys))}" if self._keys else "")
