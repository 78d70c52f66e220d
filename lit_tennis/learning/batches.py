"""From a round's sample to each update's batch."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lit_tennis.experience.replay.views import Rows
from lit_tennis.experience.rounds import DataSpec, Round
from lit_tennis.learning.images import ImageInput, pictures_of
from lit_tennis.learning.rows import RowLayout
from lit_tennis.learning.scale import ReturnScale

BOOKKEEPING = ("index", "slot", "last_slot", "seat", "in_play", "next_in_play")


class Batch(NamedTuple):
    """This is one update's rows, with normalised observations and actions within [-1, 1]."""

    observation: Tensor
    action: Tensor
    reward: Tensor
    discount: Tensor
    next_observation: Tensor
    white_noise: Tensor | None = None
    weight: Tensor | None = None
    cloning: Tensor | None = None
    """With goals or demonstrations, this says how firmly the actor is held to each row's action."""
    pictures: Tensor | None = None
    next_pictures: Tensor | None = None
    """These two are normalised and shifted, side by side. An objective finds their features within the observations."""
    extra: Any = None
    """These are the columns that a user's views have added, by name."""

    def tensors(self) -> dict[str, Tensor]:
        return {name: each for name, each in zip(self._fields[:-1], self, strict=False) if each is not None}


class Batches:
    """These are the batches of a round's updates. `whole` has their rows one after another."""

    def __init__(
        self, whole: Batch, updates: int, pictures: Callable[[slice], dict[str, Tensor]] | None = None
    ) -> None:
        """`pictures` gives those of some rows. As floats, a whole round's would be far larger than the cache."""
        self.whole, self.updates, self.rows, self.pictures = whole, updates, len(whole.reward) // updates, pictures

    def __getitem__(self, update: int) -> Batch:
        own = slice(update * self.rows, (update + 1) * self.rows)
        extra = {name: column[own] for name, column in self.whole.extra.items()} if self.whole.extra else None
        columns = {name: column[own] for name, column in self.whole.tensors().items()}
        return Batch(**columns, **self.pictures(own) if self.pictures else {}, extra=extra)

    def pieces(self) -> Iterator["Batches"]:
        """Yield the batches in order, in as few pieces as can each hold all of their columns in `whole`."""
        return (Batches(batch, 1) for batch in self) if self.pictures else iter([self])

    def __iter__(self) -> Iterator[Batch]:
        return map(self.__getitem__, range(self.updates))


def batches_of(round_: Round, layout: RowLayout, scale: ReturnScale | None, with_noise: bool) -> Batches:
    """Do once for a whole round what would otherwise cost each update a few small operations."""
    assert round_.rows
    rows, whole = round_.rows, as_batch(round_.rows, layout)
    if scale:
        whole = whole._replace(reward=scale(whole.reward, whole.discount, round_.returns))
    if with_noise:
        generator = torch.Generator(device := whole.action.device).manual_seed(round_.noise_seed)
        whole = whole._replace(white_noise=torch.randn(whole.action.shape, generator=generator, device=device))
    whole = whole._replace(**{name: each.float().contiguous() for name, each in whole.tensors().items()})
    if not layout.images:
        return Batches(whole, round_.updates)
    draws = 2 * torch.rand(len(whole.reward), 2, 2, generator=torch.Generator().manual_seed(~round_.noise_seed)) - 1
    draws = draws.to(whole.reward.device)  # once, since a copy to a GPU waits for all that it has to do
    return Batches(whole, round_.updates, lambda own: pictures_in(rows, layout.images, own, draws[own]))


def pictures_in(rows: Rows, images: Sequence[ImageInput], own: slice, draws: Tensor | None = None) -> dict[str, Tensor]:
    """Return a batch's two columns of pictures. `draws`, [rows, 2, 2], shift each."""
    return {
        f"{when}pictures": pictures_of(
            images,
            {image.part: rows[f"{when}observation"][image.part][own] for image in images},
            None if draws is None else draws[:, number],
        )
        for number, when in enumerate(("", "next_") if images else ())
    }


def as_batch(rows: Rows, layout: RowLayout) -> Batch:
    def extra(column: Any) -> Tensor:
        if isinstance(column, dict):  # of named parts, as an observation is
            return layout.observation(column, rows["in_play"], rows["seat"])
        return column.to(rows["reward"].device)

    return Batch(
        layout.observation(rows["observation"], rows["in_play"], rows["seat"]),
        layout.action(rows["action"]),
        rows["reward"],
        rows["discount"],
        layout.observation(rows["next_observation"], rows["next_in_play"], rows["seat"]),
        weight=rows.get("weight"),
        cloning=rows.get("cloning"),
        extra={name: extra(rows[name]) for name in rows.keys() - {*Batch._fields, *BOOKKEEPING}},
    )


def example_batch(layout: RowLayout, spec: DataSpec, device: torch.device, *, with_noise: bool) -> Batch:
    """Return made-up rows of the right shapes, to trace a loss with."""
    generator = torch.Generator().manual_seed(0)

    def column(*size: int) -> Tensor:
        return torch.rand(spec.batch_size, *size, generator=generator).to(device)

    seen, acted, images = layout.spaces.observation_size, layout.spaces.action_size, layout.images
    extras = [column(acted) if with_noise else None]
    extras += [column() if is_there else None for is_there in (spec.is_weighted, spec.clones)]
    pixels = sum(math.prod(image.camera.shape) for image in images)
    extras += [column(pixels), column(pixels)] if images else []
    return Batch(column(seen), column(acted), column(), column(), column(seen), *extras)
