"""A guide plays some of the early episodes, each from start to end, so that replay holds good play from the outset."""

from abc import ABC, abstractmethod
from pathlib import Path

from lit_tennis.core.errors import require, require_range
from lit_tennis.core.spaces import Spaces
from lit_tennis.policy.exporting import load_exported
from lit_tennis.policy.saving import Act


class Guidance(ABC):
    def __init__(self, until_episode: int, fade: bool = False, noise: float = 0.0) -> None:
        """Who guides, and for how long.

        Args:
            until_episode: The guide begins no episode once this many have finished.
            fade: Whether its chance of playing falls steadily from 1 to 0 until then, or stays at 1.
            noise: The factor on the exploration noise in its episodes.
        """
        require_range("data.guidance.until_episode", until_episode, 1)
        require_range("data.guidance.noise", noise, 0)
        self.until_episode, self.fade, self.noise = until_episode, fade, noise

    def probability(self, episodes: int) -> float:
        """The chance that the guide plays an episode that begins after `episodes` have finished."""
        remaining = max(1 - episodes / self.until_episode, 0.0)
        return remaining if self.fade else float(remaining > 0)

    @abstractmethod
    def guide(self, spaces: Spaces) -> Act:
        """A function from raw observations [..., O] to actions [..., K], in numpy."""


class PolicyGuidance(Guidance):
    def __init__(self, path: str, until_episode: int, fade: bool = False, noise: float = 0.0) -> None:
        """An exported policy.

        Args:
            path: The file that `export` wrote, in any format.
        """
        super().__init__(until_episode, fade, noise)
        self.path, self._file = path, Path(path).expanduser().absolute()  # a task may change the working folder

    def guide(self, spaces: Spaces) -> Act:
        policy = load_exported(self._file)
        require(policy.history == 1, f"data.guidance.path: {self.path} has a history, which a guide cannot have")
        return policy.playing(spaces, f"data.guidance.path: {self.path}")
