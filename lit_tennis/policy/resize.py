"""From a task's own pictures to the small ones that are stored, remembered and seen. It has nothing to learn."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from lit_tennis.core.layouts import Layout, innermost, planes_of, shrunk, sizes_of_parts, storage_of
from lit_tennis.core.spaces import Spaces


def area_weights(old: int, new: int) -> Tensor:
    """Return the share of each new pixel that each old one covers, [old, new], so a thin line never vanishes."""
    olds, news = (torch.linspace(0, new, count + 1, dtype=torch.float64) for count in (old, new))
    return (olds[1:, None].minimum(news[1:]) - olds[:-1, None].maximum(news[:-1])).clamp(min=0).float()


class Columns(nn.Module):
    def __init__(self, start: int, stop: int) -> None:
        super().__init__()
        self.start, self.stop = start, stop

    def forward(self, rows: Tensor) -> Tensor:
        return rows[:, self.start : self.stop]


class Shrink(Columns):
    down: Tensor
    across: Tensor

    def __init__(self, start: int, stop: int, layout: Layout, size: int) -> None:
        super().__init__(start, stop)
        about, (channels, height, width) = layout["picture"], planes_of(layout)
        self.colours = layout["shape"][-1] if about["channels_last"] else 1
        sides, self.as_bytes = storage_of(layout, size)
        self.low, self.gain = float(about["low"]), 255 / (about["high"] - about["low"])
        self.height, self.width, (_, self.rows, columns) = height, width, shrunk(layout, size)["shape"]
        self.values = channels * self.rows * columns
        down = nn.functional.pad(area_weights(height, sides[0]), [0, self.rows - sides[0]])
        across = nn.functional.pad(area_weights(width, sides[1]), [0, columns - sides[1]])
        self.register_buffer("down", down.T.contiguous(), persistent=False)
        self.register_buffer("across", across, persistent=False)

    def forward(self, rows: Tensor) -> Tensor:
        lower = self.down @ rows[:, self.start : self.stop].reshape(-1, self.height, self.width * self.colours)
        planes = lower.reshape(-1, self.rows, self.width, self.colours).permute(0, 3, 1, 2)
        small = (planes.reshape(-1, self.width) @ self.across).reshape(-1, self.values)
        return ((small - self.low) * self.gain).clamp(0.0, 255.0).round() if self.as_bytes else small


class Resize(nn.Module):
    """This maps one agent's observations, [..., size], to those of `spaces.shrunk(size)`."""

    def __init__(self, spaces: Spaces, size: int) -> None:
        super().__init__()
        pieces, start = [], 0
        if spaces.has_pictures and (layout := spaces.observation_layout):
            for part, width in zip(innermost(layout).values(), sizes_of_parts(layout).values(), strict=True):
                span = start, (start := start + width)
                pieces.append(Shrink(*span, part, size) if "picture" in part else Columns(*span))
        self.pieces = nn.ModuleList(pieces or [Columns(0, spaces.observation_size)])

    def forward(self, observation: Tensor) -> Tensor:
        rows = observation.reshape(-1, observation.shape[-1]).float()
        small = torch.cat([piece(rows) for piece in self.pieces], 1)
        return small.reshape(list(observation.shape[:-1]) + [small.shape[1]])  # noqa: RUF005 (TorchScript)


class CourtResize(nn.Module):
    """This does the same for agents that differ, from [..., rows, size] padded to the largest."""

    def __init__(self, spaces: Spaces, size: int) -> None:
        super().__init__()
        state = [Spaces(spaces.state_size, (), ())] * bool(spaces.state_size)
        self.resizes = nn.ModuleList(Resize(each, size) for each in [*spaces.by_agent, *state])
        self.size = spaces.shrunk(size).observation_size

    def forward(self, observation: Tensor) -> Tensor:
        rows = []
        for row, resize in enumerate(self.resizes):
            small = resize(observation.select(-2, row))
            rows.append(nn.functional.pad(small, [0, self.size - small.shape[-1]]))
        return torch.stack(rows, -2)


def resize_for(spaces: Spaces, size: int) -> nn.Module:
    return CourtResize(spaces, size) if spaces.is_padded else Resize(spaces, size)


class Preprocess(nn.Module):
    """This is an export's first step. It takes a lone picture in its own shape and type, and all else as a flat row."""

    shape: list[int]

    def __init__(self, spaces: Spaces, size: int) -> None:
        super().__init__()
        self.resize, self.size = resize_for(spaces, size), spaces.observation_size
        self.shape = list(spaces.pictures.get((), {}).get("shape", [self.size]))

    def forward(self, observation: Tensor) -> Tensor:
        if list(observation.shape[-len(self.shape) :]) == self.shape:
            observation = observation.flatten(-len(self.shape))
        if observation.shape[-1] != self.size:
            raise ValueError(f"this policy takes observations of the shape {self.shape}")
        return self.resize(observation)


def shrinking(spaces: Spaces, size: int | None) -> Callable[[np.ndarray], np.ndarray]:
    """Return a function that shrinks the pictures in arrays of observations, if the task has any."""
    if not (size and spaces.has_pictures):
        return np.asarray
    return partial(_shrink, resize_for(spaces, size))


@torch.autocast("cpu", enabled=False)
def _shrink(resize: nn.Module, observation: np.ndarray) -> np.ndarray:
    return resize(torch.from_numpy(observation)).numpy()
