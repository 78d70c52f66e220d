"""Joint rows and their networks: several actors, and critics that may see a whole team (Lowe et al. 2017).

A joint row holds a whole court, but still belongs to one agent, and has that agent's reward and discount. The networks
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
    """This lays out the columns of a joint row.

    observation: for each agent what its actor sees and what only critics do; the state; who is in play; whose row it is
    action: each agent's
    """

    def __init__(self, court: Spaces, hidden: list[int]) -> None:
        """`court` is as the actors see it, and `hidden` gives the size of the rest for each agent."""
        self.court, self.agents = court, len(court.agents)
        seen = [agent.spaces.observation_size for agent in court.agents]
        sizes = [*map(sum, zip(seen, hidden, strict=True)), court.state_size, self.agents, 1]
        *self.known, self.state, self.in_play, last = _columns(sizes)
        self.observed = [slice(each.start, each.start + size) for each, size in zip(self.known, seen, strict=True)]
        self.acted = _columns([agent.spaces.action_size for agent in court.agents])
        self.spaces = Spaces(last.stop, (-1.0,) * self.acted[-1].stop, (1.0,) * self.acted[-1].stop)


class JointActor(nn.Module):
    """This gives every agent's action, each from its own observation alone. It is zero for one out of play."""

    def __init__(self, actors: list[nn.Module], groups: list[list[int]], rows: JointRows) -> None:
        super().__init__()
        self.actors, self.groups, self.observed = nn.ModuleList(actors), groups, rows.observed
        self.in_play = rows.in_play.start

    def forward(self, observation: Tensor) -> Tensor:
        actions: dict[int, Tensor] = {}
        for actor, agents in zip(self.actors, self.groups, strict=True):
            outputs = actor(torch.cat([observation[:, self.observed[agent]] for agent in agents]))
            actions |= zip(agents, outputs.chunk(len(agents)), strict=True)
        return torch.cat([actions[agent] * observation[:, self.in_play + agent, None] for agent in sorted(actions)], 1)


class AgentCritic(nn.Module):
    """This values a row for its own agent. One network serves every agent, and is told which policy plays it.

    Each table has a line for each agent. Padding points to a column of zeros, which is added after a row's last.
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
        lines = [_line(agent, _in_view(agent, groups, rows.court, centralised), rows) for agent in range(rows.agents)]
        sizes = {"acted": rows.spaces.action_size}
        for name in lines[0]:
            padding = sizes.get(name, rows.spaces.observation_size)
            table = nn.utils.rnn.pad_sequence([torch.tensor(line[name]) for line in lines], True, padding)
            self.register_buffer(name, table, persistent=False)
        self.register_buffer("is_own", self.acted_if == torch.arange(rows.agents)[:, None] + rows.in_play.start, False)
        identity = torch.tensor([[agent in agents for agents in groups] for agent in range(rows.agents)])
        self.register_buffer("identity", identity.float(), persistent=False)

        actions = self.acted.shape[1]
        spaces = Spaces(self.seen.shape[1] + len(groups), (-1.0,) * actions, (1.0,) * actions)
        plain = replace(network, change_gains=None) if isinstance(network, MLP) else network  # this is no one stack
        self.critic = plain.critic(spaces, outputs)

    def forward(self, observation: Tensor, action: Tensor) -> Tensor:
        agent = observation[:, -1].long()
        observation, action = nn.functional.pad(observation, [0, 1]), nn.functional.pad(action, [0, 1])
        seen = observation.gather(1, self.seen[agent]) * observation.gather(1, self.seen_if[agent])
        acted = action.gather(1, self.acted[agent]) * observation.gather(1, self.acted_if[agent])
        acted = torch.where(self.is_own[agent], acted, acted.detach())  # an actor climbs its own agent's value alone
        return self.critic(torch.cat([seen, self.identity[agent]], 1), acted)


def _columns(sizes: list[int]) -> list[slice]:
    return list(itertools.starmap(slice, itertools.pairwise(itertools.accumulate(sizes, initial=0))))


def _in_view(agent: int, groups: list[list[int]], court: Spaces, centralised: bool) -> list[int]:
    """Return the agents that a critic sees, by policy. Its own comes first, so that a policy's agents look alike."""
    if not centralised:
        return [agent]
    ordered = (np.roll(agents, -agents.index(agent) if agent in agents else 0).tolist() for agents in groups)
    return [other for agents in ordered for other in agents if court.agents[other].team == court.agents[agent].team]


def _line(agent: int, in_view: list[int], rows: JointRows) -> dict[str, list[int]]:
    """Return the columns that an agent's critic reads, each with the column that says whether its owner is in play."""

    def owned(columns: slice, owner: int) -> list[tuple[int, int]]:
        return [(column, rows.in_play.start + owner) for column in range(columns.start, columns.stop)]

    observed = [agent] if rows.court.state_size else in_view
    seen = owned(rows.state, agent) + [pair for other in observed for pair in owned(rows.known[other], other)]
    seen += [(rows.in_play.start + other,) * 2 for other in in_view]
    acted = [pair for other in in_view for pair in owned(rows.acted[other], other)]
    names = ("seen", "seen_if", "acted", "acted_if")
    return dict(zip(names, map(list, [*zip(*seen, strict=True), *zip(*acted, strict=True)]), strict=True))
