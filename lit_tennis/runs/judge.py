"""Which policy is a run's best so far."""

import math
from dataclasses import dataclass

from torch import Tensor

from lit_tennis.core.metrics import ELO, SCORE
from lit_tennis.learning.agent import Agent


@dataclass
class Judge:
    """The highest `measure` wins, or in self-play the highest rating, and of equals the later."""

    best_score: float = -math.inf
    best_weights: dict[str, Tensor] | None = None
    measure: str = SCORE
    """The score stands in for one that a task does not give."""

    def consider(self, agent: Agent, evaluation: dict[str, float]) -> bool:
        """Whether the agent's policy is the new best."""
        score = next(evaluation[key] for key in (ELO, self.measure, SCORE) if key in evaluation)
        if is_best := score >= self.best_score:
            self.best_score, self.best_weights = score, agent.policy_weights()
        return is_best
