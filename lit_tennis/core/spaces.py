"""What a policy must know about a task."""

from dataclasses import dataclass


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

    def fits(self, other: "Spaces") -> bool:
        """Whether a policy made for one can play the other."""
        return str(self) == str(other)

    def __str__(self) -> str:
        bounds = ", ".join(f"[{low:g}, {high:g}]" for low, high in zip(self.action_low, self.action_high, strict=True))
        return f"{self.observation_size} observations and {self.action_size} actions in {bounds}"
