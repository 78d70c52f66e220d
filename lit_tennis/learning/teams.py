"""Joint rows and their networks: several actors, and critics that may see a whole team (Lowe et al. 2017).

A joint row holds a whole court, but still belongs to one seat, and has that seat's reward and discount. The networks
take and give what a single agent's do, so the update is the same.
"""

import itertools
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from lit_tennis.core.spaces import Spaces
from lit_tennis.policy import MLP, Network


class JointRows:
    """The columns of a joint row.

    observation: for each seat what its actor sees and what only critics do; the state; who is in play; whose row it is
    action: each seat's
    """

    def __init__(self, court: Spaces, hidden: list[int]) -> None:
        """`court` is as the actors see it, and `hidden` gives the size of the rest for each seat."""
        self.court, self.seats = court, len(court.seats)
        seen = [seat.spaces.observation_size for seat in court.seats]
        sizes = [*map(sum, zip(seen, hidden, strict=True)), court.state_size, self.seats, 1]
        *self.known, self.state, self.in_play, last = _columns(sizes)
        self.observed = [slice(each.start, each.start + size) for each, size in zip(self.known, seen, strict=True)]
        self.acted = _columns([seat.spaces.action_size for seat in court.seats])
        self.spaces = Spaces(last.stop, (-1.0,) * self.acted[-1].stop, (1.0,) * self.acted[-1].stop)


class JointActor(nn.Module):
    """Every seat's action, each from its own observation alone. It is zero for a seat that is out of play."""

    def __init__(self, actors: list[nn.Module], groups: list[list[int]], rows: JointRows) -> None:
        super().__init__()
        self.actors, self.groups, self.observed = nn.ModuleList(actors), groups, rows.observed
        self.in_play = rows.in_play.start

    def forward(self, observation: Tensor) -> Tensor:
        actions: dict[int, Tensor] = {}
        for actor, seats in zip(self.actors, self.groups, strict=True):
            outputs = actor(torch.cat([observation[:, self.observed[seat]] for seat in seats]))
            actions |= zip(seats, outputs.chunk(len(seats)), strict=True)
        return torch.cat([actions[seat] * observation[:, self.in_play + seat, None] for seat in sorted(actions)], 1)


class SeatCritic(nn.Module):
    """The value of a row to its own seat. One network serves every seat, and is told which policy plays it.

    Each table has a line for each seat. Padding points to a column of zeros, which is added after a row's last.
    """

    seen: Tensor
    seen_if: Tensor
    acted: Tensor
    acted_if: Tensor
    is_own: Tensor
    identity: Tensor

    def __init__(
        self, network: Network, outputs: int, groups: list[list[int]], rows: JointRows, centralised: bool
    ) -> None:
        super().__init__()
        lines = [_line(seat, _in_view(seat, groups, rows.court, centralised), rows) for seat in range(rows.seats)]
        sizes = {"acted": rows.spaces.action_size}
        for name in lines[0]:
            padding = sizes.get(name, rows.spaces.observation_size)
            table = nn.utils.rnn.pad_sequence([torch.tensor(line[name]) for line in lines], True, padding)
            self.register_buffer(name, table, persistent=False)
        self.register_buffer("is_own", self.acted_if == torch.arange(rows.seats)[:, None] + rows.in_play.start, False)
        identity = torch.tensor([[seat in seats for seats in groups] for seat in range(rows.seats)])
        self.register_buffer("identity", identity.float(), persistent=False)

        actions = self.acted.shape[1]
        spaces = Spaces(self.seen.shape[1] + len(groups), (-1.0,) * actions, (1.0,) * actions)
        plain = replace(network, change_gains=None) if isinstance(network, MLP) else network  # this is no one stack
        self.critic = plain.critic(spaces, outputs)

    def forward(self, observation: Tensor, action: Tensor) -> Tensor:
        seat = observation[:, -1].long()
        observation, action = nn.functional.pad(observation, [0, 1]), nn.functional.pad(action, [0, 1])
        seen = observation.gather(1, self.seen[seat]) * observation.gather(1, self.seen_if[seat])
        acted = action.gather(1, self.acted[seat]) * observation.gather(1, self.acted_if[seat])
        acted = torch.where(self.is_own[seat], acted, acted.detach())  # an actor climbs its own seat's value alone
        return self.critic(torch.cat([seen, self.identity[seat]], 1), acted)


def _columns(sizes: list[int]) -> list[slice]:
    return list(itertools.starmap(slice, itertools.pairwise(itertools.accumulate(sizes, initial=0))))


def _in_view(seat: int, groups: list[list[int]], court: Spaces, centralised: bool) -> list[int]:
    """By policy. A seat comes first among its policy's, so that those seats all look alike to the critic."""
    if not centralised:
        return [seat]
    ordered = (np.roll(seats, -seats.index(seat) if seat in seats else 0).tolist() for seats in groups)
    return [other for seats in ordered for other in seats if court.seats[other].team == court.seats[seat].team]


def _line(seat: int, in_view: list[int], rows: JointRows) -> dict[str, list[int]]:
    """The columns that a seat's critic reads, each with the column that says whether its owner is in play."""

    def owned(columns: slice, owner: int) -> list[tuple[int, int]]:
        return [(column, rows.in_play.start + owner) for column in range(columns.start, columns.stop)]

    observed = [seat] if rows.court.state_size else in_view
    seen = owned(rows.state, seat) + [pair for other in observed for pair in owned(rows.known[other], other)]
    seen += [(rows.in_play.start + other,) * 2 for other in in_view]
    acted = [pair for other in in_view for pair in owned(rows.acted[other], other)]
    names = ("seen", "seen_if", "acted", "acted_if")
    return dict(zip(names, map(list, [*zip(*seen, strict=True), *zip(*acted, strict=True)]), strict=True))
