"""Axes along which a layer's gradient is uncorrelated. Adam steps along these, as in SOAP (Vyas et al. 2024).

A layer's inputs move together, so along its own axes one large direction hides the many small ones. One of those is
how an action changes the value.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from lit_tennis.core.ranks import Ranks
from lit_tennis.learning.weights import FlatWeights

MOST_INPUTS = 256  # beyond that, turning a gradient costs more than computing it
MEMORY = 0.95  # of the covariance, for each round
SHORTEST_WAIT, LONGEST_WAIT = 16, 256  # updates between two searches for the axes


class Layer(NamedTuple):
    span: slice
    """This is the layer's span of the flat weights."""
    axes: Tensor
    """Each column of these [inputs, inputs] is one axis."""
    covariance: Tensor

    def of(self, flat: Tensor) -> Tensor:
        return flat[self.span].view(-1, len(self.axes))


def first_axes(weights: FlatWeights) -> dict[str, Tensor]:
    """Return what an optimiser's state starts with."""
    state: dict[str, Tensor] = {}
    for place, parameter in enumerate(weights.parameters):
        if parameter.ndim == 2 and 1 < parameter.shape[1] <= MOST_INPUTS:
            axes = torch.eye(parameter.shape[1], dtype=parameter.dtype, device=parameter.device)
            state |= {f"axes_{place}": axes, f"covariance_{place}": torch.zeros_like(axes)}
    return state


class Preconditioner:
    """This turns gradients by the axes in an optimiser's state. With none there, it changes nothing."""

    def __init__(self, weights: FlatWeights, state: Mapping[str, Tensor]) -> None:
        self.weights, self.state, start = weights, state, 0
        self.layers: list[Layer] = []
        for place, parameter in enumerate(weights.parameters):
            span = slice(start, start := start + parameter.numel())
            if f"axes_{place}" in state:
                self.layers.append(Layer(span, state[f"axes_{place}"], state[f"covariance_{place}"]))

    def along_axes(self, flat: Tensor) -> Tensor:
        return self._turned(flat, lambda axes: axes)

    def along_weights(self, flat: Tensor) -> Tensor:
        return self._turned(flat, lambda axes: axes.T)

    def _turned(self, flat: Tensor, turn: Callable[[Tensor], Tensor]) -> Tensor:
        parts, start = [], 0
        for layer in self.layers:
            parts += [flat[start : layer.span.start], (layer.of(flat) @ turn(layer.axes)).flatten()]
            start = layer.span.stop
        return torch.cat([part for part in (*parts, flat[start:]) if len(part)]) if parts else flat

    @torch.no_grad()
    def update(self, *, new_updates: int, updates: int, ranks: Ranks) -> None:
        """Take the last gradient of a round. The axes are found anew less often as the networks settle."""
        wait = min(max(1 << (updates // 16).bit_length(), SHORTEST_WAIT), LONGEST_WAIT)
        for layer in self.layers:
            gradient = layer.of(self.weights.gradient)
            # A gradient that overflowed in 16 bits counts for nothing.
            gradient = (gradient / gradient.norm()).nan_to_num_(0, 0, 0)
            layer.covariance.addmm_(gradient.T, gradient, beta=MEMORY)
            if updates % wait < new_updates:
                axes = torch.linalg.eigh(layer.covariance.double()).eigenvectors.to(layer.axes.dtype)
                self._move(layer, ranks.sum(axes.contiguous() * (ranks.own == 0)))  # machines may round differently

    def _move(self, layer: Layer, axes: Tensor) -> None:
        """Adam's moments go with the axes."""
        turn, mean, square = layer.axes.T @ axes, layer.of(self.state["exp_avg"]), layer.of(self.state["exp_avg_sq"])
        mean.copy_(mean @ turn)
        square.copy_(square @ turn.square())
        layer.axes.copy_(axes)
