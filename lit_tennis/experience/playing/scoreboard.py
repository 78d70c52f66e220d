"""Counting frames, episodes and seconds, and noticing the moment at which a task is solved."""

import math
import statistics
import time
from collections import deque
from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np
import torch

from lit_tennis.core.files import distinct_names
from lit_tennis.core.ranks import Ranks
from lit_tennis.envs.base import Rollout, Status, mean_return

WINDOW, RECENT, COMPARED = 100, 8, 20
ENOUGH_FOUND = 100  # episodes above the lowest score


class Endings:
    """This says how long episodes were, how many ended in success, and what each team earned."""

    def __init__(self, window: int | None = None) -> None:
        self.rows: deque[list[float]] = deque(maxlen=window)
        self.teams: dict[str, list[int]] = {}

    def add(self, endings: np.ndarray) -> None:
        """Add rows of `Played.ending`."""
        self.rows.extend(endings.tolist())

    def metrics(self, prefix: str = "") -> dict[str, float]:
        """As in Stable-Baselines3, the rate is among the episodes whose last info says, unless only successes say."""
        flags = {row[1] for row in self.rows}
        columns: dict[str, list[float]] = {
            "episode_length": [row[0] for row in self.rows],
            "success_rate": [row[1] > 0 for row in self.rows if row[1] >= 0 or flags == {-1, 1}],
        }
        for team, agents in zip(distinct_names(self.teams), self.teams.values(), strict=True):
            columns[f"score/{team}"] = [
                row[2 + agent] for row in self.rows for agent in agents if not math.isnan(row[2 + agent])
            ]
        return {prefix + name: statistics.fmean(values) for name, values in columns.items() if values}


class Scoreboard:
    """These are the totals of all courts on all ranks. Its clock starts when it is made."""

    def __init__(self) -> None:
        self.frames = self.episodes = self.offline_updates = 0
        self.window: deque[float] = deque(maxlen=WINDOW)
        self.endings = Endings(WINDOW)
        self.has_terminated = False  # whether any agent's episode has ended other than at a time limit
        self.common_length = 0.0  # of every agent's every episode: 0 until one has ended, and -1 once two differ
        self.lowest, self.at_lowest = math.inf, 0  # the lowest score so far, and how many episodes had it
        self.solved: dict[str, float] | None = None
        self.latest: list[float] = []  # the scores of the last round
        self._start = time.perf_counter()

    @property
    def clock(self) -> int:
        """This says how far the run has come. Its offline updates all come before its first frame."""
        return self.offline_updates + self.frames

    @property
    def ends_early(self) -> bool:
        """Return whether play can decide when an episode ends. A termination on a fixed last step does not count."""
        return self.has_terminated and self.common_length < 0

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._start

    @property
    def mean(self) -> float | None:
        """Return the mean score of the last 100 episodes that no guide played, or of as many as there are."""
        return math.fsum(self.window) / len(self.window) if self.window else None

    @property
    def episode_length(self) -> float:
        """Return the mean length of the last few episodes. Until one has ended, it is all the play so far."""
        lengths = [row[0] for row in islice(reversed(self.endings.rows), RECENT)]
        return statistics.fmean(lengths) if lengths else max(self.frames, 1)

    @property
    def nothing_found(self) -> float:
        """Return the share of the last episodes that repeat the run's lowest score exactly.

        It fades to 0 as other episodes add up, since even the best policy may fail most of the time.
        """
        scores = list(islice(reversed(self.window), COMPARED))
        repeats = max(scores.count(self.lowest) - 1, 0)
        return repeats and repeats / len(scores) * max(1 - (self.episodes - self.at_lowest) / ENOUGH_FOUND, 0)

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
            if min(own, default=math.inf) < self.lowest:
                self.lowest, self.at_lowest = min(own), 0
            self.at_lowest += own.count(self.lowest)
            if self.solved is None and self._reaches(solved_score):
                frames = self.frames + courts * (t + 1)
                self.solved = {"episodes": self.episodes, "frames": frames, "updates": updates, "seconds": self.seconds}
        self.frames += courts * steps

    def record_round(
        self, collected: Sequence[Rollout], ranks: Ranks, *, solved_score: float | None, updates: int
    ) -> None:
        """Record a round of every rank's play."""
        table = np.concatenate([_table(batch) for batch in collected])
        if ranks.count > 1:
            table = ranks.joined(torch.from_numpy(table)).numpy()
        scores, guided = table[..., 0], table[..., 1] > 0
        self.record(scores, guided, solved_score=solved_score, updates=updates)
        self.endings.add(table.swapaxes(0, 1)[(~np.isnan(scores) & ~guided).T][:, 3:])
        self.has_terminated |= bool(table[..., 2].any())
        lengths = {self.common_length, *table[..., 3][~np.isnan(scores)].tolist()} - {0}
        has_left_early = table[..., 2][np.isnan(scores)].any()
        self.common_length = -1 if has_left_early or len(lengths) > 1 else max(lengths, default=0)

    def _reaches(self, score: float | None) -> bool:
        return score is not None and len(self.window) == WINDOW and math.fsum(self.window) >= WINDOW * score

    def state_dict(self) -> dict[str, Any]:
        counts = {"frames": self.frames, "episodes": self.episodes, "seconds": self.seconds}
        counts |= {"has_terminated": self.has_terminated, "offline_updates": self.offline_updates}
        counts |= {"common_length": self.common_length, "lowest": self.lowest, "at_lowest": self.at_lowest}
        return counts | {"window": list(self.window), "endings": list(self.endings.rows), "solved": self.solved}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.frames, self.episodes, self.solved = state["frames"], state["episodes"], state["solved"]
        self.window = deque(state["window"], maxlen=WINDOW)
        self.endings.rows.extend(state["endings"])
        self.has_terminated, self.offline_updates = state["has_terminated"], state["offline_updates"]
        self.common_length, self.lowest, self.at_lowest = state["common_length"], state["lowest"], state["at_lowest"]
        self._start -= state["seconds"]


def _table(played: Rollout) -> np.ndarray:
    """Return each step's score, whether a guide played, whether an agent terminated, and the ending."""
    # In self-play, it is the learner's side that scores.
    score = played.score if played.ours.all() else mean_return(played.ending[..., 2:], played.ours)
    terminated = (played.status == Status.TERMINATED.value).any(-1)
    return np.dstack([np.where(played.done, score, math.nan), played.guided, terminated, played.ending])
