"""Pictures in an update: from a sample's bytes to shifted floats, and from those to features within its rows."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from lit_tennis.core.jit import jit
from lit_tennis.core.layouts import FEATURES
from lit_tennis.core.spaces import Spaces
from lit_tennis.policy.cameras import Camera
from lit_tennis.policy.networks import Dense

SHIFT = 1 / 24  # of a picture's side, at most, as in DrQ (Kostrikov et al. 2021)
DYNAMICS_WIDTH, DYNAMICS_WEIGHT = 128, 2.0


class ImageInput(NamedTuple):
    """This says where one agent's picture is stored, and where its features go."""

    part: str
    place: int
    """This is the agent's place among those that have the part."""
    camera: Camera
    column: int
    """This says where its features go in a row."""

    def frames(self, parts: dict[str, Tensor]) -> Tensor:
        return parts[self.part][:, self.place]


class DynamicsLoss(nn.Module):
    """This is the error of a model of the next features and reward, which gives the encoders a signal for each feature.

    As in MR.Q (Fujimoto et al. 2025), it serves only to shape the features, and nothing plans with it.
    """

    def __init__(self, rows: Spaces) -> None:
        super().__init__()
        size = rows.observation_size
        self.layers = Dense([size + rows.action_size, DYNAMICS_WIDTH, size + 1], nn.LayerNorm, is_smooth=True)

    def forward(self, observation: Tensor, action: Tensor, reward: Tensor, next_observation: Tensor) -> Tensor:
        predicted = self.layers(torch.cat([observation, action], 1)).float()
        errors = predicted[:, :-1] - standardised(next_observation), predicted[:, -1:] - standardised(reward[:, None])
        return DYNAMICS_WEIGHT * (errors[0].square().mean() + errors[1].square().mean())


def standardised(values: Tensor) -> Tensor:
    """Standardise within the batch, so that features cannot become easy to predict by becoming all the same."""
    centred = values - values.mean(0)
    return centred * (centred.square().mean() + 1e-6).rsqrt()


def pictures_of(images: Sequence[ImageInput], parts: dict[str, Tensor], draws: Tensor | None = None) -> Tensor:
    """Return each row's normalised pictures, side by side. Two `draws` from -1 to 1 shift each."""
    pictures = []
    for image in images:
        camera, frames = image.camera, image.frames(parts)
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
    """Shift each of [B, C, H, W] by so many pixels down and across, [B, 2]. Beyond the edge are zeros."""
    for axis, move in zip((2, 3), moves.T, strict=True):
        source = torch.arange(side := pictures.shape[axis], device=move.device) + move[:, None]
        source = source[:, None, :, None] if axis == 2 else source[:, None, None, :]
        pictures = pictures.take_along_dim(source.clamp(0, side - 1), axis) * ((source >= 0) & (source < side))
    return pictures


def with_features(
    observation: Tensor, pictures: Tensor, images: Sequence[ImageInput], encoders: Sequence[nn.Module]
) -> Tensor:
    """Return the rows, with each picture's features in the columns that were left for them."""
    columns, done, start = [], 0, 0
    for image, encoder in zip(images, encoders, strict=True):
        own = pictures[:, start : (start := start + math.prod(image.camera.shape))].unflatten(1, image.camera.shape)
        columns += [observation[:, done : image.column], encoder(own).float()]
        done = image.column + FEATURES
    return torch.cat([each for each in (*columns, observation[:, done:]) if each.shape[1]], 1)


@jit
def _normalise_and_shift(
    frames: np.ndarray, background: np.ndarray, gains: np.ndarray, moves: np.ndarray, out: np.ndarray
) -> None:
    """Do `Camera.normalised` and `shifted` in one pass. A shift within a plane is a shift of its flat values."""
    (rows, planes, height, width), colours = out.shape, len(background)
    size = height * width
    given = frames.reshape(rows, planes, size)
    usual = background.reshape(colours, size)
    result = out.reshape(rows, planes, size)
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
