"""A quick way to play a policy during training.

On a few rows, torch spends far longer starting each of a policy's operations than computing it. For an `MLP` on the
CPU, these compiled loops give the same actions, to within rounding, in a small part of the time.
"""

from typing import cast

import numpy as np
import torch
from numba import njit
from torch import nn

from lit_tennis.policy.layers import Dense, FrameChanges
from lit_tennis.policy.policy import Policy
from lit_tennis.policy.saving import Act

MOST_PRODUCTS = 1_000_000  # for one call. Beyond this, torch's matrix library is the quicker.
NOTHING = np.zeros(0, np.float32)


def acting(policy: Policy) -> Act:
    """From raw observations to actions. It follows changes that are made to the policy's tensors in place."""
    device = policy.action_centre.device

    @torch.inference_mode()
    def in_torch(observation: np.ndarray) -> np.ndarray:
        return policy(torch.from_numpy(observation).to(device)).cpu().numpy()

    if device.type != "cpu" or not policy.is_plain_mlp:
        return in_torch

    parts = {type(module): module for module in policy.actor.modules()}
    dense, changes = cast(Dense, parts[Dense]), cast(FrameChanges | None, parts.get(FrameChanges))
    normaliser, most_rows = policy.normaliser, MOST_PRODUCTS // sum(weights.numel() for weights in dense.parameters())
    mean, scale, clip = normaliser.mean.numpy(), normaliser.scale.numpy(), normaliser.clip.numpy().reshape(1)
    centre, radius = policy.action_centre.numpy(), policy.action_radius.numpy()
    change_gains = NOTHING if changes is None else changes.gains.numpy()
    hidden = [(_arrays(layer), _arrays(norm)) for layer, norm in zip(dense.hidden, dense.norms, strict=True)]
    output, fill = _arrays(dense.output), policy.frame_size * policy.fill_frames

    def compiled(observation: np.ndarray) -> np.ndarray:
        rows = observation.reshape(-1, observation.shape[-1])
        if len(rows) > most_rows or rows.shape[1] != len(mean) or rows.dtype != np.float32:
            return in_torch(observation)  # which refuses a wrong size or type, as the exported policy would
        x = _inputs(rows, fill, mean, scale, clip, change_gains)
        for layer, norm in hidden:
            x = _norm_relu_(_linear(x, *layer), *norm)
        unit_action = np.tanh(_linear(x, *output))
        if policy.wait_for_frames:
            unit_action[~rows[:, : policy.frame_size].any(1)] = 0
        return (centre + radius * unit_action).reshape(*observation.shape[:-1], -1)

    return compiled


def _arrays(layer: nn.Module) -> list[np.ndarray]:
    return [parameter.detach().numpy() for parameter in layer.parameters()] or [NOTHING, NOTHING]


@njit(cache=True)
def _inputs(
    rows: np.ndarray, fill: int, mean: np.ndarray, scale: np.ndarray, clip: np.ndarray, gains: np.ndarray
) -> np.ndarray:
    """Fill empty frames of size `fill`, normalise, and put the changes, if there are gains, after the newest frame."""
    size, older = len(mean), len(gains)
    stack, inputs = np.empty(size, np.float32), np.empty(rows.shape, np.float32)
    for row in range(len(rows)):
        for place in range(size):
            stack[place] = rows[row, place]
        for start in range(size - 2 * fill, -1, -fill) if fill else range(0):
            if not stack[start : start + fill].any():
                for place in range(start, start + fill):
                    stack[place] = stack[place + fill]
        for place in range(size):
            stack[place] = min(max((stack[place] - mean[place]) / scale[place], -clip[0]), clip[0])
        for place in range(size - older):
            inputs[row, place] = stack[older + place]
        for place in range(older):
            inputs[row, size - older + place] = gains[place] * (stack[size - older + place] - stack[place])
    return inputs


@njit(cache=True, fastmath={"reassoc", "contract"})  # sums may be reordered, so that they vectorise
def _linear(x: np.ndarray, weight: np.ndarray, bias: np.ndarray) -> np.ndarray:
    y = np.empty((len(x), len(weight)), np.float32)
    for row in range(len(x)):
        for unit in range(len(weight)):
            total = bias[unit]
            for place in range(x.shape[1]):
                total += weight[unit, place] * x[row, place]
            y[row, unit] = total
    return y


@njit(cache=True)
def _norm_relu_(x: np.ndarray, gain: np.ndarray, shift: np.ndarray) -> np.ndarray:
    for row in x:
        if len(gain):
            mean, factor = row.mean(), (row.var() + 1e-5) ** -0.5
            for unit in range(len(row)):
                row[unit] = gain[unit] * (row[unit] - mean) * factor + shift[unit]
        for unit in range(len(row)):
            row[unit] = max(row[unit], 0)
    return x
