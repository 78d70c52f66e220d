"""From a round of play to slots, each linked to its court's previous one."""

from typing import Any

import numpy as np
import torch

from lit_tennis.envs.base import Status
from lit_tennis.experience.playing.rollouts import Rollout
from lit_tennis.experience.replay.steps import Steps


class Chains:
    """Where each court's chain of slots ends, so that an episode goes on across rounds."""

    def __init__(self, steps: Steps, courts: int, capacity: int) -> None:
        """`courts` counts those of all workers."""
        self.steps, self.capacity = steps, capacity
        self.last = np.full(courts, -1)  # its slot's number in the order of writing
        self.reached = np.zeros((courts, steps.seats, steps.spaces.observation_size), np.float32)

    def extend(self, played: Rollout, shaped_reward: np.ndarray) -> dict[str, Any] | None:
        """The next slots to write, court by court. A step on which no agent acted takes none."""
        kept = (played.status != Status.WAITING.value).any(-1)
        if not kept.any():
            return None
        court = kept.nonzero()[0] + played.first_court
        seen, reached = played.observation[kept], played.next_observation[kept]
        is_first = np.diff(court, prepend=-1) > 0
        is_last, last = np.roll(is_first, -1), self.last[court[is_first]]

        # A step's observation is the one that its court last reached, unless an episode has begun since.
        before = np.roll(reached, 1, 0)
        before[is_first] = self.reached[court[is_first]]
        begins = (seen != before).any((1, 2))
        may_be_lost = self.steps.written + 2 * len(court) - last > self.capacity / 2
        begins[is_first] |= (last < 0) | may_be_lost
        places = np.cumsum(1 + begins) - 1

        def with_beginnings(values: np.ndarray, at_beginnings: Any = 0) -> np.ndarray:
            column = np.empty((places[-1] + 1, *values.shape[1:]), values.dtype)
            column[places], column[places[begins] - 1] = values, at_beginnings
            return column

        back, firsts = np.ones(places[-1] + 1, np.int64), (places - begins)[is_first]
        back[firsts] = np.where(last < 0, 0, self.steps.written + firsts - last)
        self.last[court[is_last]] = self.steps.written + places[is_last]
        self.reached[court[is_last]] = reached[is_last]
        columns = {
            "action": with_beginnings(played.action[kept]),
            "reward": with_beginnings(played.reward[kept]),
            "shaped_reward": with_beginnings(shaped_reward[kept]),
            "status": with_beginnings(played.status[kept], Status.WAITING.value),
            "back": back,
        }
        observation = self.steps.split(with_beginnings(reached, seen[begins]))
        return {name: torch.from_numpy(column) for name, column in columns.items()} | {"observation": observation}

    def end(self) -> None:
        """The open episodes end here, as if at a time limit."""
        self.last[:] = -1

    def state_dict(self) -> dict[str, Any]:
        age = self.steps.written - self.last
        age[(self.last < 0) | (age > len(self.steps))] = 0
        return {"age": torch.from_numpy(age), "reached": torch.tensor(self.reached)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        age = state["age"].numpy()
        self.last[:], self.reached[:] = np.where(age > 0, self.steps.written - age, -1), state["reached"].numpy()
