"""From a sample's named parts to the flat, normalised rows that the networks read."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from lit_tennis.core.parts import Part
from lit_tennis.core.pictures import FEATURES
from lit_tennis.experience.replay.views import Rows
from lit_tennis.learning.teams import JointRows
from lit_tennis.learning.vision import Eye
from lit_tennis.policy.normaliser import Normaliser
from lit_tennis.policy.policy import as_changes, as_way_to_goal


class Input(NamedTuple):
    """Some parts of one seat's observation, which share a normaliser."""

    places: dict[str, int]
    """Each part, with the seat's place among those that have it."""
    history: int
    normaliser: Normaliser
    seat: int | None
    """Whose rows teach the normaliser, if not everyone's."""
    goals: tuple[int, int, int] = (0, 0, 0)
    """As its policy has them."""
    pictures: int = 0
    """How many follow its numbers."""

    def raw(self, observation: dict[str, Tensor]) -> Tensor:
        frames = [observation[name][:, place, : self.history].float() for name, place in self.places.items()]
        stack = torch.cat(frames, -1) if len(frames) > 1 else frames[0]
        return as_changes(as_way_to_goal(stack.mT.flatten(1), self.goals), self.history)


class Encoder:
    """A row is its inputs side by side. A joint row then says who is in play, and whose it is.

    The features of pictures are learnt, so their columns are left empty until an update fills them.
    """

    def __init__(self, inputs: list[Input], eyes: list[Eye], joint: JointRows | None) -> None:
        self.inputs, self.eyes, self.joint = inputs, eyes, joint
        self.normalisers = list(dict.fromkeys(each.normaliser for each in inputs if each.places))

    def observation(self, parts: dict[str, Tensor], in_play: Tensor, seat: Tensor) -> Tensor:
        columns = []
        for each in self.inputs:
            columns += [each.normaliser(each.raw(parts))] if each.places else []
            columns += [torch.zeros(len(seat), FEATURES * each.pictures, device=seat.device)] if each.pictures else []
        if self.joint:
            columns += [in_play[:, : self.joint.seats].float(), seat[:, None].float()]
        return torch.cat(columns, 1) if len(columns) > 1 else columns[0]

    def action(self, by_seat: Tensor) -> Tensor:
        if not self.joint:
            return by_seat[:, 0]
        return torch.cat([by_seat[:, seat, : own.stop - own.start] for seat, own in enumerate(self.joint.acted)], 1)

    def seen(self, rows: Rows) -> Iterator[tuple[Normaliser, Tensor]]:
        """Each normaliser, with what its own seats observed in these rows."""
        for normaliser in self.normalisers:
            own = [each for each in self.inputs if each.normaliser is normaliser]
            chosen = (slice(None) if each.seat is None else rows["seat"] == each.seat for each in own)
            yield (
                normaliser,
                torch.cat([each.raw(rows["observation"])[at] for each, at in zip(own, chosen, strict=True)]),
            )


def places_of(parts: dict[str, Part], seat: int, keys: Collection[str], *, among: bool) -> dict[str, int]:
    """The parts of a seat that are `among` those with these keys, or else those that are not."""
    return {
        name: part.rows.index(seat)
        for name, part in parts.items()
        if seat in part.rows and bool(part.path and part.path[0] in keys) == among
    }
