"""The ways in which a loss becomes a flat gradient. Eager autograd is the reference, and the others replay it."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from lit_tennis.learning.batches import Batch
from lit_tennis.learning.weights import FlatWeights

Objective = Callable[[Batch], tuple[Tensor, ...]]
"""From a batch to its loss, followed by whatever else is worth keeping."""
Gradient = Callable[[Batch], tuple[Tensor, ...]]
"""Writes an objective's gradient into its `FlatWeights`, and returns the objective's values, detached."""

EAGER_CALLS = 3  # they create the libraries' workspaces, which a capture must not


class Eager:
    def __init__(self, objective: Objective, weights: FlatWeights, backward: Callable[..., Any]) -> None:
        self.objective, self.weights, self.backward = objective, weights, backward

    def __call__(self, batch: Batch) -> tuple[Tensor, ...]:
        values = self.objective(batch)
        self.weights.gradient.zero_()
        self.backward(values[0], inputs=self.weights.parameters)  # so the actor's loss leaves the critics alone
        return tuple(value.detach() for value in values)


class Captured:
    """Replays another way's kernels as one CUDA graph, in place of a hundred small launches."""

    def __init__(self, gradient: Gradient) -> None:
        self.gradient = gradient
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
            self.batch = Batch._make(None if column is None else column.clone() for column in batch)
            with torch.cuda.graph(self.graph, stream=self.stream):  # records the kernels, and runs none
                self.values = self.gradient(self.batch)
        torch._foreach_copy_([c for c in self.batch if c is not None], [c for c in batch if c is not None])
        self.graph.replay()
        return tuple(value.clone() for value in self.values)
