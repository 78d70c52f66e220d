"""Counting frames, episodes and seconds, and noticing the moment at which a task is solved."""

import math
import time
from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from tensordict import TensorDictBase

from lit_tennis.core.ranks import Ranks

WINDOW = 100


class Scoreboard:
    """The totals of all courts on all ranks. Its clock starts when it is made."""

    def __init__(self) -> None:
        self.frames = self.episodes = 0
        self.window: deque[float] = deque(maxlen=WINDOW)
        self.solved: dict[str, float] | None = None
        self.latest: list[float] = []  # the scores of the last round
        self._start = time.perf_counter()

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._start

    @property
    def mean(self) -> float | None:
        """Of the last 100 episodes that no guide played, or of as many as there are."""
        return math.fsum(self.window) / len(self.window) if self.window else None

    def record(self, scores: np.ndarray, guided: np.ndarray, *, solved_score: float | None, updates: int) -> None:
        """Take a round, as [courts, time]. A score is NaN where no episode ended."""
        courts, steps = scores.shape
        ended = ~np.isnan(scores)
        self.latest = []
        for t in np.flatnonzero(ended.any(0)).tolist():
            own = scores[ended[:, t] & ~guided[:, t], t].tolist()
            self.episodes += int(ended[:, t].sum())
            self.window.extend(own)
            self.latest += own
            if self.solved is None and self._reaches(solved_score):
                frames = self.frames + courts * (t + 1)
                self.solved = {"episodes": self.episodes, "frames": frames, "updates": updates, "seconds": self.seconds}
        self.frames += courts * steps

    def _reaches(self, score: float | None) -> bool:
        return score is not None and len(self.window) == WINDOW and math.fsum(self.window) >= WINDOW * score

    def state_dict(self) -> dict[str, Any]:
        counts = {"frames": self.frames, "episodes": self.episodes, "seconds": self.seconds}
        return counts | {"window": list(self.window), "solved": self.solved}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.frames, self.episodes, self.solved = state["frames"], state["episodes"], state["solved"]
        self.window = deque(state["window"], maxlen=WINDOW)
        self._start -= state["seconds"]


def scores_of(collected: Sequence[TensorDictBase], ranks: Ranks) -> tuple[np.ndarray, np.ndarray]:
    """What `Scoreboard.record` takes, from every rank's batches."""
    after = [batch["next"] for batch in collected]
    scores = np.concatenate([np.where(each["done"].numpy()[..., 0], each["score"].numpy(), math.nan) for each in after])
    guided = np.concatenate([batch["guided"].numpy() for batch in collected])
    if ranks.count == 1:
        return scores, guided
    both = ranks.joined(torch.from_numpy(np.stack([scores, guided], -1))).numpy()
    return both[..., 0], both[..., 1] > 0
