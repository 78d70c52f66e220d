"""The ratio of updates to frames."""

from dataclasses import dataclass


@dataclass
class Pacing:
    """Frames and episodes earn updates. What a round earns beyond a whole number carries over to the next."""

    per_frame: float
    per_episode: float
    owed: float | None = None
    """None until the warm-up is over."""

    def due(self, frames: int, episodes: float) -> int:
        assert self.owed is not None
        self.owed += frames * self.per_frame + episodes * self.per_episode
        due = int(self.owed + 1e-9)
        self.owed -= due
        return due
