"""From the last few frames of a picture to the features that the networks read."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from lit_tennis.core.describe import Described
from lit_tennis.core.errors import UserError, first_line, require_range
from lit_tennis.core.layouts import FEATURES


class PictureEncoder(Described, ABC):
    """This is an architecture for pictures. Its arguments should be plain data, since a checkpoint holds them."""

    @abstractmethod
    def layers(self, channels: int, height: int, width: int) -> nn.Module:
        """Return layers from normalised floats, [batch, channels, height, width], to [batch, ...] of any shape."""


@dataclass
class Patches(PictureEncoder):
    """These two convolutions have patches of 4 pixels a side and then of 2, which do not overlap.

    Args:
        channels: The output channels of each.
    """

    channels: tuple[int, int] = (32, 64)

    def __post_init__(self) -> None:
        for each in self.channels:
            require_range("model.encoder.channels", each, 1, 16_384)

    def layers(self, channels: int, height: int, width: int) -> nn.Module:
        return PatchLayers(channels, height, width, *self.channels)


class PatchLayers(nn.Module):
    def __init__(self, channels: int, height: int, width: int, fine: int, coarse: int) -> None:
        super().__init__()
        self.channels, self.rows, self.columns = channels, height // 8, width // 8
        self.fine, self.coarse = nn.Linear(16 * channels, fine), nn.Linear(4 * fine, coarse)

    def forward(self, pictures: Tensor) -> Tensor:
        # In this order, the four fine patches of each coarse one come out side by side.
        patches = pictures.reshape(-1, self.channels, self.rows, 2, 4, self.columns, 2, 4).permute(
            0, 2, 5, 3, 6, 1, 4, 7
        )
        fine = self.fine(patches.reshape(-1, self.fine.in_features)).relu()
        coarse = self.coarse(fine.reshape(-1, self.coarse.in_features)).relu()
        return coarse.reshape(-1, self.rows * self.columns * self.coarse.out_features)


class Camera(nn.Module):
    """It shows its encoder the newest frame less the usual picture, and then the changes from frame to frame."""

    background: Tensor
    spread: Tensor
    """This is the root mean square of each of those."""
    count: Tensor

    def __init__(self, start: int, shape: list[int], history: int, encoder: PictureEncoder, as_bytes: bool) -> None:
        """Its picture, [channels, height, width], begins at this column of an observation."""
        super().__init__()
        (channels, height, width), self.as_bytes = shape, as_bytes
        self.shape, self.history = [history * channels, height, width], history
        self.start, self.stop = history * start, history * (start + channels * height * width)
        self.register_buffer("background", torch.zeros(channels * height * width))
        self.register_buffer("spread", torch.full((history,), 64.0))
        self.register_buffer("count", torch.zeros(()))
        layers = encoder.layers(*self.shape)
        try:
            outputs = layers.eval()(torch.zeros(2, *self.shape))[0].numel()
        except RuntimeError as error:
            raise UserError(
                f"model.encoder must take {self.shape[0]} channels of {height} by {width}, "
                f"which are those of {history} frames: {first_line(error)}"
            ) from error
        # As in DrQ, features that are bounded keep their scale while the encoder learns.
        self.encoder = nn.Sequential(
            layers.train(), nn.Flatten(), nn.Linear(outputs, FEATURES), nn.LayerNorm(FEATURES), nn.Tanh()
        )

    def forward(self, stack: Tensor) -> Tensor:
        frames = stack[:, self.start : self.stop].reshape(-1, self.background.shape[0], self.history)
        return self.encoder(self.normalised(frames.transpose(1, 2)))

    def normalised(self, frames: Tensor) -> Tensor:
        """Return what the encoder reads, from frames [batch, history, size], newest first."""
        return (self.changes(frames) / self.spread.unsqueeze(1)).reshape([-1] + self.shape)  # noqa: RUF005 (TorchScript)

    def changes(self, frames: Tensor) -> Tensor:
        newest = frames[:, :1] - self.background
        return torch.cat([newest, frames[:, :-1] - frames[:, 1:]], 1) if self.history > 1 else newest

    def observe(self, frames: Tensor, sum_over_ranks: Callable[[Tensor], Tensor]) -> None:
        """Learn the usual picture and the spreads from frames that were just played."""
        frames = frames.float()
        new = sum_over_ranks(self.count.new_tensor(len(frames)))
        share = new / self.count.add_(new)
        self.background.lerp_(sum_over_ranks(frames[:, 0].sum(0)) / new, share)
        variance = sum_over_ranks(self.changes(frames).square().mean(2).sum(0)) / new
        # A spread is at least one shade, so that the noise in a still scene is not blown up.
        shade = 1.0 if self.as_bytes else ((self.background.max() - self.background.min()) / 255).clamp(min=1e-9)
        self.spread.copy_(self.spread.square().lerp(variance, share).sqrt().clamp(min=shade))
