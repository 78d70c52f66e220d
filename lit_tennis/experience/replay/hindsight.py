"""Whether a run uses hindsight replay. It does only while the rewards for other goals can be known."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

import numpy as np

from lit_tennis.core.errors import require
from lit_tennis.core.layouts import ACHIEVED, DESIRED
from lit_tennis.core.parts import Part
from lit_tennis.envs.base import Status
from lit_tennis.envs.goals import Goals, Unfit
from lit_tennis.experience.playing.rollouts import Rollout


class Hindsight:
    def __init__(self, goals: Goals, is_required: bool) -> None:
        self.goals, self.is_required, self.is_on = goals, is_required, True

    def give_up(self, reason: str) -> None:
        require(not self.is_required, f"data.hindsight cannot work, since {reason}.")
        warnings.warn(
            f"Hindsight replay is off, since {reason}. To hide this, set data.hindsight to false.", stacklevel=1
        )
        self.is_on = False

    @contextmanager
    def trying(self) -> Iterator[None]:
        """Around calls of the task's formulas, which may show only now that they do not fit."""
        try:
            yield
        except Unfit as error:
            self.give_up(str(error))

    def check(self, played: Rollout, parts: dict[str, Part]) -> None:
        """A wrapper may change what a step pays in a way that depends on its goal."""
        if not (self.is_on and self.goals.meddlers):
            return
        acted = played.status < Status.CUT_OFF.value
        reached, paid = played.next_observation[acted], played.reward[acted]
        with self.trying():
            formula = self.goals.reward(*(reached[:, parts[key].columns] for key in (ACHIEVED, DESIRED)))
            for row in np.flatnonzero(~np.isclose(paid, formula, rtol=1e-3, atol=1e-4)):
                raise Unfit(
                    f"a step paid {paid[row]:g} where compute_reward gives {formula[row]:g}, and the wrapper "
                    f"{self.goals.meddlers[0]} may be why. Give that wrapper a compute_reward of its own"
                )


def hindsight_for(
    goals: Goals | None, wish: bool | Literal["auto"], action_repeat: int, says: bool
) -> Hindsight | None:
    """`wish` is the setting."""
    require(
        goals or wish is not True,
        f"data.hindsight needs a Gymnasium task with compute_reward, whose observations have {ACHIEVED} and {DESIRED}",
    )
    if not (goals and wish):
        return None
    hindsight = Hindsight(goals, is_required=wish is True)
    with hindsight.trying():
        if action_repeat > 1:
            raise Unfit("the goals achieved within a repeated action are not stored")
        goals.try_out()
    if not hindsight.is_on:
        return None
    if says:
        print("The task has goals, so hindsight replay is on. To turn it off: --data.hindsight false", file=sys.stderr)
    return hindsight
