"""Exploration noise, in units of half the action range."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from lit_tennis.core.errors import require, require_range


class Noise(ABC):
    """A process that starts each episode at zero."""

    @abstractmethod
    def __call__(self, previous: np.ndarray, white: np.ndarray) -> np.ndarray:
        """The next noise, from the last and from fresh standard normal values."""


@dataclass
class Gaussian(Noise):
    """Independent noise on every step.

    Args:
        scale: The standard deviation, or one for each action.
    """

    scale: float | list[float] = 0.2

    def __post_init__(self) -> None:
        for scale in np.ravel(self.scale):
            require_range("data.noise.scale", scale, 0)

    def __call__(self, previous: np.ndarray, white: np.ndarray) -> np.ndarray:
        if isinstance(self.scale, float):
            return self.scale * white
        scale = np.array(self.scale, np.float32)
        require(scale.size in (1, white.shape[-1]), "data.noise.scale must be one number, or one for each action")
        return scale * white


@dataclass
class OrnsteinUhlenbeck(Noise):
    """Noise that drifts, and is pulled back towards zero.

    Args:
        scale: The standard deviation of each step's kick.
        pull: The share of the noise that decays on each step, often called theta.
    """

    scale: float = 0.2
    pull: float = 0.15

    def __post_init__(self) -> None:
        require_range("data.noise.scale", self.scale, 0)
        require_range("data.noise.pull", self.pull, 0, 1)

    def __call__(self, previous: np.ndarray, white: np.ndarray) -> np.ndarray:
        return (1 - self.pull) * previous + self.scale * white
