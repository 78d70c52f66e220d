"""A bonus for reaching unusual states, which gives the actor something to climb before any reward is found."""

import math

import torch
from torch import Tensor

from lit_tennis.experience.replay.views import Rows

NEIGHBOUR, COMPARED = 4, 256  # a state's novelty is its distance to the fourth nearest of so many
LARGEST = 4.0  # times the mean, so that a stray reading cannot outweigh a real reward
ROWS_AT_ONCE = 4_096  # so that time and memory grow no faster than the sample


def novelty(states: Tensor) -> Tensor:
    """Return how far each of [rows, size] random states lies from its neighbours, as a multiple of the mean.

    This is the nearest-neighbour estimate of a state's entropy (Seo et al. 2021), on standardised readings.
    """
    states = states.double()  # in float32, the rounding of `cdist` is as large as the distance to a close neighbour
    spread = states.std(0)
    states = (states - states[0]) / spread.where(spread > 0, 1)
    distances = torch.cdist(states, states[:COMPARED])
    distance = distances.topk(min(NEIGHBOUR, len(states)), largest=False).values[:, -1]
    return (distance / distance.mean()).nan_to_num(1).clamp(max=LARGEST).float()


def novelty_bonus(rows: Rows, value: float) -> Tensor:
    """Return a reward for each row, such that staying for ever among states of mean novelty is worth `value`.

    An episode's end counts as staying in its last state, so the bonus makes ending neither better nor worse.
    """
    newest = torch.cat([part[:, :, 0].flatten(1) for part in rows["next_observation"].values()], 1)
    pieces = newest.tensor_split(math.ceil(len(newest) / ROWS_AT_ONCE))
    return value * (1 - rows["discount"]) * torch.cat([novelty(piece) for piece in pieces])
