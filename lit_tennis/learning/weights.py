"""A network's weights as one buffer, so that a step, a clip, a soft update or an all-reduce is one operation."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn


class FlatWeights:
    """The parameters become views of `values`, and their gradients views of `gradient`."""

    def __init__(self, parameters: Iterable[nn.Parameter]) -> None:
        self.parameters = list(parameters)
        self.values = flatten_(self.parameters)
        self.gradient = torch.zeros_like(self.values)
        self.adopt_changes()

    def adopt_changes(self) -> None:
        """Take back a parameter whose data was replaced, and leave out those that are frozen now."""
        self.trainable: list[nn.Parameter] = []
        self.spans: list[slice] = []  # of the trainable values, joined where they touch
        self._views, start = [], 0
        for parameter in self.parameters:
            span = slice(start, start := start + parameter.numel())
            parameter.data = self.values[span].view_as(parameter).copy_(parameter.data)
            if not parameter.requires_grad:
                parameter.grad = None  # which tells torch's optimisers to leave it alone
                continue
            self.trainable.append(parameter)
            self._views.append((parameter, self.gradient[span].view_as(parameter)))
            touches = self.spans and self.spans[-1].stop == span.start
            self.spans.append(slice(self.spans.pop().start, span.stop) if touches else span)

    def gather_gradients(self) -> None:
        """Copy into `gradient` whatever a backward pass has left on the parameters, which then get views of it."""
        for parameter, view in self._views:
            if parameter.grad is not view:
                parameter.grad = view.zero_() if parameter.grad is None else view.copy_(parameter.grad)

    def trainable_parts(self, flat: Tensor) -> list[Tensor]:
        return [flat] if len(self.trainable) == len(self.parameters) else [flat[span] for span in self.spans]


def flatten_(parameters: Iterable[nn.Parameter]) -> Tensor:
    """Make the parameters views of one new buffer, and return it."""
    parameters = list(parameters)
    flat = nn.utils.parameters_to_vector(parameters).detach()
    nn.utils.vector_to_parameters(flat, parameters)
    return flat
