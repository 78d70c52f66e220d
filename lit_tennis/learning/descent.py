"""One step downhill: a gradient, its mean over the ranks, and the optimiser's step."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import torch
from pytorch_lightning import Callback, LightningModule
from pytorch_lightning.core.optimizer import LightningOptimizer
from torch import Tensor

from lit_tennis.core.compiling.trace import Untraceable
from lit_tennis.core.ranks import Ranks
from lit_tennis.learning.batches import Batch, example_batch
from lit_tennis.learning.gradients import Captured, Eager, Gradient, Objective, Traced
from lit_tennis.learning.weights import FlatWeights


class Descent:
    def __init__(self, gradient: Gradient, weights: FlatWeights, optimiser: LightningOptimizer, ranks: Ranks) -> None:
        self.gradient, self.weights, self.optimiser, self.ranks = gradient, weights, optimiser, ranks
        self.latest: tuple[Tensor, ...] = ()

    def __call__(self, batch: Batch) -> tuple[Tensor, ...]:
        self.weights.link_gradients()
        self.latest = self.gradient(batch)
        self.ranks.average_([self.weights.gradient])
        self.optimiser.step()
        return self.latest


def gradient_for(learner: Any, objective: Objective, weights: FlatWeights, name: str) -> Gradient:
    """The way to a gradient that the learner's settings ask for."""
    trainer, eager = learner.trainer, Eager(objective, weights, learner.manual_backward)
    gradient: Gradient = eager
    if trainer.precision == "16-mixed":  # Lightning scales the loss within its own backward pass
        if learner.compiles:
            warnings.warn("model.compile: training goes on eagerly, since 16-mixed scales the loss.", stacklevel=1)
        return gradient

    if learner.compiles and not trainer.fast_dev_run:
        gradient = Traced(
            eager, _example(learner), learner.agent.layer_state, name, _backward_hooks(learner), _context(learner)
        )
    if learner.cuda_graphs and learner.device.type == "cuda" and trainer.world_size == 1:
        gradient = Captured(gradient)
    return gradient


def _example(learner: Any) -> Batch:
    data, with_noise = learner.trainer.datamodule, learner.algorithm.target_noise > 0
    return example_batch(
        learner.agent.row_spaces,
        data.batch_size,
        learner.device,
        with_noise=with_noise,
        with_weights=bool(data.priorities),
    )


def _context(learner: Any) -> Callable[[], AbstractContextManager[None]]:
    """A loss is traced as in a training step. What it logs would be logged only then, so that rules a trace out."""

    def refuse(*_: Any, **__: Any) -> None:
        raise Untraceable("it calls self.log")

    @contextmanager
    def tracing() -> Iterator[None]:
        learner.log = refuse
        try:
            with learner.trainer.precision_plugin.forward_context(), torch.enable_grad():
                yield
        finally:
            del learner.log

    return tracing


def _backward_hooks(learner: Any) -> Callable[[Tensor], None] | None:
    """None if nobody listens, since calling them costs a twentieth of a small update."""
    listeners = [(learner, LightningModule), *((callback, Callback) for callback in learner.trainer.callbacks)]
    hooks = ("on_before_backward", "on_after_backward")
    if all(getattr(type(each), hook) is getattr(base, hook) for each, base in listeners for hook in hooks):
        return None
    plugin = learner.trainer.precision_plugin
    return lambda loss: plugin.post_backward(plugin.pre_backward(loss, learner), learner)


@contextmanager
def updating(ranks: Ranks) -> Iterator[None]:
    """Dead units' Adam moments, and a confident critic's probabilities, decay into numbers that a CPU is slow at."""
    torch.set_flush_denormal(True)
    try:
        with ranks.without_ddp_reducer():
            yield
    finally:
        torch.set_flush_denormal(False)
