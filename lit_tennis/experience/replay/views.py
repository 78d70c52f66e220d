"""Views make a sample's columns from the stored steps. Each adds to what those before it have made."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_tennis.core.describe import Described
from lit_tennis.core.jit import jit
from lit_tennis.core.spaces import PAST_ACTIONS
from lit_tennis.envs.base import Status
from lit_tennis.experience.replay.steps import Steps

Rows = dict[str, Any]
"""A sample is tensors by name. B is its rows, S the agents that each shows, and H the history, newest first.

    slot, last_slot [B]: where the row's first and last steps are stored. These two stay on the CPU.
    seat [B]: the index of the agent whose row it is
    reward, discount [B]: the target is reward + discount * Q(next_observation)
    observation, next_observation: each named part, [B, S, H, size], as it was stored. With a history, the part
        "/actions" holds the action that followed each observation, and zeros for the newest.
    action [B, S, K]: within [-1, 1]
    in_play, next_in_play [B, S]
    info/KEY [B]: for each of the task's `info_keys`, its value on the row's first step
    cloning [B]: with goals or demonstrations, how firmly the actor is held to the row's action
"""

NO_ACTION = -1
RESERVED = {"index", "mass", "weight", "white_noise", "extra"}  # for what is added after the views


class View(Described, ABC):
    @abstractmethod
    def __call__(self, rows: Rows, steps: Steps, generator: torch.Generator) -> Rows:
        """Return columns to add or replace. Random numbers come from `generator`, on the CPU, so that a run repeats."""


@dataclass
class NStep(View):
    """This sums n-step returns. One stops short at the end of its episode, or at the newest step of an open one."""

    n_step: Callable[[], int]
    gamma: float
    level: float = 0.0
    """This is taken from every reward. It changes no best policy while all episodes have one length."""

    def __call__(self, rows: Rows, steps: Steps, generator: torch.Generator) -> Rows:
        last, (reward, discount) = rows["slot"].numpy().copy(), np.empty((2, len(rows["slot"])), np.float32)
        walked, gamma = (steps.ahead, steps.status, steps.shaped_reward), float(np.float32(self.gamma))
        _walk_ahead(*walked, self.n_step(), gamma, self.level, _agents(rows), last, reward, discount)
        return {"reward": steps.tensor(reward), "discount": steps.tensor(discount), "last_slot": torch.from_numpy(last)}


@dataclass
class Observations(View):
    """This gathers what was seen before the row's first step and after its last, and what was done in the first."""

    history: int
    whole_court: bool
    """This says whether a row shows every agent, and not only its own."""

    def __call__(self, rows: Rows, steps: Steps, generator: torch.Generator) -> Rows:
        first, last = rows["slot"].numpy()[:, None], rows["last_slot"].numpy()[:, None]
        agents = np.tile(np.arange(steps.agents), (len(first), 1)) if self.whole_court else _agents(rows)[:, None]
        newest = last.repeat(agents.shape[1], 1)[..., None]
        after = np.stack([newest, np.full_like(newest, NO_ACTION)])
        if self.history > 1:
            after = np.concatenate([after, self._frames(steps, last, agents)[..., :-1]], -1)
            after[1, ..., 1] = last
        ended, sums, spans = steps.status[last, agents], *steps.action_bounds
        in_play = steps.status[first, agents] != Status.CUT_OFF.value
        next_in_play = (ended != Status.CUT_OFF.value) & (ended != Status.TERMINATED.value)
        return {
            "observation": self._parts(steps, self._frames(steps, first, agents), agents),
            "next_observation": self._parts(steps, after, agents),
            "action": (2 * steps.take(steps.action, first, agents) - sums) / spans,
            "in_play": steps.tensor(in_play),
            "next_in_play": steps.tensor(next_in_play),
        } | {
            f"info/{key}": steps.tensor(steps.info[first[:, 0], _agents(rows), n])
            for n, key in enumerate(steps.info_keys)
        }

    def _frames(self, steps: Steps, slots: np.ndarray, agents: np.ndarray) -> np.ndarray:
        """Return the slots of the observations that these steps were chosen on, and of each one's action."""
        frames = np.full((2, *agents.shape, self.history), NO_ACTION)
        frames[0, ..., 0] = steps.previous(slots)
        if self.history > 1:
            _walk_back(steps.back, steps.status, agents.ravel(), *frames.reshape(2, -1, self.history))
        return frames

    def _parts(self, steps: Steps, frames: np.ndarray, agents: np.ndarray) -> dict[str, Tensor]:
        parts = {}
        for name, part in steps.parts.items():
            shown, places = (part.rows, np.arange(len(part.rows))) if self.whole_court else (slice(None), agents)
            parts[name] = steps.take(steps.observation[name], frames[0][:, shown], places[..., None])
        if steps.spaces.past_actions:
            parts[PAST_ACTIONS] = steps.take(steps.action, frames[1].clip(0), agents[..., None])
            parts[PAST_ACTIONS] *= steps.tensor(frames[1] != NO_ACTION)[..., None]
        return parts


def _agents(rows: Rows) -> np.ndarray:
    return rows["seat"].cpu().numpy()


@jit
def _walk_ahead(
    ahead: np.ndarray,
    status: np.ndarray,
    reward: np.ndarray,
    n_step: int,
    gamma: float,
    level: float,
    agents: np.ndarray,
    slots: np.ndarray,
    returns: np.ndarray,
    discounts: np.ndarray,
) -> None:
    """Fill in the returns and the discounts, and move each of the slots on to that of its row's last step."""
    for row in range(len(slots)):
        slot, agent, total, discount, taken = slots[row], agents[row], 0.0, 1.0, 0
        while status[slot, agent] != Status.CUT_OFF.value:  # a step with no known end is left out
            if status[slot, agent] != Status.WAITING.value:
                total += discount * (reward[slot, agent] - level)
                discount *= 0.0 if status[slot, agent] == Status.TERMINATED.value else gamma
                slots[row], taken = slot, taken + 1
                if taken == n_step or status[slot, agent] != Status.GOES_ON.value:
                    break
            if not ahead[slot]:
                break
            slot += ahead[slot]
            slot -= len(ahead) * (slot >= len(ahead))
        returns[row], discounts[row] = total, discount


@jit
def _walk_back(back: np.ndarray, status: np.ndarray, agents: np.ndarray, frames: np.ndarray, acted: np.ndarray) -> None:
    """Fill in each row of frames from its first. An episode's first observation stands in for any before it."""
    for row in range(len(frames)):
        for age in range(1, frames.shape[1]):
            slot = frames[row, age] = frames[row, age - 1]
            while status[slot, agents[row]] == Status.WAITING.value and back[slot]:
                slot = (slot - back[slot]) % len(back)
            if status[slot, agents[row]] == Status.GOES_ON.value and back[slot]:
                frames[row, age], acted[row, age] = (slot - back[slot]) % len(back), slot
