"""How large the discounted returns are in what is played. The learner takes its scale from that."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lit_tennis.core.jit import jit
from lit_tennis.core.ranks import Ranks
from lit_tennis.envs.base import Status

LONGEST_STRETCH = 500  # steps. A longer episode is measured in stretches.
LEVEL_STEPS = 1000  # the level of the rewards is their mean over about so many
RECORDS = 16  # how many of the largest returns are kept
RECORDED_STEPS = 250  # at a time, as if they were a round's
STRAYS = 0.02  # the share of a sample that may lie beyond each end of a span
NOVELTY = 30  # a rare return's hold on the scale is about this many times its share of the play


class Extent(NamedTuple):
    """Returns lie within `reach` of `centre`."""

    centre: float
    reach: float


class Returns:
    """Each seat follows G <- gamma G + (r - level), from zero in each episode, and notes its largest size.

    Until an episode terminates, a constant in the rewards changes nothing, so the level is their recent mean. From
    then on it is zero.
    """

    def __init__(self, courts: int, seats: int, gamma: float) -> None:
        self.gamma = float(np.float32(gamma))  # as in the replay, or a large level would not cancel
        self.lanes = np.zeros((courts, seats, 3))  # G, its largest size, and the steps
        self.level, self.steps = 0.0, 0.0
        self.records: list[float] = []
        self.count, self.reach = 0, 0.0
        self.ends: list[float] = []

    def measure(self, played: Sequence[tuple[int, np.ndarray, np.ndarray]], is_endless: bool, ranks: Ranks) -> None:
        """Take a round: each worker's first court, with its rewards and statuses, [courts, time, seats]."""
        rewards = np.concatenate([reward[status < Status.CUT_OFF.value] for _, reward, status in played]).astype(float)
        is_endless &= self.gamma < 1
        if not is_endless:
            self.level = 0.0
        elif not self.steps:
            medians = _of_all_ranks([np.median(rewards) if len(rewards) else np.nan], ranks)
            self.level = float(np.nanmean(medians)) if not np.isnan(medians).all() else 0.0

        finished = max(
            _follow(self.lanes[at:], reward, status, self.level, self.gamma) for at, reward, status in played
        )
        surplus = np.clip(rewards - self.level, -self.reach, self.reach).sum()
        table = _of_all_ranks([finished, self.lanes[..., 1].max(), surplus, len(rewards)], ranks)
        (finished, unfinished), (surplus, steps) = table[:, :2].max(0).tolist(), table[:, 2:].sum(0).tolist()

        if finished >= 0:
            self.records, self.count = sorted([*self.records, finished], reverse=True)[:RECORDS], self.count + 1
        self.reach = bounded_reach(sorted([*self.records, unfinished], reverse=True), self.count + 1)
        self.steps += steps
        self.level += is_endless * surplus / max(min(self.steps, LEVEL_STEPS), steps, 1)

    def measure_recorded(self, reward: np.ndarray, status: np.ndarray, is_endless: bool, ranks: Ranks) -> None:
        """Before any play, take whole episodes in a row, [time, seats]."""
        for start in range(0, len(reward), RECORDED_STEPS):
            own = np.s_[None, start : start + RECORDED_STEPS]
            self.measure([(0, reward[own].copy(), status[own].copy())], is_endless, ranks)

    def extent(self, is_endless: bool) -> Extent:
        if not (is_endless and self.gamma < 1):
            return Extent(0.0, self.reach or 1.0)  # until the first reward, any unit will do
        return Extent(self.level / (1 - self.gamma), self.reach or abs(self.level) or 1.0)

    def span(self, reward: Tensor, discount: Tensor, ranks: Ranks) -> Extent:
        """Under hindsight, whose rewards play may never see. It takes a sample's rows.

        A goal may stay missed or stay met, so values run from the worst reward's for ever to the best one's.
        """
        lasting = (reward / (1 - discount).clamp(min=1 / LONGEST_STRETCH)).cpu().numpy()
        ends = [*_of_all_ranks(np.quantile(lasting, [STRAYS, 1 - STRAYS]).tolist(), ranks).ravel().tolist(), *self.ends]
        self.ends = low, high = [min(ends), max(ends)]
        return Extent((low + high) / 2, (high - low) / 2 or abs(high) or 1.0)

    def state_dict(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in ("level", "steps", "records", "count", "reach", "ends")}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update({key: state[key] for key in self.state_dict()})


def bounded_reach(largest: Sequence[float], count: int) -> float:
    """How far to stretch for the largest of `count` returns, of which these are the first few in order.

    A return far beyond the others may be a stray, or the task's whole point. So it stretches the range by a bounded
    factor, which doubles each time that it recurs, and fades while it does not.
    """
    others = enumerate(largest[: (count + 1) // 2])  # never past the median
    return min((size * (2**beyond + NOVELTY * beyond / count) for beyond, size in others if size > 0), default=0.0)


def _of_all_ranks(numbers: list[float], ranks: Ranks) -> np.ndarray:
    return ranks.joined(torch.tensor([numbers], dtype=torch.float64)).numpy()


@jit
def _follow(lanes: np.ndarray, reward: np.ndarray, status: np.ndarray, level: float, gamma: float) -> float:
    """The largest size of a return in the stretches that these steps finish, or -1 if they finish none."""
    finished = -1.0
    for court, seat in np.ndindex((len(status), status.shape[2])):
        value, largest, steps = lanes[court, seat, 0], lanes[court, seat, 1], lanes[court, seat, 2]
        for t in range(status.shape[1]):
            now = status[court, t, seat]
            if now < Status.CUT_OFF.value:
                value = gamma * value + (reward[court, t, seat] - level)
                largest, steps = max(largest, abs(value)), steps + 1
            goes_on = now == Status.GOES_ON.value or now == Status.WAITING.value
            if steps >= (LONGEST_STRETCH if goes_on else 1):
                finished, value, largest, steps = max(finished, largest), 0.0, 0.0, 0.0
        lanes[court, seat, 0], lanes[court, seat, 1], lanes[court, seat, 2] = value, largest, steps
    return finished
