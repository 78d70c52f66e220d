"""Everything that learning changes: the networks, their targets, the unit of rewards, and the count of updates."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lit_tennis.core.describe import describe
from lit_tennis.core.errors import require
from lit_tennis.core.layouts import MASK
from lit_tennis.core.spaces import Spaces, parts_of
from lit_tennis.learning.algorithm import Algorithm
from lit_tennis.learning.batches import Batch
from lit_tennis.learning.images import DynamicsLoss, with_features
from lit_tennis.learning.objectives import Objective
from lit_tennis.learning.rows import RowLayout
from lit_tennis.learning.scale import ReturnScale
from lit_tennis.learning.teams import AgentCritic, JointActor
from lit_tennis.learning.weights import FlatWeights, flatten_
from lit_tennis.policy import ActionHead, FixedStatistics, Network, PictureEncoder, Policy, Statistics
from lit_tennis.policy.acting import LivePolicy
from lit_tennis.policy.heads import default_head
from lit_tennis.policy.multi_agent import is_multi_agent, make_policy, members_of, policy_groups
from lit_tennis.policy.policy import frozen_copy
from lit_tennis.policy.saving import describe_policy


class Critics(nn.ModuleList):
    def forward(self, observation: Tensor, action: Tensor) -> Tensor:
        """Return every critic's outputs, as [critics, batch, outputs] in float32."""
        return torch.stack([critic(observation, action) for critic in self]).float()


class FreeActionsCritic(nn.Module):
    """This critic cannot see the actions whose bounds are equal. An actor would climb its noise on them."""

    is_free: Tensor

    def __init__(self, critic: nn.Module, is_free: Tensor) -> None:
        super().__init__()
        self.critic = critic
        self.register_buffer("is_free", is_free.float(), persistent=False)

    def forward(self, observation: Tensor, action: Tensor) -> Tensor:
        return self.critic(observation, action * self.is_free)


class ActorOnOwnInputs(nn.Module):
    """This is an actor that is given the critics' rows, and sees only their first columns."""

    def __init__(self, actor: nn.Module, size: int) -> None:
        super().__init__()
        self.actor, self.size = actor, size

    def forward(self, observation: Tensor) -> Tensor:
        return self.actor(observation[:, : self.size])


