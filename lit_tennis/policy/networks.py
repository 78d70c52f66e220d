"""Architectures. Each builds an actor and a critic, and either algorithm can use any of them."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn

from lit_tennis.core.describe import Described
from lit_tennis.core.errors import UserError, require, require_range
from lit_tennis.core.spaces import Spaces

MOST_WEIGHTS = 10**8  # between a network's hidden layers


def require_widths(key: str, widths: Sequence[int]) -> None:
    for width in widths:
        require_range(key, width, 1, 16_384)
    weights = sum(first * second for first, second in itertools.pairwise(widths))
    require(weights <= MOST_WEIGHTS, f"a network may have {MOST_WEIGHTS:,} weights, and not {weights:,}: lower {key}")


class Network(Described, ABC):
    """This is an architecture. Its arguments should be plain data, since a checkpoint holds them."""

    @abstractmethod
    def actor(self, spaces: Spaces) -> nn.Module:
        """Return a scriptable module from [batch, observation_size] to [batch, action_size], before the tanh."""

    @abstractmethod
    def critic(self, spaces: Spaces, outputs: int) -> nn.Module:
        """Return a module from (observation, action) to [batch, outputs]."""


@dataclass
class MLP(Network):
    """These are fully connected layers.

    Args:
        hidden: The widths of the hidden layers.
        actor_hidden: The actor's widths, if they differ from the critic's.
        layer_norm: Whether to put layer norm before each activation.
        change_gains: For stacked frames, a factor for each value of a frame. The layers then see the newest frame and,
            in place of the older ones, the changes from frame to frame times these factors.
        activation: SiLU is smooth, and so gives the actor a steadier slope to climb.
    """

    hidden: tuple[int, ...] = (128, 128)
    actor_hidden: tuple[int, ...] | None = None
    layer_norm: bool = True
    change_gains: tuple[float, ...] | None = None
    activation: Literal["relu", "silu"] = "silu"

    def __post_init__(self) -> None:
        require_widths("model.network.hidden", self.hidden)
        require_widths("model.network.actor_hidden", self.actor_hidden or ())
        require(self.activation in ("relu", "silu"), "model.network.activation must be relu or silu")
        for gain in self.change_gains or ():
            require_range("model.network.change_gains", gain, 0)

    def actor(self, spaces: Spaces) -> nn.Module:
        layers = self._layers([spaces.observation_size, *(self.actor_hidden or self.hidden), spaces.action_size])
        return nn.Sequential(self.features(spaces), layers) if self.change_gains else layers

    def critic(self, spaces: Spaces, outputs: int) -> nn.Module:
        layers = self._layers([spaces.observation_size + spaces.action_size, *self.hidden, outputs])
        return Joined(self.features(spaces), layers)

    def features(self, spaces: Spaces) -> nn.Module:
        if not self.change_gains:
            return nn.Identity()
        require(
            len(self.change_gains) == spaces.frame_size,
            "model.network.change_gains needs a task with stacked frames, and one factor for each value of a frame",
        )
        return FrameChanges(self.change_gains, spaces.observation_size // len(self.change_gains))

    def _layers(self, widths: Sequence[int]) -> nn.Module:
        return Dense(widths, nn.LayerNorm if self.layer_norm else None, is_smooth=self.activation == "silu")


@dataclass
class FrameConvolution(Network):
    """This is the Tennis report's network: stacked frames as the channels of a convolution, with batch norm throughout.

    Args:
        channels: The convolution's output channels.
        hidden: The widths of the fully connected layers.
        frame_values: How many leading values of each frame to keep. Tennis repeats itself after 6.
    """

    channels: int = 8
    hidden: tuple[int, ...] = (400, 300)
    frame_values: int = 6

    def __post_init__(self) -> None:
        require_range("model.network.channels", self.channels, 1, 16_384)
        require_widths("model.network.hidden", self.hidden)

    def actor(self, spaces: Spaces) -> nn.Module:
        layers = Dense([self.channels * self.frame_values, *self.hidden, spaces.action_size], nn.BatchNorm1d)
        actor = nn.Sequential(self._features(spaces), layers).apply(_start_orthogonal)
        layers.output.weight.data *= 0.001
        return actor

    def critic(self, spaces: Spaces, outputs: int) -> nn.Module:
        widths = [self.channels * self.frame_values + spaces.action_size, *self.hidden, outputs]
        return Joined(self._features(spaces), Dense(widths, nn.BatchNorm1d)).apply(_start_orthogonal)

    def _features(self, spaces: Spaces) -> nn.Module:
        if spaces.frame_size is None:
            raise UserError("model.network: FrameConvolution needs a task whose observations are stacked frames")
        require(
            0 < self.frame_values <= spaces.frame_size, f"model.network.frame_values must be 1 to {spaces.frame_size}"
        )
        frames = spaces.observation_size // spaces.frame_size
        return nn.Sequential(
            AsFrames(frames, self.frame_values),
            PointwiseConvolution(frames, self.channels, kernel_size=1),
            nn.BatchNorm1d(self.channels),
            nn.ReLU(inplace=True),
            nn.Flatten(),
        )


def _start_orthogonal(layer: nn.Module) -> None:
    if isinstance(layer, nn.Linear | nn.Conv1d):
        nn.init.orthogonal_(layer.weight)


class Joined(nn.Module):
    """These are layers over one input's features, joined to a second input."""

    def __init__(self, features: nn.Module, layers: nn.Module) -> None:
        super().__init__()
        self.features, self.layers = features, layers

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        return self.layers(torch.cat([self.features(first), second], -1))


class Dense(nn.Module):
    """These are linear, norm and activation layers in turn, ending on a linear one."""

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
    """This shows the changes between frames. A first layer is slow to find a small difference of large inputs."""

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
