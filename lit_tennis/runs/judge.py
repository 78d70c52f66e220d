"""Which policy is a run's best so far."""

import math
from dataclasses import dataclass

from torch import Tensor

from lit_tennis.core.metrics import ELO, SCORE, SUCCESS_RATE
from lit_tennis.learning.agent import Agent


@dataclass
class Judge:
    """The highest `measure` wins, or in self-play the highest rating, and of equals the later."""

    best_score: float = -math.inf
    best_weights: dict[str, Tensor] | None = None
    measure: str = SCORE

    def consider(self, agent: Agent, evaluation: dict[str, float], has_goals: bool) -> bool:
        """Whether the agent's policy is the new best. With goals, the first rate of success changes the measure."""
        if has_goals and SUCCESS_RATE in evaluation and self.measure != SUCCESS_RATE:
            self.measure, self.best_score = SUCCESS_RATE, -math.inf
        score = evaluation.get(ELO, evaluation.get(self.measure, 0.0))
        if is_best := score >= self.best_score:
            self.best_score, self.best_weights = score, agent.policy_weights()
        return is_best
