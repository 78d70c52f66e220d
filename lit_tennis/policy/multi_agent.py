"""Several policies on one court, each playing its own agents."""

from typing import Any, Literal

import torch
from torch import Tensor, nn

from lit_tennis.core.errors import require
from lit_tennis.core.layouts import PICTURE_SIZE
from lit_tennis.core.spaces import Spaces
from lit_tennis.policy.networks import Network
from lit_tennis.policy.policy import Policy

PolicyPer = Literal["spaces", "kind", "agent"]


class MultiAgentPolicy(nn.Module):
    """This maps a court's observations to its actions, padded as its `Spaces` are. Each member sees only its own."""

    def __init__(self, spaces: Spaces, groups: list[list[int]], members: list[Policy]) -> None:
        super().__init__()
        self.members, self.groups = nn.ModuleList(members), groups
        self.frame_size, self.history = members[0].frame_size, members[0].history
        self.rows, self.action_size = spaces.rows, spaces.action_size
        self.observation_size = (spaces.observation_size + spaces.past_actions) * self.history
        self.wait_for_frames, self.fill_frames = members[0].wait_for_frames, members[0].fill_frames

    def forward(self, observation: Tensor) -> Tensor:
        """Map [..., rows, observation_size] to [..., rows, action_size]."""
        if (
            observation.dim() < 2
            or observation.shape[-2] != self.rows
            or observation.shape[-1] != self.observation_size
        ):
            raise ValueError(f"this policy takes a whole court: {self.rows} rows of {self.observation_size} values")
        idle = observation.new_zeros(list(observation.shape[:-2]) + [self.action_size])  # noqa: RUF005 (TorchScript)
        actions = [idle for _ in range(self.rows)]
        for index, member in enumerate(self.members):
            for agent in self.groups[index]:
                action = member(observation.select(-2, agent)[..., : member.observation_size])
                actions[agent] = nn.functional.pad(action, [0, self.action_size - action.shape[-1]])
        return torch.stack(actions, -2)


AnyPolicy = Policy | MultiAgentPolicy


def policy_groups(spaces: Spaces, policy_per: PolicyPer = "spaces") -> dict[str, list[int]]:
    """Return the agents that each policy plays, named by their kind or, if that is shared, their first."""
    require(policy_per in ("spaces", "kind", "agent"), "model.policy_per must be spaces, kind or agent")
    also = {"spaces": "", "kind": "kind", "agent": "name"}[policy_per]
    groups = spaces.grouped(
        lambda agent: (repr(agent.spaces), agent.spaces.sensors, getattr(agent, also, None))
    ).values()
    firsts = [spaces.agents[agents[0]] for agents in groups]
    by_kind = policy_per != "agent" and len({agent.kind for agent in firsts}) == len(firsts)
    return {agent.kind if by_kind else agent.name: agents for agent, agents in zip(firsts, groups, strict=True)}


def is_multi_agent(spaces: Spaces, policy_per: PolicyPer = "spaces") -> bool:
    return spaces.is_padded or len(policy_groups(spaces, policy_per)) > 1


def make_policy(
    spaces: Spaces, network: Network, policy_per: PolicyPer = "spaces", picture_size: int = PICTURE_SIZE, **options: Any
) -> AnyPolicy:
    """`options` are the further arguments of `Policy`. It takes pictures that were shrunk to this size."""
    small = spaces.shrunk(picture_size)
    if not is_multi_agent(spaces, policy_per):
        return Policy(small, network, **options)
    groups = list(policy_groups(spaces, policy_per).values())
    return MultiAgentPolicy(
        small, groups, [Policy(small.agents[agents[0]].spaces, network, **options) for agents in groups]
    )


def members_of(policy: Any) -> list[Any]:
    """Return a team's policies, or the one policy. It may be a scripted module."""
    return list(policy.members.children()) if hasattr(policy, "members") else [policy]
