"""From a round's sample to each update's batch."""

from typing import NamedTuple

import torch
from torch import Tensor

from lit_tennis.core.spaces import Spaces
from lit_tennis.experience.rounds import Round
from lit_tennis.learning.agent import Agent


class Batch(NamedTuple):
    """One update's rows, with normalised observations and actions within [-1, 1]."""

    observation: Tensor
    action: Tensor
    reward: Tensor
    discount: Tensor
    next_observation: Tensor
    white_noise: Tensor | None = None
    weight: Tensor | None = None


def batches_of(round_: Round, agent: Agent, with_noise: bool) -> list[Batch]:
    """Do once for a whole round what would otherwise cost each update a few small operations."""
    assert round_.batches
    columns = {key: round_.batches[key] for key in Batch._fields if key in round_.batches}
    for key in ("observation", "next_observation"):
        columns[key] = agent.normalised(columns[key])
    if agent.return_scale:
        columns["reward"] = agent.return_scale(columns["reward"], columns["discount"], round_.returns)
    if with_noise:
        shape, device = columns["action"].shape, columns["action"].device
        generator = torch.Generator(device).manual_seed(round_.noise_seed)
        columns["white_noise"] = torch.randn(shape, generator=generator, device=device)
    return [Batch(**dict(zip(columns, values, strict=True))) for values in zip(*columns.values(), strict=True)]


def example_batch(spaces: Spaces, rows: int, device: torch.device, *, with_noise: bool, with_weights: bool) -> Batch:
    """Made-up rows of the right shapes, to trace a loss with."""
    generator = torch.Generator().manual_seed(0)

    def column(*size: int) -> Tensor:
        return torch.rand(rows, *size, generator=generator).to(device)

    seen, acted = spaces.observation_size, spaces.action_size
    extras = column(acted) if with_noise else None, column() if with_weights else None
    return Batch(column(seen), column(acted), column(), column(), column(seen), *extras)
