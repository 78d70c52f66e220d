"""Whether a run uses hindsight replay. It does only while the rewards for other goals can be known."""

import sys
import warnings
from collections.abc import Sequence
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

    def problem_with(self, collected: Sequence[Rollout], parts: dict[str, Part]) -> str | None:
        """A wrapper may change what a step pays in a way that depends on its goal."""
        for played in collected if self.is_on and self.goals.meddlers else ():
            acted = played.status < Status.CUT_OFF.value
            reached, paid = played.next_observation[acted], played.reward[acted]
            formula = self.goals.reward(*(reached[:, parts[key].columns] for key in (ACHIEVED, DESIRED)))
            for row in np.flatnonzero(~np.isclose(paid, formula, rtol=1e-3, atol=1e-4)):
                return (
                    f"a step paid {paid[row]:g} where compute_reward gives {formula[row]:g}, and the wrapper "
                    f"{self.goals.meddlers[0]} may be why. Give that wrapper a compute_reward of its own"
                )
        return None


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
    try:
        if action_repeat > 1:
            raise Unfit("the goals achieved within a repeated action are not stored")
        goals.try_out()
    except Unfit as error:
        hindsight.give_up(str(error))
        return None
    if says:
        print("The task has goals, so hindsight replay is on. To turn it off: --data.hindsight false", file=sys.stderr)
    return hindsight
