"""From a round's sample to each update's batch."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from lit_tennis.core.spaces import Spaces
from lit_tennis.experience.replay.views import Rows
from lit_tennis.experience.rounds import Round
from lit_tennis.learning.encoder import Encoder
from lit_tennis.learning.scale import ReturnScale

BOOKKEEPING = ("index", "slot", "last_slot", "seat", "in_play", "next_in_play")


class Batch(NamedTuple):
    """One update's rows, with normalised observations and actions within [-1, 1]."""

    observation: Tensor
    action: Tensor
    reward: Tensor
    discount: Tensor
    next_observation: Tensor
    white_noise: Tensor | None = None
    weight: Tensor | None = None
    extra: Any = None
    """The columns that a user's views have added, by name."""

    def tensors(self) -> dict[str, Tensor]:
        return {name: column for name, column in self._asdict().items() if isinstance(column, Tensor)}


def batches_of(round_: Round, encoder: Encoder, scale: ReturnScale | None, with_noise: bool) -> list[Batch]:
    """Do once for a whole round what would otherwise cost each update a few small operations."""
    assert round_.rows
    whole = as_batch(round_.rows, encoder)
    if scale:
        whole = whole._replace(reward=scale(whole.reward, whole.discount, round_.returns))
    if with_noise:
        generator = torch.Generator(device := whole.action.device).manual_seed(round_.noise_seed)
        whole = whole._replace(white_noise=torch.randn(whole.action.shape, generator=generator, device=device))
    columns, extra = _by_update(whole.tensors(), round_.updates), _by_update(whole.extra or {}, round_.updates)
    return [Batch(**own, extra=more or None) for own, more in zip(columns, extra, strict=True)]


def as_batch(rows: Rows, encoder: Encoder) -> Batch:
    def extra(column: Any) -> Tensor:
        if isinstance(column, dict):  # of named parts, as an observation is
            return encoder.observation(column, rows["in_play"], rows["seat"])
        return column.to(rows["reward"].device)

    return Batch(
        encoder.observation(rows["observation"], rows["in_play"], rows["seat"]),
        encoder.action(rows["action"]),
        rows["reward"],
        rows["discount"],
        encoder.observation(rows["next_observation"], rows["next_in_play"], rows["seat"]),
        weight=rows.get("weight"),
        extra={name: extra(rows[name]) for name in rows.keys() - {*Batch._fields, *BOOKKEEPING}},
    )


def _by_update(columns: dict[str, Tensor], updates: int) -> list[dict[str, Tensor]]:
    split = {name: column.contiguous().chunk(updates) for name, column in columns.items()}
    return [{name: chunks[update] for name, chunks in split.items()} for update in range(updates)]


def example_batch(spaces: Spaces, rows: int, device: torch.device, *, with_noise: bool, with_weights: bool) -> Batch:
    """Made-up rows of the right shapes, to trace a loss with."""
    generator = torch.Generator().manual_seed(0)

    def column(*size: int) -> Tensor:
        return torch.rand(rows, *size, generator=generator).to(device)

    seen, acted = spaces.observation_size, spaces.action_size
    extras = column(acted) if with_noise else None, column() if with_weights else None
    return Batch(column(seen), column(acted), column(), column(), column(seen), *extras)
