"""A network's weights as one buffer, so that a step, a clip, a soft update or an all-reduce is one operation."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn


class FlatWeights:
    """The parameters become views of `values`, and their gradients views of `gradient`."""

    def __init__(self, parameters: Iterable[nn.Parameter]) -> None:
        self.parameters = list(parameters)
        self.values = flatten_(self.parameters)
        self.gradient = self.values.grad = torch.zeros_like(self.values)
        parts = self.gradient.split([parameter.numel() for parameter in self.parameters])
        self._views = [(p, part.view_as(p)) for p, part in zip(self.parameters, parts, strict=True)]

    def link_gradients(self) -> None:
        """Take back any gradient that was replaced or set to None, as `zero_grad` does."""
        for parameter, view in self._views:
            if parameter.grad is not view:
                parameter.grad = view.zero_() if parameter.grad is None else view.copy_(parameter.grad)


def flatten_(parameters: Iterable[nn.Parameter]) -> Tensor:
    """Make the parameters views of one new buffer, and return it."""
    parameters = list(parameters)
    flat = nn.utils.parameters_to_vector(parameters).detach()
    nn.utils.vector_to_parameters(flat, parameters)
    return flat
