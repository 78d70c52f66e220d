"""Rows that hold a whole court, for critics that see more than one agent, and for agents with policies of their own.

A joint row still belongs to one seat, and has that seat's reward and discount. So n-step returns, priorities and the
losses treat it as they treat any row.

    observation: each seat's observation, the state, whether each seat is in play, and the number of the row's own seat
    action: each seat's action
"""

import itertools

import numpy as np

from lit_tennis.core.spaces import Spaces
from lit_tennis.envs.base import Status
from lit_tennis.experience.nstep import Steps


class JointRows:
    def __init__(self, court: Spaces) -> None:
        self.court, self.seats = court, len(court.seats)
        seen = [seat.spaces.observation_size for seat in court.seats]
        *self.observed, self.state, self.in_play, last = _columns([*seen, court.state_size, self.seats, 1])
        self.acted = _columns([seat.spaces.action_size for seat in court.seats])
        self.spaces = Spaces(last.stop, (-1.0,) * self.acted[-1].stop, (1.0,) * self.acted[-1].stop)

    def steps(self, own: Steps) -> Steps:
        """From each lane's own steps."""
        by_court = Steps(*(column.reshape(-1, self.court.rows, *column.shape[1:]) for column in own))
        is_next = (by_court.status != Status.CUT_OFF.value) & (by_court.status != Status.TERMINATED.value)
        return own._replace(
            observation=self._observations(by_court.observation, by_court.status != Status.CUT_OFF.value),
            action=self._for_each_lane(_unpadded(by_court.action, self.acted)),
            next_observation=self._observations(by_court.next_observation, is_next),
        )

    def _observations(self, observation: np.ndarray, in_play: np.ndarray) -> np.ndarray:
        parts = _unpadded(observation, self.observed + [self.state] * bool(self.court.state_size))
        flags = in_play[:, : self.seats].swapaxes(1, 2)
        joint = self._for_each_lane([*parts, flags, np.zeros_like(flags[..., :1])])
        joint[..., -1] = np.arange(len(joint))[:, None] % self.court.rows
        return joint

    def _for_each_lane(self, parts: list[np.ndarray]) -> np.ndarray:
        return np.concatenate(parts, -1, dtype=np.float32).repeat(self.court.rows, 0)


def _columns(sizes: list[int]) -> list[slice]:
    return list(itertools.starmap(slice, itertools.pairwise(itertools.accumulate(sizes, initial=0))))


def _unpadded(values: np.ndarray, columns: list[slice]) -> list[np.ndarray]:
    """[courts, rows, time, size] to a [courts, time, size] for each row."""
    return [values[:, row, :, : each.stop - each.start] for row, each in enumerate(columns)]
