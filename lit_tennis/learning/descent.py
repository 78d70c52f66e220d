"""One step downhill: a gradient, its mean over the ranks, and the optimiser's step."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from pytorch_lightning.core.optimizer import LightningOptimizer
from pytorch_lightning.strategies import ParallelStrategy
from torch import Tensor

from lit_tennis.core.ranks import Ranks
from lit_tennis.learning.batches import Batch
from lit_tennis.learning.gradients import Captured, Eager, Gradient, Objective, Traced
from lit_tennis.learning.guard import Guard
from lit_tennis.learning.weights import FlatWeights


class Descent:
    def __init__(
        self, learner: Any, objective: Objective, weights: FlatWeights, optimiser: LightningOptimizer, guard: Guard
    ) -> None:
        self.weights, self.optimiser, self.guard = weights, optimiser, guard
        self.ranks = Ranks(learner.trainer.strategy)
        self.latest: tuple[Tensor, ...] = ()
        self.eager = Eager(objective, weights, learner.manual_backward)
        self.replay: Gradient = self.eager
        if guard.allows_replay and weights.trainable and learner.compiles:
            self.replay = Traced(self.eager, guard.example, learner.agent.layer_state, "an update", guard.tracing)
        if guard.allows_replay and weights.trainable and learner.cuda_graphs:
            # DDP is set up on a stream of its own, even for one GPU, and a capture must not touch another stream.
            if learner.device.type == "cuda" and not isinstance(learner.trainer.strategy, ParallelStrategy):
                self.replay = Captured(self.replay, guard.tracing)
            else:
                warnings.warn("model.cuda_graphs is not used, since it needs one GPU, without DDP.", stacklevel=1)

    def __call__(self, batch: Batch) -> tuple[Tensor, ...]:
        if self.guard.is_within_rounds:
            self.guard.check(batch)
        self.weights.link_gradients()
        self.latest = (self.replay if self.guard.allows_replay else self.eager)(batch)
        if self.weights.trainable:
            self.ranks.average_([self.weights.gradient])
            self.optimiser.step()
        return self.latest


@contextmanager
def updating(ranks: Ranks) -> Iterator[None]:
    """Dead units' Adam moments, and a confident critic's probabilities, decay into numbers that a CPU is slow at."""
    was_flushing = sys.float_info.min / 2 == 0  # torch has no call that says
    torch.set_flush_denormal(True)
    try:
        with ranks.without_ddp_reducer():
            yield
    finally:
        torch.set_flush_denormal(was_flushing)
