"""What a step would have paid under another goal, and the one decision on whether that can be known."""

import sys
import warnings
from collections.abc import Sequence
from contextlib import closing
from typing import Any, NamedTuple, cast

import numpy as np

from lit_tennis.core.errors import require
from lit_tennis.core.layouts import ACHIEVED, DESIRED
from lit_tennis.core.ranks import Ranks
from lit_tennis.envs.base import Status, Task
from lit_tennis.envs.goals import Goals, Unfit
from lit_tennis.experience.replay.steps import Steps

CHECKED_STEPS, TRIAL_STEPS = 10_000, 500
SHUFFLES, BEYOND_CHANCE = 32, 4.5  # the second is in standard deviations


class GoalSteps(NamedTuple):
    """These are real steps, with the goals that were achieved before and after each."""

    before: np.ndarray
    reached: np.ndarray
    goal: np.ndarray
    paid: np.ndarray
    terminated: np.ndarray

    @classmethod
    def read(cls, steps: Steps, slots: np.ndarray) -> "GoalSteps":
        goals = (
            goals_in(steps, *each) for each in ((ACHIEVED, steps.previous(slots)), (ACHIEVED, slots), (DESIRED, slots))
        )
        return cls._make([*goals, steps.reward[slots, 0], steps.status[slots, 0] == Status.TERMINATED.value])


