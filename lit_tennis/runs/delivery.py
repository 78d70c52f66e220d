"""Which policy a run delivers. It is the last, unless an earlier one beats that beyond chance when the run ends."""

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor

from lit_tennis.core.metrics import ELO, SCORE, SUCCESS_RATE
from lit_tennis.experience.playing.evaluation import Trial
from lit_tennis.learning.agent import Agent
from lit_tennis.policy.saving import SavedPolicy

CHANCE = 0.01  # with which the worse of two policies may be found the better


class Result(NamedTuple):
    """One policy's episodes."""

    scores: list[float]
    trial: Trial

    @classmethod
    def of(cls, policy: SavedPolicy, trial: Trial, on_step: Callable[[], object]) -> "Result":
        return cls(trial.scores(policy, on_step), trial)

    @property
    def mean(self) -> float:
        return statistics.fmean(self.scores)

    @property
    def error(self) -> float:
        return standard_error(self.scores)

    def values(self, measure: str) -> list[float]:
        return [float(row[1] > 0) for row in self.trial.endings.rows] if measure == SUCCESS_RATE else self.scores

    def beats(self, other: "Result", measure: str = SCORE) -> bool:
        """This is Welch's t-test, on one side."""
        from scipy import stats  # it need not delay the start

        ours, theirs = self.values(measure), other.values(measure)
        error = math.hypot(standard_error(ours), standard_error(theirs))
        margin = stats.t.isf(CHANCE, min(len(ours), len(theirs)) - 1) * error
        return statistics.fmean(ours) - statistics.fmean(theirs) > margin + 1e-6 * abs(statistics.fmean(theirs))


def standard_error(values: Sequence[float]) -> float:
    return statistics.stdev(values) / math.sqrt(len(values)) if len(values) > 1 else math.nan


@dataclass
class Candidate:
    """This is the policy with the best evaluation so far. That earns it a comparison with the last, and no more."""

    best_score: float = -math.inf
    best_weights: dict[str, Tensor] | None = None
    measure: str = SCORE

    def consider(self, agent: Agent, evaluation: dict[str, float], has_goals: bool) -> None:
        """Self-play goes by the rating, and a task with goals by its rate of success. Of equals, the later wins."""
        if has_goals and SUCCESS_RATE in evaluation and self.measure != SUCCESS_RATE:
            self.measure, self.best_score = SUCCESS_RATE, -math.inf
        if (score := evaluation.get(ELO, evaluation.get(self.measure, 0.0))) >= self.best_score:
            self.best_score, self.best_weights = score, agent.policy_weights()

    def differs_from(self, agent: Agent) -> bool:
        last = agent.policy_weights()
        return any(not each.equal(last[key]) for key, each in (self.best_weights or {}).items())
