"""The layers from which the built-in architectures are made."""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor, nn


class Joined(nn.Module):
    """Layers over one input's features, joined to a second input."""

    def __init__(self, features: nn.Module, layers: nn.Module) -> None:
        super().__init__()
        self.features, self.layers = features, layers

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        return self.layers(torch.cat([self.features(first), second], -1))


class Dense(nn.Module):
    """Linear, norm and activation layers in turn, ending on a linear one."""

    def __init__(self, widths: Sequence[int], norm: type[nn.Module] | None, is_smooth: bool = False) -> None:
        super().__init__()
        self.hidden = nn.ModuleList(itertools.starmap(nn.Linear, itertools.pairwise(widths[:-1])))
        self.norms = nn.ModuleList(norm(width) if norm else nn.Identity() for width in widths[1:-1])
        self.output = nn.Linear(widths[-2], widths[-1])
        self.is_smooth = is_smooth

    def forward(self, x: Tensor) -> Tensor:
        for layer, norm in zip(self.hidden, self.norms):  # noqa: B905 (TorchScript has no strict zip)
            x = norm(layer(x))
            x = nn.functional.silu(x) if self.is_smooth else x.relu()
        return self.output(x)


class FrameChanges(nn.Module):
    """A velocity is a small difference between large, nearly equal inputs, which a first layer is slow to find."""

    gains: Tensor

    def __init__(self, gains: Sequence[float], frames: int) -> None:
        super().__init__()
        self.size = len(gains)
        self.register_buffer("gains", torch.tensor(list(gains) * (frames - 1), dtype=torch.float32))

    def forward(self, stack: Tensor) -> Tensor:
        changes = stack[:, self.size :] - stack[:, : -self.size]
        return torch.cat([stack[:, -self.size :], self.gains * changes], 1)


class AsFrames(nn.Module):
    def __init__(self, frames: int, values: int) -> None:
        super().__init__()
        self.frames, self.values = frames, values

    def forward(self, observation: Tensor) -> Tensor:
        return observation.reshape(-1, self.frames, observation.shape[-1] // self.frames)[..., : self.values]


class PointwiseConvolution(nn.Conv1d):
    """With a kernel of 1 it is a matrix product, which at this size costs a fraction of torch's convolution."""

    def forward(self, input: Tensor) -> Tensor:
        return nn.functional.linear(input.mT, self.weight[..., 0], self.bias).mT.contiguous()
