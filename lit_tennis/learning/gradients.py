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

EAGER_CALLS = 3  # they create the libraries' workspaces, which a capture must not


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


class Traced:
    """The objective and its backward pass as one compiled graph. Where that cannot be had, `eager` stands in."""

    def __init__(
        self,
        eager: Eager,
        example: Batch,
        state: Sequence[Tensor],
        name: str,
        context: Callable[[], AbstractContextManager[None]],
    ) -> None:
        """The objective is traced within `context`."""
        self.eager, [weights] = eager, eager.weights
        names = list(example.tensors())

        def gradient_and_values(*columns: Tensor) -> list[Tensor]:
            with context():
                values = eager.objective(Batch(**dict(zip(names, columns, strict=True))))
                found = iter(torch.autograd.grad(values[0], weights.trainable, materialize_grads=True))
            parts = [next(found) if each.requires_grad else torch.zeros_like(each) for each in weights.parameters]
            return [torch.cat([part.flatten() for part in parts]), *(value.detach() for value in values)]

        self.compiled = Compiled(gradient_and_values, _columns(example), state, name)

    def __call__(self, batch: Batch) -> tuple[Tensor, ...]:
        if not (results := self.compiled(*_columns(batch))):
            return self.eager(batch)
        self.eager.weights[0].gradient.copy_(results[0])
        return tuple(results[1:])


class Captured:
    """Replays another way's kernels as one CUDA graph, in place of a hundred small launches."""

    def __init__(self, gradient: Gradient, context: Callable[[], AbstractContextManager[None]]) -> None:
        """The kernels are recorded within `context`."""
        self.gradient, self.context = gradient, context
        self.calls = 0
        self.stream = torch.cuda.Stream()
        self.graph = torch.cuda.CUDAGraph()

    def __call__(self, batch: Batch) -> tuple[Tensor, ...]:
        self.calls += 1
        if self.calls <= EAGER_CALLS:
            self.stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self.stream):
                values = self.gradient(batch)
            torch.cuda.current_stream().wait_stream(self.stream)
            return values

        if self.calls == EAGER_CALLS + 1:
            self.batch = Batch(**{name: column.clone() for name, column in batch.tensors().items()})
            with self.context(), torch.cuda.graph(self.graph, stream=self.stream):  # records the kernels, and runs none
                self.values = self.gradient(self.batch)
        torch._foreach_copy_(_columns(self.batch), _columns(batch))
        self.graph.replay()
        return tuple(value.clone() for value in self.values)


def _columns(batch: Batch) -> list[Tensor]:
    return [column for column in batch if isinstance(column, Tensor)]
