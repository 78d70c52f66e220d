"""The reward that is learnt from: T(s') + F(s, a, s'). Scores never see it.

Arrays have any leading axes, with observations and actions raw, as the environment has them.
"""

import copy
from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from lit_tennis.envs.tennis import SPACES
from lit_tennis.errors import require, require_positive, require_range
from lit_tennis.spaces import Spaces
from lit_tennis.tennis.observation import BALL_X, NEWEST, RACKET_X, RACKET_Y
from lit_tennis.tennis.rules import RACKET_START_Y
from lit_tennis.tennis.state import OBSERVATION_SIZE


class Reward(ABC):
    """T, the task's reward on reaching a state."""

    @abstractmethod
    def __call__(self, *, reward: np.ndarray, next_observation: np.ndarray) -> np.ndarray: ...


@dataclass
class ScaledReward(Reward):
    """The environment's own reward, scaled.

    Args:
        scale: The factor on every reward. Q values, and D4PG's support, are in these units.
        fault_factor: A further factor on negative rewards.
    """

    scale: float = 1.0
    fault_factor: float = 1.0

    def __post_init__(self) -> None:
        require_positive("data.reward.scale", self.scale)
        require_range("data.reward.fault_factor", self.fault_factor, 0)

    def __call__(self, *, reward: np.ndarray, next_observation: np.ndarray) -> np.ndarray:
        return self.scale * np.where(reward < 0, self.fault_factor * reward, reward)


@dataclass
class GroundedReward(ScaledReward):
    """The scaled reward, less a cost for each step that a Tennis racket ends in the air. Other tasks pay nothing.

    Args:
        air_cost: In the game's units, where a ball over the net pays 0.1.
    """

    air_cost: float = 0.001

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range("data.reward.air_cost", self.air_cost, 0)

    def __call__(self, *, reward: np.ndarray, next_observation: np.ndarray) -> np.ndarray:
        scaled = super().__call__(reward=reward, next_observation=next_observation)
        if not self.air_cost:
            return scaled
        in_the_air = next_observation[..., NEWEST + RACKET_Y] > RACKET_START_Y  # too high to jump from
        return np.where(in_the_air, scaled - self.scale * self.air_cost, scaled)


def for_task(reward: Reward, spaces: Spaces) -> Reward:
    """Only Tennis has rackets to charge for."""
    if isinstance(reward, GroundedReward) and spaces != SPACES:
        reward = copy.copy(reward)
        reward.air_cost = 0
    return reward


class Shaping(ABC):
    """F, a term added to the reward."""

    @abstractmethod
    def __call__(
        self, *, observation: np.ndarray, action: np.ndarray, next_observation: np.ndarray, discount: np.ndarray
    ) -> np.ndarray:
        """`discount` is gamma, or 0 where the next state is terminal."""


class Potential(Shaping):
    """F = gamma Phi(s') - Phi(s), with Phi = 0 at a terminal state, which leaves the best policy unchanged."""

    @abstractmethod
    def potential(self, observation: np.ndarray) -> np.ndarray: ...

    def __call__(
        self, *, observation: np.ndarray, action: np.ndarray, next_observation: np.ndarray, discount: np.ndarray
    ) -> np.ndarray:
        return discount * self.potential(next_observation) - self.potential(observation)


@dataclass
class BallTracking(Potential):
    """A potential for Tennis: be under the ball while it is on your side.

    Args:
        weight: The potential of a racket right under the ball, in the units of the scaled reward.
        reach: The distance along the court at which the potential has fallen to 0.
    """

    weight: float = 0.5
    reach: float = 4.0

    def __post_init__(self) -> None:
        require_range("data.shaping.weight", self.weight, 0)
        require_positive("data.shaping.reach", self.reach)

    def potential(self, observation: np.ndarray) -> np.ndarray:
        require(observation.shape[-1] == OBSERVATION_SIZE, "data.shaping: BallTracking is for Tennis alone")
        racket_x, ball_x = observation[..., NEWEST + RACKET_X], observation[..., NEWEST + BALL_X]
        return self.weight * (ball_x < 0) * np.maximum(1 - np.abs(ball_x - racket_x) / self.reach, 0)
