"""The range of the discounted returns in recent play. The critics take their scale from it, so that can also shrink."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch

from lit_tennis.core.jit import jit
from lit_tennis.core.ranks import Ranks
from lit_tennis.envs.base import Status
from lit_tennis.experience.replay.steps import Steps
from lit_tennis.experience.replay.views import Rows

LEAST_RECENT, MOST_RECENT = 2_000, 20_000  # slots. Between these, a fifth of the replay counts as recent.
STEPS_PER_COURT = 100  # at least, so that many courts still show returns and not single rewards
SHRINKING_UPDATES = 300  # in which the range may shrink by a factor of e
LONGEST_HORIZON = 500  # steps, for a discount of 1
STRAYS = 0.02  # the share of a sample that may lie beyond each end of its range


class Extent(NamedTuple):
    """Returns lie within `reach` of `centre`."""

    centre: float
    reach: float


class Returns:
    """The range widens at once to hold what it is shown, and shrinks towards that as the critics can follow."""

    def __init__(self) -> None:
        self.ends: list[float] = []

    @property
    def extent(self) -> Extent:
        low, high = self.ends or (0.0, 0.0)
        return Extent((low + high) / 2, (high - low) / 2 or abs(high) or 1.0)  # until rewards differ, any unit will do

    def update(self, returns: np.ndarray, updates: int, ranks: Ranks) -> None:
        own = torch.tensor([[returns.min(initial=math.inf), returns.max(initial=-math.inf)]], dtype=torch.float64)
        lows, highs = ranks.joined(own).T
        low, high = lows.min().item(), highs.max().item()
        old_low, old_high = self.ends or (low, high)
        if low > high or (low == high and old_low <= low <= old_high and self.ends):
            return  # play that has met no reward lately says nothing of their size
        width = max(high - low, (old_high - old_low) * math.exp(-updates / SHRINKING_UPDATES))
        centre = min(max((old_low + old_high) / 2, high - width / 2), low + width / 2)  # it moves no more than it must
        self.ends = [centre - width / 2, centre + width / 2]


def recent_returns(
    steps: Steps, courts: int, gamma: float, agree_on_level: Callable[[float], float] | None
) -> tuple[np.ndarray, float]:
    """Return the returns that the critics' range should hold, and the level that is taken off each reward.

    That is the mean reward, where there is a function by which the ranks agree on it, and otherwise 0.
    """
    recent = steps.newest(max(min(max(len(steps) // 5, LEAST_RECENT), MOST_RECENT), STEPS_PER_COURT * courts))
    longer, limits = steps.newest(MOST_RECENT), reward_limits(steps)
    rewards, older = rewards_in(steps, recent, limits), rewards_in(steps, longer, limits)
    paid = rewards[steps.status[recent] < Status.CUT_OFF.value]
    level = agree_on_level(float(paid.mean())) if agree_on_level else 0.0
    returns = returns_in(steps, recent, rewards - level, gamma)
    if len(returns):  # poor play may be forgotten soon, but a rare success or loss must keep its place
        best = returns_in(steps, longer, older - level, gamma).max(initial=returns.max())
        returns = np.append(returns, [best + worst_surprise(steps, longer, older, np.median(paid)), best])
    return returns, level


def reward_limits(steps: Steps) -> tuple[float, float]:
    """Return the limits to which a lone stray reward is drawn in, towards the others of the replay."""
    known = steps.newest(MOST_RECENT)
    rewards = steps.shaped_reward[known][steps.status[known] < Status.CUT_OFF.value]
    low, high = np.partition(rewards, [1, -2])[[1, -2]].tolist() if len(rewards) >= 4 else (0.0, 0.0)
    return (2 * low - high, 2 * high - low) if low < high else (-math.inf, math.inf)


def rewards_in(steps: Steps, slots: np.ndarray, limits: tuple[float, float]) -> np.ndarray:
    return steps.shaped_reward[slots].astype(float).clip(*limits)


def returns_in(steps: Steps, slots: np.ndarray, rewards: np.ndarray, gamma: float) -> np.ndarray:
    """Return the discounted return that followed each step of the newest slots.

    One that is cut short, by a time limit or by the present, goes on with the mean of them all.
    """
    status, gamma = steps.status[slots], float(np.float32(gamma))  # as in the replay, or a large level would not cancel
    total, discount = (
        each[status < Status.CUT_OFF.value] for each in _sum_back(steps.ahead[slots], status, rewards, gamma)
    )
    shown = (1 - discount).sum()
    return total + discount * total.sum() / shown if shown else total


def worst_surprise(steps: Steps, slots: np.ndarray, rewards: np.ndarray, usual: float) -> float:
    """Return how far below the usual reward any step fell that began an episode or followed a good step.

    That is a risk of ordinary play, which recent play may have been lucky to avoid. A drift into high costs is not.
    """
    before = steps.previous(slots)
    was_well = (steps.status[before] != Status.GOES_ON.value) | (steps.shaped_reward[before] >= usual)
    return rewards[was_well & (steps.status[slots] < Status.CUT_OFF.value)].min(initial=usual) - usual


def returns_under_hindsight(rows: Rows) -> np.ndarray:
    """Play may never see a sample's rewards. A goal may stay missed or stay met, so each of them may last for ever."""
    lasting = rows["reward"] / (1 - rows["discount"]).clamp(min=1 / LONGEST_HORIZON)
    return np.quantile(lasting.cpu().numpy(), [STRAYS, 1 - STRAYS])


@jit
def _sum_back(ahead: np.ndarray, status: np.ndarray, reward: np.ndarray, gamma: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the rest of each step's episode as a discounted sum, and the discount that is left at its end."""
    total, discount = np.zeros(status.shape), np.ones(status.shape)
    for slot in range(len(status) - 1, -1, -1):
        for agent in range(status.shape[1]):
            now = status[slot, agent]
            if ahead[slot] and (now == Status.GOES_ON.value or now == Status.WAITING.value):
                total[slot, agent] = total[slot + ahead[slot], agent]
                discount[slot, agent] = discount[slot + ahead[slot], agent]
            if now < Status.CUT_OFF.value:
                total[slot, agent] = reward[slot, agent] + gamma * total[slot, agent]
                discount[slot, agent] *= 0.0 if now == Status.TERMINATED.value else gamma
    return total, discount
