"""What a policy must know about a task."""

from dataclasses import dataclass

import numpy as np

from lit_tennis.core.errors import require

LARGEST_BOUND = 1e30  # beyond it, a bound stands for infinity, and sums of actions overflow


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
        return str(self) == str(other)

    def __str__(self) -> str:
        bounds = ", ".join(f"[{low:g}, {high:g}]" for low, high in zip(self.action_low, self.action_high, strict=True))
        return f"{self.observation_size} observations and {self.action_size} actions in {bounds}"
