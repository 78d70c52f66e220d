"""The reward that is learnt from: T(s') + F(s, a, s'). Scores never see it.

Arrays have any leading axes, with observations and actions raw, as the environment has them.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from lit_tennis.core.errors import require, require_positive, require_range
from lit_tennis.core.spaces import Spaces
from lit_tennis.envs.base import Status


class Reward(ABC):
    """This is T, the task's reward on reaching a state."""

    @abstractmethod
    def __call__(self, *, reward: np.ndarray, next_observation: np.ndarray) -> np.ndarray: ...

    def for_task(self, spaces: Spaces) -> "Reward":
        """Return what applies to this task. One that knows a single game adapts, or refuses, here."""
        return self


@dataclass
class ScaledReward(Reward):
    """This is the environment's own reward, scaled.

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


class Shaping(ABC):
    """This is F, a term added to the reward."""

    @abstractmethod
    def __call__(
        self, *, observation: np.ndarray, action: np.ndarray, next_observation: np.ndarray, discount: np.ndarray
    ) -> np.ndarray:
        """`discount` is gamma, or 0 where the next state is terminal."""

    def for_task(self, spaces: Spaces) -> "Shaping":
        """Return what applies to this task. One that knows a single game adapts, or refuses, here."""
        return self


class Potential(Shaping):
    """This is F = gamma Phi(s') - Phi(s), with Phi = 0 at a terminal state, which leaves the best policy unchanged."""

    @abstractmethod
    def potential(self, observation: np.ndarray) -> np.ndarray: ...

    def __call__(
        self, *, observation: np.ndarray, action: np.ndarray, next_observation: np.ndarray, discount: np.ndarray
    ) -> np.ndarray:
        return discount * self.potential(next_observation) - self.potential(observation)


class ShapedReward:
    """This computes T + F, for one task and discount."""

    def __init__(self, spaces: Spaces, reward: Reward, shaping: Shaping | None, gamma: float) -> None:
        self.reward, self.shaping, self.gamma = reward.for_task(spaces), shaping and shaping.for_task(spaces), gamma

    def __call__(
        self,
        *,
        observation: np.ndarray,
        action: np.ndarray,
        reward: np.ndarray,
        next_observation: np.ndarray,
        status: np.ndarray,
    ) -> np.ndarray:
        reward = self.reward(reward=reward.copy(), next_observation=next_observation)
        if self.shaping:
            discount = np.where(status == Status.TERMINATED.value, 0.0, self.gamma)
            reward = reward + self.shaping(
                observation=observation, action=action, next_observation=next_observation, discount=discount
            )
        reward = np.asarray(reward, np.float32)
        require(
            reward.shape == status.shape and np.isfinite(reward).all(),
            "data.reward and data.shaping must give one finite number for each step, and did not",
        )
        return reward
