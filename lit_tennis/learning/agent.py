"""Everything that learning changes: the networks, their targets, the unit of rewards, and the count of updates."""

import copy
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lit_tennis.core.describe import describe
from lit_tennis.core.errors import require
from lit_tennis.core.ranks import Ranks
from lit_tennis.core.spaces import Spaces
from lit_tennis.experience.joint import JointRows
from lit_tennis.experience.memory import Need
from lit_tennis.learning import maths
from lit_tennis.learning.algorithm import Algorithm
from lit_tennis.learning.critics import Critics, Unlocked
from lit_tennis.learning.scale import ReturnScale
from lit_tennis.learning.teams import JointActor, SeatCritic
from lit_tennis.learning.weights import FlatWeights, flatten_
from lit_tennis.policy import Network, Policy, Statistics
from lit_tennis.policy.acting import acting
from lit_tennis.policy.ensemble import (
    AnyPolicy,
    Ensemble,
    PolicyPer,
    is_ensemble,
    make_policy,
    members_of,
    policy_groups,
)
from lit_tennis.policy.normaliser import Normaliser
from lit_tennis.policy.policy import frozen_copy
from lit_tennis.policy.saving import SavedPolicy, describe_policy, from_module, probe


class Agent(nn.Module):
    def __init__(
        self,
        spaces: Spaces,
        task: object,
        *,
        algorithm: Algorithm,
        network: Network,
        normalise: Statistics | None,
        scale_rewards: bool,
        centralised: bool,
        **options: Any,
    ) -> None:
        """`options` are the further arguments of `make_policy`."""
        super().__init__()
        self.spaces, self.description = spaces, describe_policy(spaces, network, task, **options)
        self.policy = make_policy(spaces, network, **options)
        self.members: list[Policy] = members_of(self.policy)
        self.groups = list(policy_groups(spaces, options["policy_per"]).values())
        require(centralised or not spaces.state_size, "data.task.state needs model.centralised to be true")
        self.joint = JointRows(spaces) if has_joint_rows(spaces, centralised, options["policy_per"]) else None
        self.state_normaliser = Normaliser(spaces.state_size) if spaces.state_size else None
        self.normalisers = [member.normaliser for member in self.members] + [*filter(None, [self.state_normaliser])]
        for normaliser in self.normalisers if normalise else ():
            normalise.initialise(normaliser)  # type: ignore[union-attr]

        actors = [member.actor for member in self.members]
        # In a list, or its weights would stand in a checkpoint twice: here, and in the policy.
        self._actor = [JointActor(actors, self.groups, self.joint) if self.joint else actors[0]]
        self.critics = self._build_critics(network, algorithm, centralised)
        # The targets stay in training mode: like the online networks, their batch norm uses the batch's statistics.
        self.target_actor, self.target_critics = frozen_copy(nn.ModuleList([self.actor, self.critics]))
        self.return_scale = ReturnScale(*algorithm.value_range) if scale_rewards else None
        self.normalises, self.updates = normalise is not None, 0
        self.compiled_for = 0  # the rows of a step, if the policy acts through compiled code
        self.inherited = False  # whether its weights come from another run

    def _build_critics(self, network: Network, algorithm: Algorithm, centralised: bool) -> Critics:
        own_spaces = self.spaces.by_seat if self.joint else [self.spaces]
        is_free = torch.from_numpy(np.concatenate([np.less(*each.bounds()) for each in own_spaces]))
        if self.joint:
            seat = (network, algorithm.outputs, self.groups, self.joint, centralised)
            critics = Critics(SeatCritic(*seat) for _ in range(algorithm.critics))
        else:
            critics = Critics.build(network, self.spaces, algorithm)
        return critics if is_free.all() else Critics(Unlocked(critic, is_free) for critic in critics)

    @property
    def actor(self) -> nn.Module:
        return self._actor[0]

    @property
    def is_trained(self) -> bool:
        return self.inherited or self.updates > 0

    @property
    def row_spaces(self) -> Spaces:
        return self.joint.spaces if self.joint else self.spaces

    def observe(self, by_row: Sequence[np.ndarray], statistics: Statistics, ranks: Ranks) -> None:
        """Each normaliser learns from what its own seats have just seen."""
        groups = [*self.groups, [-1]] if isinstance(self.policy, Ensemble) else [range(len(by_row))]
        for normaliser, rows in zip(self.normalisers, groups, strict=False):
            seen = torch.from_numpy(np.concatenate([by_row[row][:, : len(normaliser.mean)] for row in rows]))
            if len(by_row) == 1 or ranks.any(len(seen) > 0):
                statistics.update(normaliser, seen.to(ranks.device), ranks.sum)

    def normalised(self, observation: Tensor) -> Tensor:
        """Of rows from the replay."""
        if not self.joint:
            return self.normalisers[0](observation)
        observation, columns = observation.clone(), [*self.joint.observed, self.joint.state]
        for normaliser, seats in zip(self.normalisers, [*self.groups, [-1]], strict=False):
            for seat in seats:
                observation[..., columns[seat]] = normaliser(observation[..., columns[seat]])
        return observation

    def move_to_task(self, spaces: Spaces, task: object) -> None:
        fits = self.spaces.fits(spaces) and not (self.joint and self.spaces.names != spaces.names)
        require(fits, f"this Learner has {self.spaces}, and the task has {spaces}: make a new one")
        self.description |= {"task": describe(task), "game": spaces.game}

    def require_order_of(self, spaces: Spaces) -> None:
        """Before taking weights that were learnt on them, since the same shapes may hide other names."""
        is_same = spaces.has_order_of(self.spaces) and not (self.joint and self.spaces.names != spaces.names)
        require(is_same, f"the checkpoint is for another task: it has {spaces}, and this task has {self.spaces}")

    def flatten(self) -> None:
        """Call it on the device that will train, since a move undoes it. The critics own any layer that is shared."""
        online, targets = (self.critics, self.actor), (self.target_critics, self.target_actor)
        self._weights, target_weights = ([*nn.ModuleList(pair).parameters()] for pair in (online, targets))
        border = len([*self.critics.parameters()])
        require(len(self._weights) > border, "model.network: the actor needs a layer that the critics do not share")
        self.critic_weights, self.actor_weights = (
            FlatWeights(self._weights[:border]),
            FlatWeights(self._weights[border:]),
        )
        self._online = [self.actor_weights.values, self.critic_weights.values]
        self._targets = [flatten_(target_weights[border:]), flatten_(target_weights[:border])]
        networks = (self.actor, self.critics, self.target_actor, self.target_critics)
        self.layer_state = [buffer for network in networks for buffer in network.buffers()]
        self.layer_statistics = [buffer for buffer in self.layer_state if buffer.is_floating_point()]

    def follow_changes(self) -> None:
        """A callback may freeze or thaw a layer, or replace its data. The optimisers would not know a new one."""
        now = nn.ModuleList([self.critics, *(member.actor for member in members_of(self.policy))]).parameters()
        require(
            list(map(id, now)) == list(map(id, self._weights)),
            "a layer with weights was added, removed or replaced during the fit. Change its weights in place instead.",
        )
        self.actor_weights.follow_changes()
        self.critic_weights.follow_changes()

    def move_targets(self, tau: float) -> None:
        maths.soft_update(targets=self._targets, sources=self._online, tau=tau)

    def is_finite(self, *others: Tensor) -> bool:
        return bool(torch.stack(torch._foreach_norm([*self._online, *others], 1)).sum().isfinite())

    def policy_weights(self) -> dict[str, Tensor]:
        """A copy, on the CPU."""
        return {key: value.to("cpu", copy=True) for key, value in self.policy.state_dict().items()}

    def player(self, weights: dict[str, Tensor] | None = None) -> SavedPolicy:
        """A copy of the policy to play on the CPU: as it is now, or with the weights given."""
        return SavedPolicy(acting(self._copy(weights), self.compiled_for), self.description)

    def exported(self, weights: dict[str, Tensor] | None = None) -> SavedPolicy:
        """The same as TorchScript. It is made from the very modules that learnt, and not built anew."""
        return from_module(self._copy(weights), self.description)

    def probe(self) -> Tensor:
        return probe(self._copy(None))

    def _copy(self, weights: dict[str, Tensor] | None) -> AnyPolicy:
        policy = frozen_copy(self.policy).cpu().eval()
        if weights:
            policy.load_state_dict(weights)
        return policy


def has_joint_rows(spaces: Spaces, centralised: bool, policy_per: PolicyPer) -> bool:
    return is_ensemble(spaces, policy_per) or (centralised and len(spaces.seats) > 1)


def memory_need(network: Network, spaces: Spaces, algorithm: Algorithm, batch_size: int) -> Need:
    weights: list[nn.Parameter] = []
    with torch.random.fork_rng(devices=[]), torch.device("meta"), suppress(Exception):  # a network may need real values
        network = copy.deepcopy(network)  # it may keep a layer that it builds, in order to share it
        weights = [*network.actor(spaces).parameters(), *Critics.build(network, spaces, algorithm).parameters()]
    # Each weight has a target, a gradient, two moments, and copies of those in a checkpoint.
    numbers = 12 * sum(w.numel() for w in weights) + 4 * batch_size * sum(len(w) for w in weights if w.ndim > 1)
    return Need(4 * numbers, "the networks", "model.network.hidden or data.batch_size", on_device=True)
