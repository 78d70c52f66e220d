"""From a round's sample to each update's batch."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lit_tennis.core.spaces import Spaces
from lit_tennis.experience.replay.views import Rows
from lit_tennis.experience.rounds import Lesson, Round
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
    cloning: Tensor | None = None
    """With goals or demonstrations, how firmly the actor is held to each row's action."""
    extra: Any = None
    """The columns that a user's views have added, by name."""

    def tensors(self) -> dict[str, Tensor]:
        return {name: each for name, each in zip(self._fields[:-1], self, strict=False) if each is not None}


class Batches:
    """Those of a round's updates. `whole` has their rows one after another."""

    def __init__(self, whole: Batch, updates: int) -> None:
        self.whole, self.updates, self.rows = whole, updates, len(whole.reward) // updates

    def __getitem__(self, update: int) -> Batch:
        own = slice(update * self.rows, (update + 1) * self.rows)
        extra = {name: column[own] for name, column in self.whole.extra.items()} if self.whole.extra else None
        return Batch(**{name: column[own] for name, column in self.whole.tensors().items()}, extra=extra)

    def __iter__(self) -> Iterator[Batch]:
        return map(self.__getitem__, range(self.updates))


def batches_of(round_: Round, encoder: Encoder, scale: ReturnScale | None, with_noise: bool) -> Batches:
    """Do once for a whole round what would otherwise cost each update a few small operations."""
    assert round_.rows
    whole = as_batch(round_.rows, encoder)
    if scale:
        whole = whole._replace(reward=scale(whole.reward, whole.discount, round_.returns))
    if with_noise:
        generator = torch.Generator(device := whole.action.device).manual_seed(round_.noise_seed)
        whole = whole._replace(white_noise=torch.randn(whole.action.shape, generator=generator, device=device))
    return Batches(
        whole._replace(**{name: each.float().contiguous() for name, each in whole.tensors().items()}), round_.updates
    )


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
        cloning=rows.get("cloning"),
        extra={name: extra(rows[name]) for name in rows.keys() - {*Batch._fields, *BOOKKEEPING}},
    )


def example_batch(spaces: Spaces, lesson: Lesson, device: torch.device, *, with_noise: bool) -> Batch:
    """Made-up rows of the right shapes, to trace a loss with."""
    generator = torch.Generator().manual_seed(0)

    def column(*size: int) -> Tensor:
        return torch.rand(lesson.batch_size, *size, generator=generator).to(device)

    seen, acted = spaces.observation_size, spaces.action_size
    extras = [column(acted) if with_noise else None]
    extras += [column() if is_there else None for is_there in (lesson.is_weighted, lesson.clones)]
    return Batch(column(seen), column(acted), column(), column(), column(seen), *extras)
