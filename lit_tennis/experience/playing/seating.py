"""Who plays each seat of a court, when two policies meet."""

import numpy as np

from lit_tennis.core.spaces import Spaces
from lit_tennis.envs.base import mean_return


class Seating:
    """Our policy begins on the first side of every other court, and changes sides after each episode."""

    def __init__(self, spaces: Spaces, courts: int) -> None:
        self.rows_of_side = spaces.sides()
        self.side = np.arange(courts) % 2

    @property
    def ours(self) -> np.ndarray:
        """[courts, rows]"""
        return self.rows_of_side[self.side]

    def change_sides(self, courts: np.ndarray) -> None:
        self.side = self.side ^ courts

    def actions(self, ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
        """Each policy has acted for the whole court."""
        return np.where(self.ours[..., None], ours, theirs)

    def returns(self, returns: np.ndarray) -> np.ndarray:
        """From each row's, to the mean of our side and of the other, [2, courts]."""
        return np.array([mean_return(returns, self.rows_of_side[side]) for side in (self.side, 1 - self.side)])
