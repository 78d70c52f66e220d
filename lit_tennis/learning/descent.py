"""One step downhill: a gradient, its mean over the ranks, and the optimiser's step."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from pytorch_lightning.core.optimizer import LightningOptimizer
from torch import Tensor

from lit_tennis.core.ranks import Ranks
from lit_tennis.learning.batches import Batch
from lit_tennis.learning.gradients import Captured, Eager, Gradient, Objective
from lit_tennis.learning.weights import FlatWeights


class Descent:
    def __init__(self, learner: Any, objective: Objective, weights: FlatWeights, optimiser: LightningOptimizer) -> None:
        self.weights, self.optimiser, self.ranks = weights, optimiser, Ranks(learner.trainer.strategy)
        self.latest: tuple[Tensor, ...] = ()
        self.gradient: Gradient = Eager(objective, weights, learner.manual_backward)
        one_gpu = learner.device.type == "cuda" and self.ranks.count == 1
        if learner.cuda_graphs and one_gpu and learner.trainer.precision != "16-mixed":
            self.gradient = Captured(self.gradient)

    def __call__(self, batch: Batch) -> tuple[Tensor, ...]:
        self.weights.link_gradients()
        self.latest = self.gradient(batch)
        self.ranks.average_([self.weights.gradient])
        self.optimiser.step()
        return self.latest


@contextmanager
def updating(ranks: Ranks) -> Iterator[None]:
    """Dead units' Adam moments, and a confident critic's probabilities, decay into numbers that a CPU is slow at."""
    torch.set_flush_denormal(True)
    try:
        with ranks.without_ddp_reducer():
            yield
    finally:
        torch.set_flush_denormal(False)
