"""Hindsight replay (Andrychowicz et al. 2017): a step is also learnt as if its goal had been one that it led to.

A step is idle if its episode's last achieved goal was met before it, so that any new goal for it is met by doing
nothing. In a task about moving an object, nearly all early steps are idle, and would teach the actor to keep away.
"""

import statistics
from collections import deque

import numpy as np
import torch

from lit_tennis.core.jit import jit
from lit_tennis.core.layouts import ACHIEVED, DESIRED
from lit_tennis.envs.base import Status
from lit_tennis.experience.replay.hindsight import GoalSteps, Hindsight, goals_in
from lit_tennis.experience.replay.shaping import ShapedReward
from lit_tennis.experience.replay.steps import Steps
from lit_tennis.experience.replay.views import Rows, View

SHARE, IDLE_SHARE = 0.6, 0.15  # of the rows get a new goal
IDLE_KEEP_CHANCE = 0.05  # how much less often an idle step is drawn
IMITATION = 2.0  # the weight of cloning, while every episode is idle
NEGLIGIBLE = 0.1  # of what an episode lost by missing its real goal
FURTHEST = 500  # steps ahead, for a new goal
EPISODES = 100  # over which idleness is measured


class NewGoals(View):
    """A row with a new goal spans one step, since the actions after it pursued another."""

    def __init__(self, hindsight: Hindsight, slots: int, observations: View, shaped_reward: ShapedReward) -> None:
        self.hindsight = hindsight
        self.observations, self.shaped_reward = observations, shaped_reward
        self.keep_chance = np.zeros(slots, np.float32)
        """For each slot, this is the chance that a draw of it is kept."""
        self._were_idle: deque[bool] = deque([True], EPISODES)

    @property
    def idleness(self) -> float:
        """Return the share of the latest episodes that were idle from their first step."""
        return statistics.fmean(self._were_idle) * self.hindsight.is_on

    def __call__(self, rows: Rows, steps: Steps, generator: torch.Generator) -> Rows:
        # Until the critics know what moves the achieved goal, the actor learns it from the steps that did, which are
        # drawn most. So more episodes move it, and the imitation fades.
        rows["cloning"] = torch.full_like(rows["reward"], IMITATION * self.idleness**2)
        chance, how_far = torch.rand(2, len(rows["slot"]), generator=generator).numpy()
        share = np.where(self.keep_chance[rows["slot"].numpy()] < 1, IDLE_SHARE, SHARE) * self.hindsight.is_on
        if not len(chosen := np.flatnonzero(chance < share)):
            return rows
        slots = rows["slot"].numpy()[chosen]
        goal = goals_in(steps, ACHIEVED, _later(steps.ahead, steps.status, slots, how_far[chosen]))
        *outcome, is_known = self.hindsight.outcome(GoalSteps.read(steps, slots), goal)
        chosen, slots, goal, reward, ends = (each[is_known] for each in (chosen, slots, goal, *outcome))
        if not len(chosen):
            return rows
        at, reward, goes_on = steps.tensor(chosen), self._shaped(steps, slots, goal, reward, ends), ~ends
        if (rows["last_slot"].numpy()[chosen] != slots).any():
            rows["last_slot"].numpy()[chosen] = slots
            rows |= self.observations(rows, steps, generator)
        for key in ("observation", "next_observation"):
            rows[key][DESIRED] = rows[key][DESIRED].float()
            rows[key][DESIRED][at] = steps.tensor(goal)[:, None, None]
        rows["reward"][at], rows["next_in_play"][at] = steps.tensor(reward), steps.tensor(goes_on[:, None])
        rows["discount"][at] = steps.tensor(np.float32(self.shaped_reward.gamma) * goes_on)
        return rows

    def _shaped(
        self, steps: Steps, slots: np.ndarray, goal: np.ndarray, reward: np.ndarray, ends: np.ndarray
    ) -> np.ndarray:
        before, after = steps.read(steps.previous(slots)), steps.read(slots)
        seen, seen_next = steps.joined(before["observation"]), steps.joined(after["observation"])
        seen[:, 0, steps.parts[DESIRED].columns] = seen_next[:, 0, steps.parts[DESIRED].columns] = goal
        shaped = self.shaped_reward(
            observation=seen,
            action=after["action"].numpy(),
            reward=reward[:, None].astype(np.float32),
            next_observation=seen_next,
            status=np.where(ends, Status.TERMINATED.value, Status.GOES_ON.value)[:, None],
        )
        return shaped[:, 0]

    def add(self, steps: Steps, slots: np.ndarray) -> None:
        """Take slots that have just been written, and find the idle steps of the episodes that they end."""
        if not self.hindsight.is_on:
            return
        self.keep_chance[slots], slots = 1, slots[steps.can_draw(slots)]
        self.hindsight.note_endings(GoalSteps.read(steps, slots))
        for end in slots[steps.status[slots, 0] != Status.GOES_ON.value]:
            self._mark_idle(steps, _episode(steps.back, steps.status, end))

    def _mark_idle(self, steps: Steps, episode: np.ndarray) -> None:
        reached, reward = goals_in(steps, ACHIEVED, episode), self.hindsight.goals.reward
        paid = reward(reached, reached[:1].repeat(len(reached), 0))
        lost = paid[0] - reward(reached, goals_in(steps, DESIRED, episode)).min()
        is_idle = paid[0] - paid[1:] <= NEGLIGIBLE * lost  # a dense reward notices any tremor
        self.keep_chance[episode[:-1]] = np.where(is_idle, IDLE_KEEP_CHANCE, 1)
        self._were_idle.append(bool(is_idle.all()))


@jit
def _later(ahead: np.ndarray, status: np.ndarray, slots: np.ndarray, how_far: np.ndarray) -> np.ndarray:
    """Return for each step itself or a later one of its episode, which lies so far along, from 0 to 1."""
    found, path = np.empty_like(slots), np.empty(FURTHEST, np.int64)
    for row in range(len(slots)):
        slot, length = slots[row], 0
        while length < FURTHEST and status[slot, 0] < Status.CUT_OFF.value:
            path[length], length = slot, length + 1
            if status[slot, 0] != Status.GOES_ON.value or not ahead[slot]:
                break
            slot += ahead[slot]
            slot -= len(ahead) * (slot >= len(ahead))
        found[row] = path[int(how_far[row] * length)]
    return found


@jit
def _episode(back: np.ndarray, status: np.ndarray, end: int) -> np.ndarray:
    """Its slots from the last to the first, which holds only an observation."""
    slots = [end]
    while back[slots[-1]] and (len(slots) == 1 or status[slots[-1], 0] == Status.GOES_ON.value):
        slots.append((slots[-1] - back[slots[-1]]) % len(back))
    return np.array(slots)