class Networks(nn.Module):
    def __init__(
        self,
        spaces: Spaces,
        task: object,
        *,
        algorithm: Algorithm,
        network: Network,
        encoder: PictureEncoder,
        head: ActionHead | None,
        normalise: Statistics | None,
        scale_rewards: bool,
        centralised: bool,
        critic_only: Sequence[str] | None,
        objectives: Sequence[Objective] | None,
        **options: Any,
    ) -> None:
        """`options` are the further arguments of `make_policy`."""
        super().__init__()
        self.spaces, seen, is_fixed = spaces, actor_spaces(spaces, critic_only), isinstance(normalise, FixedStatistics)
        self.has_joint_rows = is_multi_agent(spaces, options["policy_per"]) or (centralised and len(spaces.agents) > 1)
        require(centralised or not spaces.state_size, "data.task.state needs model.centralised to be true")
        require(not (head and self.has_joint_rows), "model.head needs one policy for all, and no model.centralised")
        require(
            not is_fixed or (options["history"] == 1 and not (critic_only or spaces.has_pictures)),
            "model.normalise: FixedStatistics cannot serve data.history or model.critic_only, or pictures. "
            "Use RunningStatistics.",
        )
        options["relative_goals"] &= not is_fixed  # those are of the task's own values
        self.policy = make_policy(seen, network, encoder=encoder, head=head, **options)
        description = describe_policy(seen, network, task, critic_only or (), encoder, head, **options)
        self.live = LivePolicy(self.policy, seen, description)
        self.members: list[Policy] = members_of(self.policy)
        groups = list(policy_groups(seen, options["policy_per"]).values())
        by_agent = {agent: member for member, agents in zip(self.members, groups, strict=False) for agent in agents}
        shown = [by_agent[agent] for agent in sorted(by_agent)] if self.has_joint_rows else self.members
        self.rows = RowLayout(spaces.shrunk(options["picture_size"]), shown, critic_only or (), self.has_joint_rows)
        self.state_normaliser = self.rows.state_normaliser
        self.hidden_normalisers = nn.ModuleList(self.rows.hidden.values())
        for normaliser in self.rows.normalisers if normalise else ():
            normalise.initialise(normaliser)  # type: ignore[union-attr]
        # These two are the policy's own modules. As children, their weights would stand in a checkpoint twice.
        vars(self)["actor"], self.critics = self._build(network, algorithm, groups, centralised)
        vars(self)["vision"] = nn.ModuleList(image.camera.encoder for image in self.rows.images)
        self.head = default_head(seen.by_agent) if self.has_joint_rows else self.members[0].head
        # The targets stay in training mode: like the online networks, their batch norm uses the batch's statistics.
        self.target_actor, self.target_critics = frozen_copy(nn.ModuleList([self.actor, self.critics]))  # type: ignore[assignment]
        self.target_vision = frozen_copy(self.vision)
        self.has_branches = any(each.branches for each in seen.by_agent)
        self.dynamics = DynamicsLoss(self.rows.spaces) if self.rows.images else None
        self.objectives: Any = nn.ModuleList(objectives)
        for objective in objectives or ():
            objective.build(self.rows.spaces)
        self.return_scale = ReturnScale(*algorithm.value_range) if scale_rewards else None
        self.updates = 0
        self.actor_waits = 0  # for so many updates, while new critics learn what its actions are worth
        self.inherited = False  # whether its weights come from another run

    actor: nn.Module
    target_critics: Critics
    vision: nn.ModuleList
    """These are the encoders of pictures. Only the critics train them."""

    def _build(
        self, network: Network, algorithm: Algorithm, groups: list[list[int]], centralised: bool
    ) -> tuple[nn.Module, Critics]:
        """Return the actor and the critics, as they read a batch's rows."""
        actors, count = [member.actor for member in self.members], range(algorithm.critics)
        if joint := self.rows.joint:
            actor: nn.Module = JointActor(actors, groups, joint)
            critics = Critics(AgentCritic(network, algorithm.outputs, groups, joint, centralised) for _ in count)
        else:
            actor = ActorOnOwnInputs(actors[0], self.members[0].actor_inputs) if self.hidden_normalisers else actors[0]
            critics = Critics(network.critic(self.rows.spaces, algorithm.outputs) for _ in count)
        acting_in = self.spaces.by_agent if joint else [self.spaces]
        is_free = torch.from_numpy(np.concatenate([np.less(*each.bounds()) for each in acting_in]))
        return actor, critics if is_free.all() else Critics(FreeActionsCritic(critic, is_free) for critic in critics)

    def with_image_features(self, batch: Batch, *, learns: bool = False, looks_ahead: bool = True) -> Batch:
        """Fill in the features of any pictures. Those of the next observation come from the target encoders."""
        if batch.pictures is None or batch.next_pictures is None:
            return batch
        images, following = self.rows.images, batch.next_observation
        with torch.set_grad_enabled(learns):
            observation = with_features(batch.observation, batch.pictures, images, list(self.vision))
        if looks_ahead:
            following = with_features(following, batch.next_pictures, images, list(self.target_vision))
        return batch._replace(observation=observation, next_observation=following)

    @property
    def is_trained(self) -> bool:
        return self.inherited or self.updates > 0

    def move_to_task(self, spaces: Spaces, task: object) -> None:
        fits = self.spaces.fits(spaces) and self._suits_agents_of(spaces)
        require(fits, f"this Learner has {self.spaces}, and the task has {spaces}: make a new one")
        self.live.description |= {"task": describe(task), "game": spaces.game}

    def require_order_of(self, spaces: Spaces) -> None:
        """Refuse weights that were learnt on other spaces, since the same shapes may hide other names."""
        is_same = spaces.has_order_of(self.spaces) and self._suits_agents_of(spaces)
        require(is_same, f"the checkpoint is for another task: it has {spaces}, and this task has {self.spaces}")

    def _suits_agents_of(self, spaces: Spaces) -> bool:
        """Networks that read a whole court know each agent by its place."""
        return not self.has_joint_rows or self.spaces.names == spaces.names

    def flatten(self) -> None:
        """Call it on the device that will train, since a move undoes it. The critics own any layer that is shared."""
        critics, actor = self._parameters_by_owner()
        require(actor, "model.network: the actor needs a layer that the critics do not share")
        self.critic_weights, self.actor_weights = FlatWeights(critics), FlatWeights(actor)
        targets = [*nn.ModuleList([self.target_critics, self.target_vision, self.target_actor]).parameters()]
        self.target_weights = [flatten_(targets[-len(actor) :]), flatten_(targets[: -len(actor)])]
        # The critics' last weights, those of dynamics, have no targets.
        self.online_weights = [self.actor_weights.values, self.critic_weights.values[: len(self.target_weights[1])]]
        self._weights = [*critics, *actor]
        self.objective_weights: dict[Objective, FlatWeights] = {}
        owned = set(self._weights)
        for objective in self.objectives:
            own, name = [each for each in objective.parameters() if each not in owned], type(objective).__name__
            require(own or objective.adds_to, f"model.objectives: {name} has no parameters, so it needs an `adds_to`")
            if own:
                self.objective_weights[objective], owned = FlatWeights(own), owned | set(own)
        self.weights = [self.actor_weights, self.critic_weights, *self.objective_weights.values()]
        """These are in the order of their optimisers."""
        networks: tuple[nn.Module, ...] = (self.actor, self.critics, self.target_actor, self.target_critics)
        networks += (self.vision, self.target_vision, self.objectives)
        self.layer_state = [buffer for network in networks for buffer in network.buffers()]
        self.layer_statistics = [buffer for buffer in self.layer_state if buffer.is_floating_point()]

    def _parameters_by_owner(self) -> tuple[list[nn.Parameter], list[nn.Parameter]]:
        critics = [*nn.ModuleList([self.critics, self.vision, self.dynamics]).parameters()]  # type: ignore[list-item]
        actors, taken = nn.ModuleList(member.actor for member in members_of(self.policy)), set(critics)
        return critics, [each for each in actors.parameters() if each not in taken]

    def adopt_changes(self) -> None:
        """A callback may freeze or thaw a layer, or replace its data. The optimisers would not know a new one."""
        critics, actor = self._parameters_by_owner()
        require(
            list(map(id, critics + actor)) == list(map(id, self._weights)),
            "a layer with weights was added, removed or replaced during the fit. Change its weights in place instead.",
        )
        self.actor_weights.adopt_changes()
        self.critic_weights.adopt_changes()

    def is_finite(self, *others: Tensor) -> bool:
        tensors = [*(each.values for each in self.weights), *(each.variance for each in self.rows.normalisers), *others]
        return bool(torch.stack(torch._foreach_norm(tensors, 1)).sum().isfinite())


def actor_spaces(spaces: Spaces, critic_only: Sequence[str] | None) -> Spaces:
    """Return the parts of the spaces that the policy sees."""
    keys = {part.path[0] for part in parts_of(spaces).values() if part.path}
    for key in critic_only or ():
        require(key in keys, f"model.critic_only: the task's observation has no key {key!r}. It has {spaces}.")
    require(MASK not in (critic_only or ()), f"model.critic_only cannot name {MASK}, which the policy needs")
    seen = spaces.without(critic_only or ())
    require(all(each.observation_size for each in seen.by_agent), "model.critic_only leaves the policy nothing to see")
    return seen
