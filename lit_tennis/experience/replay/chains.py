"""From a round of play to slots, each linked to its court's previous one."""

from typing import Any

import numpy as np
import torch

from lit_tennis.core.jit import jit
from lit_tennis.envs.base import Rollout, Status
from lit_tennis.experience.replay.steps import Steps


class Chains:
    """This says where each court's chain of slots ends, so that an episode goes on across rounds."""

    def __init__(self, steps: Steps, courts: int, capacity: int) -> None:
        """`courts` counts those of all workers."""
        self.steps, self.capacity = steps, capacity
        self.last = np.full(courts, -1)  # its slot's number in the order of writing
        self.reached = np.zeros((courts, steps.agents, steps.spaces.observation_size), np.float32)

    def extend(self, played: Rollout, shaped_reward: np.ndarray) -> dict[str, Any] | None:
        """Return the next slots to write, court by court. A step on which no agent acted takes none."""
        own = slice(played.first_court, played.first_court + len(played.status))
        courts, times, begins, back = plan = np.empty((4, 2 * played.status[..., 0].size), int)
        seen, reached, status = map(np.ascontiguousarray, (played.observation, played.next_observation, played.status))
        oldest_safe = self.steps.written + plan.shape[1] - self.capacity // 2
        if not (
            count := _plan(
                seen, reached, status, self.last[own], self.reached[own], self.steps.written, oldest_safe, plan
            )
        ):
            return None
        at, begins = (courts[:count], times[:count]), begins[:count, None] > 0
        columns = {
            "action": np.where(begins[..., None], 0, played.action[at]),
            "reward": np.where(begins, 0, played.reward[at]),
            "shaped_reward": shaped_reward[at],
            "status": np.where(begins, Status.WAITING.value, status[at]),
            "back": back[:count],
        }
        columns |= {} if played.info is None else {"info": played.info[at]}
        observation = self.steps.split(np.where(begins[..., None], seen[at], reached[at]))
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


@jit
def _plan(
    seen: np.ndarray,
    reached: np.ndarray,
    status: np.ndarray,
    last: np.ndarray,
    last_reached: np.ndarray,
    written: int,
    oldest_safe: int,
    plan: np.ndarray,
) -> int:
    """Plan each new slot: its court, its time, whether it holds the observation before that step, and how far back."""
    count = 0
    for court, time in np.ndindex(status.shape[:2]):
        acts, begins = False, last[court] < 0 or last[court] < min(oldest_safe, written)  # it may soon be replaced
        for agent in range(status.shape[2]):
            acts |= status[court, time, agent] != Status.WAITING.value
        if not acts:
            continue
        for agent, column in np.ndindex(seen.shape[2:]):
            begins |= seen[court, time, agent, column] != last_reached[court, agent, column]
            last_reached[court, agent, column] = reached[court, time, agent, column]
        for is_beginning in range(int(begins), -1, -1):
            plan[0, count], plan[1, count], plan[2, count] = court, time, is_beginning
            plan[3, count] = 0 if last[court] < 0 else written + count - last[court]
            last[court], count = written + count, count + 1
    return count
