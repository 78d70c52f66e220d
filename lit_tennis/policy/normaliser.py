"""Observation normalisation. Replay holds raw observations, so moving statistics never make it stale."""

import math
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

from lit_tennis.core.errors import require, require_positive

SumOverRanks = Callable[[Tensor], Tensor]
INHERITED_ROWS = 1_000_000
STRAYS = 2  # of each input, so many of the furthest readings are drawn in to twice the next
KNEE = 150  # with this factor, the knee of a normal distribution lies at nine standard deviations
LEAST_READINGS = 200  # from which to find one
LEAST_REACH = 10  # deviations. A tighter clip is meant to cut readings off.
LARGEST = torch.finfo(torch.float32).max
ROUNDING, TINY = torch.finfo(torch.float32).eps, torch.finfo(torch.float32).tiny


class Normaliser(nn.Module):
    """It gives (compressed observation - mean) / scale, clipped, and starts as the identity."""

    centre: Tensor
    knee: Tensor
    """Beyond this distance from the centre, a reading counts by its logarithm."""
    furthest: Tensor
    """These are each input's largest distances from the centre so far."""

    mean: Tensor
    scale: Tensor
    clip: Tensor
    count: Tensor
    variance: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("scale", torch.ones(size))
        self.register_buffer("clip", torch.tensor(LARGEST))
        self.register_buffer("centre", torch.zeros(size))
        self.register_buffer("knee", torch.full((size,), LARGEST))
        self.register_buffer("furthest", torch.zeros(STRAYS + 1, size))
        self.register_buffer("count", torch.zeros(size))
        self.register_buffer("variance", torch.zeros(size))

    def forward(self, observation: Tensor) -> Tensor:
        return ((self.compressed(observation) - self.mean) / self.scale).clamp(-self.clip, self.clip)

    def compressed(self, observation: Tensor) -> Tensor:
        inner = observation.clamp(self.centre - self.knee, self.centre + self.knee)
        signed_knee = torch.where(observation < inner, -self.knee, self.knee)
        return inner + signed_knee * (1 + (observation - inner) / signed_knee).log()


class Statistics(ABC):
    """This says where a normaliser's mean and scale come from."""

    game: str | None = None

    @abstractmethod
    def initialise(self, normaliser: Normaliser) -> None: ...

    def inherit(self, normaliser: Normaliser) -> None:  # noqa: B027
        """Take over a normaliser that another run has left."""

    def begin(self, normaliser: Normaliser, observations: Tensor, sum_over_ranks: SumOverRanks) -> None:  # noqa: B027
        """See the first observations of a fit, just before `update` does."""

    def update(self, normaliser: Normaliser, observations: Tensor, sum_over_ranks: SumOverRanks) -> None:  # noqa: B027
        """Learn from newly collected observations, [rows, size]."""


@dataclass
class FixedStatistics(Statistics):
    """This is a given mean and scale.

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
    """These are the mean and standard deviation of everything collected so far. A recurring reading is never clipped.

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
            normaliser.centre.copy_(normaliser.mean)
            normaliser.variance.copy_(normaliser.scale**2)

    def begin(self, normaliser: Normaliser, observations: Tensor, sum_over_ranks: SumOverRanks) -> None:
        _find_knees(normaliser, observations, partial(_mean_over_ranks, sum_over_ranks))

    def update(self, normaliser: Normaliser, observations: Tensor, sum_over_ranks: SumOverRanks) -> None:
        # In float32, a mean far from zero would swamp the variance.
        from_centre = normaliser.compressed(observations).double() - normaliser.centre
        distances = torch.cat([normaliser.furthest, from_centre.abs().float()])
        reach = normaliser.furthest.copy_(_mean_over_ranks(sum_over_ranks, distances.topk(STRAYS + 1, 0).values))[
            -1
        ].double()
        offset = normaliser.centre + from_centre.clamp(-2 * reach, 2 * reach) - normaliser.mean
        rows, total, squares = sum_over_ranks(torch.stack([torch.ones_like(offset), offset, offset**2]).sum(1))
        count = normaliser.count + rows
        shift = total / count
        variance = (normaliser.count * normaliser.variance + squares) / count - shift**2
        normaliser.count.copy_(count)
        normaliser.variance.copy_(variance)
        normaliser.mean += shift
        varies = variance > (ROUNDING * normaliser.mean.double()) ** 2 + TINY
        scale = variance.sqrt().maximum(reach / max(self.clip, LEAST_REACH))  # so that a rare reading is not clipped
        normaliser.scale.copy_(scale.where(varies, 1.0))  # a constant stays unscaled


def _mean_over_ranks(sum_over_ranks: SumOverRanks, values: Tensor) -> Tensor:
    known = values.isfinite()  # a rank may have no rows
    return sum_over_ranks(values.where(known, 0)) / sum_over_ranks(known.to(values.dtype))


def _find_knees(normaliser: Normaliser, rows: Tensor, mean_over_ranks: Callable[[Tensor], Tensor]) -> None:
    """Where a system blows up under random play, what matters is tiny beside the spread of its readings.

    So the knee lies closer in, the further the largest tenth of the distances lie beyond the nearest quarter.
    """
    rows = torch.cat([rows, rows.new_full((1, rows.shape[1]), torch.nan)])  # there may be none
    is_new = normaliser.count == 0
    centre = mean_over_ranks(rows.nanmedian(0).values).where(is_new, normaliser.centre)
    distance = (rows - normaliser.centre.copy_(centre)).abs()
    distance = distance.where(distance > 10 * ROUNDING * normaliser.centre.abs(), torch.nan).sort(0).values
    known = distance.isfinite().sum(0, keepdim=True)
    near, far = (distance.gather(0, (share * known).long())[0] for share in (0.25, 0.9))
    knee = mean_over_ranks((KNEE * near * (near / far)).where(known[0] >= LEAST_READINGS, torch.nan))
    normaliser.knee.copy_(knee.clamp(min=TINY).nan_to_num(LARGEST).where(is_new, normaliser.knee))
