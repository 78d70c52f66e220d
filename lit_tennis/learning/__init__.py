"""The mathematics, the two algorithms, and the LightningModule that runs either."""

from lit_tennis.learning.algorithm import Algorithm
from lit_tennis.learning.d4pg import D4PG
from lit_tennis.learning.learner import Learner
from lit_tennis.learning.objectives import Objective
from lit_tennis.learning.td3 import TD3

__all__ = ["D4PG", "TD3", "Algorithm", "Learner", "Objective"]
