"""The ratio of updates to frames."""

from dataclasses import dataclass


@dataclass
class Pacing:
    """Frames and episodes earn updates. What a round earns beyond a whole number carries over to the next."""

    owed: float | None = None
    """None until the warm-up is over."""

    def due(self, earned: float) -> int:
        assert self.owed is not None
        self.owed += earned
        due = int(self.owed + 1e-9)
        self.owed -= due
        return due
