"""What a collector gives for a round."""

from typing import NamedTuple

import numpy as np


class Rollout(NamedTuple):
    """One worker's play, as arrays of [courts, time, ...]. `Played` says what the last five hold."""

    worker: np.ndarray
    observation: np.ndarray
    action: np.ndarray
    guided: np.ndarray
    ours: np.ndarray
    """The seats that the learner played, and not an opponent."""
    next_observation: np.ndarray
    """Before any restart."""
    reward: np.ndarray
    status: np.ndarray
    score: np.ndarray
    done: np.ndarray
    ending: np.ndarray

    @property
    def first_court(self) -> int:
        """Among those of all workers."""
        return int(self.worker[0, 0]) * len(self.worker)
