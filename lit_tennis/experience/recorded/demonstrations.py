"""Recorded steps beside the replay. They fill half of each batch, as in RLPD (Ball et al. 2023), and never leave."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_tennis.core.errors import require
from lit_tennis.envs.base import Rollout, Status
from lit_tennis.experience.replay.buffer import Replay
from lit_tennis.experience.replay.views import Rows
from lit_tennis.experience.returns import returns_in, reward_limits, rewards_in

ROWS_PER_DRAW = 16  # a replay gives each batch at most one in so many of its rows, so that its first are not overfitted
CLONING_FRAMES = 10_000


class Demonstrations:
    def __init__(self, replay: Replay, episodes: Iterable[tuple[Rollout, np.ndarray]], frames: int) -> None:
        """`replay` is empty, with room for all of the episodes, each of which comes with its shaped rewards."""
        self.replay, self.frames, self.longest_episode = replay, frames, 0
        self._returns = -1.0, np.zeros(0)
        for played, shaped_reward in episodes:
            replay.chains.end()
            replay.add(played, shaped_reward)
            self.longest_episode = max(self.longest_episode, played.status.shape[1])
        require(len(replay), "data.demonstrations has no whole step: give final observations, or `terminations`")

    @property
    def has_terminated(self) -> bool:
        return bool((self.replay.steps.status[: len(self.replay.steps)] == Status.TERMINATED.value).any())

    def returns(self) -> np.ndarray:
        """Return the lowest and the highest discounted return in them."""
        steps, gamma = self.replay.steps, self.replay.gamma
        if self._returns[0] != gamma:
            slots = steps.oldest_first()
            returns = returns_in(steps, slots, rewards_in(steps, slots, reward_limits(steps)), gamma)
            self._returns = gamma, np.array([returns.min(), returns.max()])
        return self._returns[1]

    def mixed_with(
        self, own: Replay, batches: int, batch_size: int, *, cloning: float, seed: int, updates: int
    ) -> tuple[Rows, Callable[[Tensor], None] | None]:
        """Sample as `Replay.sample` does, with a column `cloning`. Also return what takes the rows' priorities."""
        played = min(batch_size // 2, len(own) // ROWS_PER_DRAW)
        rows = self.replay.sample(batches, batch_size - played, seed=~seed, updates=updates)
        rows["cloning"] = torch.full_like(rows["reward"], cloning * batch_size / (batch_size - played))
        rows |= {"weight": torch.ones_like(rows["reward"])} if own.priorities else {}
        if not played:
            return rows, None
        new = own.sample(batches, played, seed=seed, updates=updates)
        new.setdefault("cloning", torch.zeros_like(new["reward"]))

        def set_priorities(priority: Tensor) -> None:
            own.update_priorities(new["index"], priority.view(batches, -1)[:, :played].flatten())

        return _dealt(new, rows, batches), set_priorities if own.priorities else None


def cloning_share(frames_played: int) -> float:
    """Return what is left of cloning's weight. It ends once the critics can judge by the run's own play."""
    return max(1 - frames_played / CLONING_FRAMES, 0) ** 2


def _dealt(first: Any, second: Any, batches: int) -> Any:
    """Interleave two samples, so that each batch has its share of both."""
    if isinstance(first, dict):
        return {name: _dealt(first[name], second[name], batches) for name in first}
    return torch.cat([each.unflatten(0, (batches, -1)) for each in (first, second)], 1).flatten(0, 1)
