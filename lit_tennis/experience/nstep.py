"""n-step transitions, whole across the edges of collected batches, and never across the end of an episode.

TorchRL's `MultiStep` leaves the end flags unshifted and shortens returns at each batch's edge.
"""

from typing import NamedTuple

import numpy as np

from lit_tennis.core.jit import jit
from lit_tennis.core.spaces import Spaces
from lit_tennis.envs.base import Status


class Rows(NamedTuple):
    """Transitions, whose target is reward + discount * Q(next_observation)."""

    observation: np.ndarray
    action: np.ndarray
    reward: np.ndarray
    discount: np.ndarray
    next_observation: np.ndarray


class Steps(NamedTuple):
    """Single steps, [lanes, time, ...]. A lane is one agent on one court."""

    observation: np.ndarray
    action: np.ndarray
    reward: np.ndarray
    next_observation: np.ndarray
    status: np.ndarray


class NStep:
    """Each lane keeps its open rows, oldest first. A step extends them all, and a row closes after n steps."""

    def __init__(self, lanes: int, spaces: Spaces, n: int, gamma: float) -> None:
        self.spaces, self.gamma = spaces, gamma
        self.open = _empty_rows((lanes, n), spaces)
        self.counts = np.zeros(lanes, np.int64)

    def feed(self, steps: Steps, n: int | None = None) -> Rows:
        """The rows that these steps close, in order of time. `n` may be below the full one."""
        closed = _empty_rows((self.open.reward.size + steps.reward.size,), self.spaces)
        steps, n = Steps(*map(np.ascontiguousarray, steps)), n or self.open.reward.shape[1]
        count = _extend_rows(self.open, self.counts, steps, n, self.gamma, closed)
        return Rows(*(column[:count] for column in closed))

    def open_rows(self) -> Rows:
        """The open rows. Each is already a valid transition, of fewer than n steps."""
        is_open = np.arange(self.open.reward.shape[1]) < self.counts[:, None]
        return Rows(*(column[is_open] for column in self.open))

    def reopen(self, rows: Rows, counts: np.ndarray) -> None:
        self.counts[:] = counts
        is_open = np.arange(self.open.reward.shape[1]) < self.counts[:, None]
        for column, saved in zip(self.open, rows, strict=True):
            column[is_open] = saved


def _empty_rows(shape: tuple[int, ...], spaces: Spaces) -> Rows:
    sizes = [(spaces.observation_size,), (spaces.action_size,), (), (), (spaces.observation_size,)]
    return Rows(*(np.empty(shape + size, np.float32) for size in sizes))


@jit
def _extend_rows(rows: Rows, counts: np.ndarray, steps: Steps, n: int, gamma: float, closed: Rows) -> int:
    total = 0
    for t in range(steps.status.shape[1]):
        for lane in range(len(counts)):
            status, count = steps.status[lane, t], counts[lane]
            if status == Status.WAITING.value:
                continue
            if status != Status.CUT_OFF.value:  # a step with no known end is dropped, and the rows stop short of it
                _copy(steps.observation[lane, t], rows.observation[lane, count])
                _copy(steps.action[lane, t], rows.action[lane, count])
                rows.reward[lane, count], rows.discount[lane, count] = 0.0, 1.0
                count += 1
                for row in range(count):
                    rows.reward[lane, row] += rows.discount[lane, row] * steps.reward[lane, t]
                    rows.discount[lane, row] *= 0.0 if status == Status.TERMINATED.value else gamma
                    _copy(steps.next_observation[lane, t], rows.next_observation[lane, row])

            closing = int(count >= n) if status == Status.GOES_ON.value else count
            for row in range(closing):
                _copy(rows.observation[lane, row], closed.observation[total])
                _copy(rows.action[lane, row], closed.action[total])
                _copy(rows.next_observation[lane, row], closed.next_observation[total])
                closed.reward[total], closed.discount[total] = rows.reward[lane, row], rows.discount[lane, row]
                total += 1
            for row in range(closing, count):  # open rows share one next observation, so it need not move
                _copy(rows.observation[lane, row], rows.observation[lane, row - closing])
                _copy(rows.action[lane, row], rows.action[lane, row - closing])
                rows.reward[lane, row - closing] = rows.reward[lane, row]
                rows.discount[lane, row - closing] = rows.discount[lane, row]
            counts[lane] = count - closing
    return total


@jit
def _copy(source: np.ndarray, target: np.ndarray) -> None:
    """Slice assignment would take numba seconds longer to compile."""
    for index in range(len(source)):
        target[index] = source[index]
