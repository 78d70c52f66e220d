"""Which policy is a run's best so far."""

import math
from dataclasses import dataclass

from torch import Tensor

from lit_tennis.learning.agent import Agent


@dataclass
class Judge:
    """The highest mean score wins, or in self-play the highest rating, and of equals the later."""

    best_score: float = -math.inf
    best_weights: dict[str, Tensor] | None = None

    def consider(self, agent: Agent, score: float) -> bool:
        """Whether the agent's policy is the new best."""
        if is_best := score >= self.best_score:
            self.best_score, self.best_weights = score, agent.policy_weights()
        return is_best
