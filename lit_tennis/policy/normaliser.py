"""Observation normalisation. Replay holds raw observations, so moving statistics never make it stale."""

import math
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from lit_tennis.core.errors import require, require_positive

INHERITED_ROWS = 1_000_000
STRAY_DEVIATIONS = 10
ROUNDING, TINY = torch.finfo(torch.float32).eps, torch.finfo(torch.float32).tiny


class Normaliser(nn.Module):
    """(observation - mean) / scale, clipped. It starts as the identity."""

    mean: Tensor
    scale: Tensor
    clip: Tensor
    count: Tensor
    variance: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("scale", torch.ones(size))
        self.register_buffer("clip", torch.tensor(torch.finfo(torch.float32).max))
        self.register_buffer("count", torch.zeros(size))
        self.register_buffer("variance", torch.zeros(size))

    def forward(self, observation: Tensor) -> Tensor:
        return ((observation - self.mean) / self.scale).clamp(-self.clip, self.clip)


class Statistics(ABC):
    """Where a normaliser's mean and scale come from."""

    game: str | None = None

    @abstractmethod
    def initialise(self, normaliser: Normaliser) -> None: ...

    def inherit(self, normaliser: Normaliser) -> None:  # noqa: B027
        """Take over a normaliser that another run has left."""

    def update(self, normaliser: Normaliser, observations: Tensor, sum_over_ranks: Callable[[Tensor], Tensor]) -> None:  # noqa: B027
        """Learn from newly collected observations, [rows, size]."""


@dataclass
class FixedStatistics(Statistics):
    """A given mean and scale.

    Args:
        mean: One value for each input, or for each value of one frame in a stack.
        scale: The divisors, as many as `mean`.
        game: The game that they were measured on, such as `tennis`. Any other task is then refused.
    """

    mean: list[float]
    scale: list[float]
    game: str | None = None

    def __post_init__(self) -> None:
        require(0 < len(self.mean) == len(self.scale), "model.normalise: mean and scale must have the same length")
        require(all(map(math.isfinite, self.mean)), "model.normalise.mean must be finite")
        for value in self.scale:
            require_positive("model.normalise.scale", value)

    def initialise(self, normaliser: Normaliser) -> None:
        size = len(normaliser.mean)
        frames, rest = divmod(size, len(self.mean))
        require(not rest, f"model.normalise.mean has {len(self.mean)} values, but the task has {size} observations")
        normaliser.mean.copy_(torch.tensor(list(self.mean) * frames))
        normaliser.scale.copy_(torch.tensor(list(self.scale) * frames))

    def inherit(self, normaliser: Normaliser) -> None:
        own = Normaliser(len(normaliser.mean)).to(normaliser.mean.device)
        self.initialise(own)
        if not (own.mean.equal(normaliser.mean) and own.scale.equal(normaliser.scale)):
            warnings.warn(
                "model.normalise is not used: the other run's networks need its own statistics.", stacklevel=1
            )


@dataclass
class RunningStatistics(Statistics):
    """The mean and standard deviation of everything collected so far. No one reading can move them far.

    Args:
        clip: The largest normalised value, in standard deviations.
    """

    clip: float = 10.0

    def __post_init__(self) -> None:
        require_positive("model.normalise.clip", self.clip)

    def initialise(self, normaliser: Normaliser) -> None:
        normaliser.clip.fill_(self.clip)

    def inherit(self, normaliser: Normaliser) -> None:
        normaliser.clip.fill_(self.clip)
        if not normaliser.count.any():  # the statistics were fixed, and the first round must not sweep them away
            normaliser.count.fill_(INHERITED_ROWS)
            normaliser.variance.copy_(normaliser.scale**2)

    def update(self, normaliser: Normaliser, observations: Tensor, sum_over_ranks: Callable[[Tensor], Tensor]) -> None:
        # In float32, a mean far from zero would swamp the variance.
        offset = _without_strays(observations.double(), normaliser) - normaliser.mean
        rows, total, squares = sum_over_ranks(torch.stack([torch.ones_like(offset), offset, offset**2]).sum(1))
        count = normaliser.count + rows
        shift = total / count
        variance = (normaliser.count * normaliser.variance + squares) / count - shift**2
        normaliser.count.copy_(count)
        normaliser.variance.copy_(variance)
        normaliser.mean += shift
        normaliser.scale.copy_(torch.where(_varies(normaliser), variance.sqrt(), 1.0))  # a constant stays unscaled


def _varies(normaliser: Normaliser) -> Tensor:
    return normaliser.variance > (ROUNDING * normaliser.mean.double()) ** 2 + TINY


def _without_strays(rows: Tensor, normaliser: Normaliser) -> Tensor:
    """Each reading is drawn in to so many deviations. A change that lasts still widens the scale, geometrically.

    An input that has been constant has no deviation yet, so there the second furthest of these rows stands in for it.
    """
    centre, deviation = normaliser.mean.double(), normaliser.scale.double()
    own_centre, own_deviation = centre, torch.full_like(deviation, torch.inf)
    if len(rows) > 2:
        own_centre = rows.median(0).values
        own_deviation = (rows - own_centre).abs().topk(2, 0).values[1]
    varies = _varies(normaliser)
    centre, limit = centre.where(varies, own_centre), STRAY_DEVIATIONS * deviation.where(varies, own_deviation)
    return rows.clamp(centre - limit, centre + limit)