class Hindsight:
    """It is undecided until the warm-up ends. The task's formulas are then held against all the real steps."""

    def __init__(self, task: Task, is_required: bool) -> None:
        """No other copy of the task may be open."""
        self.is_required, self.is_on, self.is_decided = is_required, False, False
        self.best_checked = -np.inf
        """This is the highest reward, by the formula, among the steps that were checked."""
        # Without `compute_terminated`, only play shows that success ends an episode: none goes on beyond some reward.
        self._best_going_on, self._better_endings = -np.inf, np.zeros(0)
        try:
            if task.action_repeat > 1:
                raise Unfit("the goals achieved within a repeated action are not stored")
            with closing(task.make([0])) as env:
                env.begin()
                self.goals = cast(Goals, env.goals())
                self.goals.set_apart()
        except Unfit as error:
            self._settle(str(error))

    def decide(self, stored: Sequence[Steps], ranks: Ranks) -> None:
        try:
            self._check(_newest(stored))
            reason = None
        except Unfit as error:
            reason = str(error)
        self._settle(None if ranks.all(not reason) else reason or "another rank has found that it does not fit")
        if self.is_on and not ranks.own:
            print(
                "The task has goals, so hindsight replay is on. To turn it off: --data.hindsight false", file=sys.stderr
            )

    def note_endings(self, real: GoalSteps) -> None:
        reward = self.goals.reward(real.reached, real.goal)
        self._best_going_on = reward[~real.terminated].max(initial=self._best_going_on)
        endings = np.append(self._better_endings, reward[real.terminated])
        self._better_endings = np.unique(endings[endings > self._best_going_on])

    def outcome(self, real: GoalSteps, goal: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each step's reward under another goal, whether it would end the episode, and whether both are known.

        Whatever a step paid beyond the formula, and any ending that was not the goal's, stays as it was.
        """
        old, new = self.goals.reward(real.reached, real.goal), self.goals.reward(real.reached, goal)
        extra, crashed = _beyond(real.paid, old), real.terminated.copy()
        crashed[crashed] = ~self._ends(real.reached[crashed], real.goal[crashed], old[crashed])
        ends = crashed | self._ends(real.reached, goal, new)
        may_be_a_bonus = (extra != 0) & (old > self.best_checked)
        may_end = ~ends & (new > self._best_going_on) & (len(self._better_endings) > 0 and not self.goals.terminated)
        return new + extra, ends, ~(may_be_a_bonus | may_end)

    def state_dict(self) -> dict[str, Any] | None:
        return {"is_on": self.is_on, "best_checked": float(self.best_checked)} if self.is_decided else None

    def load_state_dict(self, state: dict[str, Any] | None, stored: Sequence[Steps]) -> None:
        if state and (state["is_on"] or not self.is_required):
            self.is_decided, self.is_on, self.best_checked = True, state["is_on"], state["best_checked"]
            if self.is_on:
                self._try_out(_newest(stored))

    def _try_out(self, real: GoalSteps) -> None:
        """The formulas meet real goals, and those that hindsight will give them."""
        rng = np.random.default_rng(0)
        rows = rng.integers(len(real.paid), size=TRIAL_STEPS)
        later = real.reached[np.minimum(rows + rng.integers(10, size=TRIAL_STEPS), len(real.paid) - 1)]
        self.goals.try_out(np.tile(real.reached[rows], (2, 1)), np.concatenate([real.goal[rows], later]))

    def _ends(self, reached: np.ndarray, goal: np.ndarray, reward: np.ndarray) -> np.ndarray:
        ends = reward >= self._better_endings.min(initial=np.inf)
        return ends | (self.goals.terminated(reached, goal) != 0) if self.goals.terminated else ends

    def _check(self, real: GoalSteps) -> None:
        self._try_out(real)
        self.note_endings(real)
        reward = self.goals.reward(real.reached, real.goal)
        extra, ends = _beyond(real.paid, reward), self._ends(real.reached, real.goal, reward)
        self.best_checked = reward.max()
        may_be_scaled = extra.all() and not np.ptp(extra) and not np.ptp(reward)
        if may_be_scaled or self._depends_on_the_goal(extra, real):
            row = np.abs(extra).argmax()
            raise Unfit(
                f"a step paid {real.paid[row]:g} where compute_reward gives {reward[row]:g}, and the difference may "
                "depend on the goal. Put every term that does in compute_reward"
            )
        if (ends & ~real.terminated).any() or self._depends_on_the_goal(real.terminated & ~ends, real):
            raise Unfit("its episodes end by a rule about the goal that no compute_terminated gives")

    def _depends_on_the_goal(self, values: np.ndarray, real: GoalSteps) -> bool:
        """This is a permutation test: do the values follow each step's own goal more than they follow other steps'?"""
        if not (centred := values - values.mean()).any():
            return False

        near = np.quantile(np.linalg.norm(real.reached - real.goal, axis=1), 0.05)

        def covariances(shift: int) -> np.ndarray:
            goal = np.roll(real.goal, shift, 0)
            before, after = (np.linalg.norm(each - goal, axis=1) for each in (real.before, real.reached))
            is_one_goal = not np.ptp(goal, axis=0).any()  # so that only other steps' values can show chance
            features = np.stack([self.goals.reward(real.reached, goal), after, after <= near, after - before])
            return features @ np.roll(centred, shift * is_one_goal)

        shifts = np.linspace(0.1, 0.9, SHUFFLES) * len(values)  # far enough to reach other episodes
        by_chance = np.array([covariances(int(shift)) for shift in shifts])
        return bool((np.abs(covariances(0) - by_chance.mean(0)) > BEYOND_CHANCE * by_chance.std(0) + 1e-6).any())

    def _settle(self, reason_against: str | None) -> None:
        self.is_decided, self.is_on = True, not reason_against
        if reason_against:
            require(not self.is_required, f"data.hindsight cannot work, since {reason_against}.")
            message = f"Hindsight replay is off, since {reason_against}. To hide this, set data.hindsight to false."
            warnings.warn(message, stacklevel=1)


def goals_in(steps: Steps, key: str, slots: np.ndarray) -> np.ndarray:
    return steps.take(steps.observation[key], slots, np.zeros_like(slots)).float().cpu().numpy()


def _newest(stored: Sequence[Steps]) -> GoalSteps:
    newest = [(steps, steps.newest(CHECKED_STEPS)) for steps in stored]
    parts = [GoalSteps.read(steps, slots[steps.can_draw(slots)]) for steps, slots in newest]
    return GoalSteps._make(map(np.concatenate, zip(*parts, strict=True)))


def _beyond(paid: np.ndarray, formula: np.ndarray) -> np.ndarray:
    return np.where(np.isclose(paid, formula, rtol=1e-4, atol=1e-4), 0, paid - formula)
