"""Pictures in an update: from a sample's bytes to shifted floats, and from those to features within its rows."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from lit_tennis.core.jit import jit
from lit_tennis.core.pictures import FEATURES
from lit_tennis.policy.cameras import Camera

SHIFT = 1 / 24  # of a picture's side, at most, as in DrQ (Kostrikov et al. 2021)


class Eye(NamedTuple):
    """One seat's picture."""

    part: str
    place: int
    """Of the seat, among those that have the part."""
    camera: Camera
    column: int
    """Where its features go in a row."""

    def frames(self, parts: dict[str, Tensor]) -> Tensor:
        return parts[self.part][:, self.place]


def pictures_of(eyes: Sequence[Eye], parts: dict[str, Tensor], draws: Tensor | None = None) -> Tensor:
    """Each row's normalised pictures, side by side. `draws` shift them: two numbers from -1 to 1 for each row."""
    pictures = []
    for eye in eyes:
        camera, frames = eye.camera, eye.frames(parts)
        shares = frames.new_zeros(len(frames), 2, dtype=torch.float32) if draws is None else draws
        reaches = (round(SHIFT * side) + 0.499 for side in camera.shape[1:])
        moves = torch.stack([each * reach for each, reach in zip(shares.T, reaches, strict=True)], 1).round()
        if frames.is_cpu:  # a tenth of the time
            own = torch.empty(len(frames), *camera.shape)
            background = camera.background.view(-1, *camera.shape[1:])
            arrays = frames.contiguous().view(own.shape), background, 1 / camera.spread, moves.long(), own
            _normalise_and_shift(*(each.numpy() for each in arrays))
        else:
            own = shifted(camera.normalised(frames.float()), moves.long())
        pictures.append(own.flatten(1))
    return torch.cat(pictures, 1) if len(pictures) > 1 else pictures[0]


def shifted(pictures: Tensor, moves: Tensor) -> Tensor:
    """Each of [B, C, H, W], read from so many pixels further down and across, [B, 2]. Beyond the edge are zeros."""
    for axis, move in zip((2, 3), moves.T, strict=True):
        source = torch.arange(side := pictures.shape[axis], device=move.device) + move[:, None]
        source = source[:, None, :, None] if axis == 2 else source[:, None, None, :]
        pictures = pictures.take_along_dim(source.clamp(0, side - 1), axis) * ((source >= 0) & (source < side))
    return pictures


def with_features(observation: Tensor, pictures: Tensor, eyes: Sequence[Eye], encoders: Sequence[nn.Module]) -> Tensor:
    """The rows, with each picture's features in the columns that were left for them."""
    columns, done, start = [], 0, 0
    for eye, encoder in zip(eyes, encoders, strict=True):
        own = pictures[:, start : (start := start + math.prod(eye.camera.shape))].unflatten(1, eye.camera.shape)
        columns += [observation[:, done : eye.column], encoder(own).float()]
        done = eye.column + FEATURES
    return torch.cat([each for each in (*columns, observation[:, done:]) if each.shape[1]], 1)


@jit
def _normalise_and_shift(
    frames: np.ndarray, background: np.ndarray, gains: np.ndarray, moves: np.ndarray, out: np.ndarray
) -> None:
    """`Camera.normalised` and `shifted` in one pass. A shift within a plane is a shift of its flat values."""
    (rows, planes, height, width), colours = out.shape, len(background)
    size = height * width
    given, usual, result = (
        frames.reshape(rows, planes, size),
        background.reshape(colours, size),
        out.reshape(rows, planes, size),
    )
    for row in range(rows):
        down, across = moves[row, 0], moves[row, 1]
        move = down * width + across
        start, stop = max(-move, 0), min(size - move, size)
        for plane in range(planes):
            own, gain = result[row, plane], gains[plane // colours]
            own[:start], own[stop:] = 0, 0
            target, frame = own[start:stop], given[row, plane, start + move : stop + move]
            if plane < colours:
                less = usual[plane, start + move : stop + move]
                for place in range(len(target)):
                    target[place] = (np.float32(frame[place]) - less[place]) * gain
            else:
                newer = given[row, plane - colours, start + move : stop + move]
                for place in range(len(target)):
                    target[place] = (np.float32(newer[place]) - np.float32(frame[place])) * gain
            for x in range(width - across, width) if across > 0 else range(-across):  # these came round the edge
                own[x::width] = 0
