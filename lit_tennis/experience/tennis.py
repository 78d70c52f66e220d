"""The reward, shaping and guide that know Tennis."""

import copy
from dataclasses import dataclass

import numpy as np

from lit_tennis.core.errors import ADVICE, require, require_positive, require_range
from lit_tennis.core.spaces import Spaces
from lit_tennis.envs.tennis import GAME
from lit_tennis.experience.playing.explorer import Guidance
from lit_tennis.experience.replay.shaping import Potential, Reward, ScaledReward, Shaping
from lit_tennis.policy.saving import Act
from lit_tennis.tennis.observation import BALL_X, NEWEST, RACKET_X, RACKET_Y
from lit_tennis.tennis.rules import RACKET_START_Y
from lit_tennis.tennis.scripted import scripted_player
from lit_tennis.tennis.state import FRAME_SIZE


@dataclass
class GroundedReward(ScaledReward):
    """This is the scaled reward, less two costs for a Tennis racket's bad habits. Other tasks pay neither.

    Args:
        air_cost: For each step that ends in the air. It is in the game's units, where a ball over the net pays 0.1.
        miss_cost: At a fault, for each unit of the court's length between the racket and a ball on its side.
    """

    air_cost: float = 0.001
    miss_cost: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range("data.reward.air_cost", self.air_cost, 0)
        require_range("data.reward.miss_cost", self.miss_cost, 0)

    def __call__(self, *, reward: np.ndarray, next_observation: np.ndarray) -> np.ndarray:
        scaled = super().__call__(reward=reward, next_observation=next_observation)
        if self.air_cost:
            in_the_air = next_observation[..., NEWEST + RACKET_Y] > RACKET_START_Y  # too high to jump from
            scaled = np.where(in_the_air, scaled - self.scale * self.air_cost, scaled)
        if self.miss_cost:
            before = next_observation[..., NEWEST - FRAME_SIZE :]  # in the newest frame, the ball is served again
            missed = (reward < 0) & (before[..., BALL_X] < 0)
            scaled = scaled - self.scale * self.miss_cost * missed * np.abs(before[..., BALL_X] - before[..., RACKET_X])
        return scaled

    def for_task(self, spaces: Spaces) -> Reward:
        if spaces.game == GAME:
            return self
        reward = copy.copy(self)
        reward.air_cost = reward.miss_cost = 0.0
        return reward


@dataclass
class BallTracking(Potential):
    """This is a potential for Tennis: be under the ball while it is on your side.

    Args:
        weight: The potential of a racket right under the ball, in the units of the scaled reward.
        reach: The distance along the court at which the potential has fallen to 0.
    """

    weight: float = 0.5
    reach: float = 4.0

    def __post_init__(self) -> None:
        require_range("data.shaping.weight", self.weight, 0)
        require_positive("data.shaping.reach", self.reach)

    def for_task(self, spaces: Spaces) -> Shaping:
        require(spaces.game == GAME, f"data.shaping: BallTracking is for Tennis alone, so set it to null. {ADVICE}")
        return self

    def potential(self, observation: np.ndarray) -> np.ndarray:
        racket_x, ball_x = observation[..., NEWEST + RACKET_X], observation[..., NEWEST + BALL_X]
        return self.weight * (ball_x < 0) * np.maximum(1 - np.abs(ball_x - racket_x) / self.reach, 0)


class ScriptedGuidance(Guidance):
    """This is the scripted Tennis player."""

    def guide(self, spaces: Spaces) -> Act:
        require(
            spaces.game == GAME, f"data.guidance: the scripted player plays Tennis alone, so set it to null. {ADVICE}"
        )
        return scripted_player
