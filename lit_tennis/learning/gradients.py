"""The ways in which a loss becomes a flat gradient. Eager autograd is the reference, and the others replay it."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor

from lit_tennis.core.compiling.compiled import Compiled
from lit_tennis.learning.batches import Batch
from lit_tennis.learning.weights import FlatWeights

Loss = Callable[[Batch], tuple[Tensor, ...]]
"""From a batch to its loss, followed by whatever else is worth keeping."""
Gradient = Callable[[Batch], tuple[Tensor, ...]]
"""Writes an objective's gradient into its `FlatWeights`, and returns the objective's values, detached."""


class Eager:
    def __init__(self, objective: Loss, weights: Sequence[FlatWeights], backward: Callable[..., Any]) -> None:
        self.objective, self.weights, self.backward = objective, weights, backward

    def __call__(self, batch: Batch) -> tuple[Tensor, ...]:
        values = self.objective(batch)
        for each in self.weights:
            each.gradient.zero_()
        if trainable := [parameter for each in self.weights for parameter in each.trainable]:
            self.backward(values[0], inputs=trainable)  # so the actor's loss leaves the critics alone
        return tuple(value.detach() for value in values)


class Replayable:
    """The same by autograd alone and within `context`, so that it can be traced or captured."""

    def __init__(
        self, objective: Loss, weights: FlatWeights, context: Callable[[], AbstractContextManager[None]]
    ) -> None:
        self.objective, self.weights, self.context = objective, weights, context

    def __call__(self, batch: Batch) -> tuple[Tensor, ...]:
        slopes, values = self.slopes(batch)
        for parameter, slope in zip(self.weights.trainable, slopes, strict=True):
            parameter.grad.copy_(slope)  # type: ignore[union-attr]
        return values

    def slopes(self, batch: Batch) -> tuple[Sequence[Tensor], tuple[Tensor, ...]]:
        with self.context():
            values = self.objective(batch)
            slopes = torch.autograd.grad(values[0], self.weights.trainable, materialize_grads=True)
        return slopes, tuple(value.detach() for value in values)


class Traced:
    """The objective and its backward pass as one compiled graph. Where that cannot be had, `eager` stands in."""

    def __init__(self, eager: Gradient, replayable: Replayable, example: Batch, state: Sequence[Tensor]) -> None:
        self.eager, self.weights, names = eager, replayable.weights, list(example.tensors())

        def gradient_and_values(*columns: Tensor) -> list[Tensor]:
            slopes, values = replayable.slopes(Batch(**dict(zip(names, columns, strict=True))))
            found = iter(slopes)
            parts = [next(found) if each.requires_grad else torch.zeros_like(each) for each in self.weights.parameters]
            return [torch.cat([part.flatten() for part in parts]), *values]

        self.compiled = Compiled(gradient_and_values, list(example.tensors().values()), state, "an update")

    def __call__(self, batch: Batch) -> tuple[Tensor, ...]:
        if not (results := self.compiled(*batch.tensors().values())):
            return self.eager(batch)
        self.weights.gradient.copy_(results[0])
        return tuple(results[1:])
