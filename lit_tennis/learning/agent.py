"""Everything that learning changes: the networks, their targets, the unit of rewards, and the count of updates."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn

from lit_tennis.core.describe import describe
from lit_tennis.core.errors import require
from lit_tennis.core.spaces import Spaces
from lit_tennis.experience.joint import JointRows
from lit_tennis.experience.memory import Need
from lit_tennis.learning import maths
from lit_tennis.learning.algorithm import Algorithm
from lit_tennis.learning.critics import Critics
from lit_tennis.learning.scale import ReturnScale
from lit_tennis.learning.teams import JointActor, SeatCritic
from lit_tennis.learning.weights import FlatWeights, flatten_
from lit_tennis.policy import Network, Policy, Statistics
from lit_tennis.policy.acting import acting
from lit_tennis.policy.ensemble import Ensemble, PolicyPer, is_ensemble, make_policy, members_of, policy_groups
from lit_tennis.policy.normaliser import Normaliser
from lit_tennis.policy.policy import frozen_copy
from lit_tennis.policy.saving import SavedPolicy, describe_policy


class Agent:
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

        self.actor: nn.Module
        if self.joint:
            self.actor = JointActor([member.actor for member in self.members], self.groups, self.joint)
            self.critics = Critics(
                SeatCritic(network, algorithm.outputs, self.groups, self.joint, centralised)
                for _ in range(algorithm.critics)
            )
        else:
            self.actor, self.critics = self.members[0].actor, Critics.build(network, spaces, algorithm)
        # The targets stay in training mode: like the online networks, their batch norm uses the batch's statistics.
        self.target_actor, self.target_critics = frozen_copy(self.actor), frozen_copy(self.critics)
        self.return_scale = ReturnScale() if scale_rewards else None
        self.updates = 0
        self.compiled_for = 0  # the rows of a step, if the policy acts through compiled code
        self.inherited = False  # whether its weights come from another run

    @property
    def is_trained(self) -> bool:
        return self.inherited or self.updates > 0

    @property
    def networks(self) -> dict[str, nn.Module]:
        """Under the names that they have in a checkpoint."""
        names = ("policy", "critics", "target_actor", "target_critics", "return_scale", "state_normaliser")
        return {name: network for name in names if (network := getattr(self, name)) is not None}

    @property
    def row_spaces(self) -> Spaces:
        return self.joint.spaces if self.joint else self.spaces

    def observe(self, observations: Tensor, statistics: Statistics, sum_over_ranks: Callable[[Tensor], Tensor]) -> None:
        """Each normaliser learns from its own seats' new observations."""
        if not isinstance(self.policy, Ensemble):
            statistics.update(self.normalisers[0], observations, sum_over_ranks)
            return
        by_seat = observations.unflatten(0, (-1, self.spaces.rows))
        for normaliser, seats in zip(self.normalisers, [*self.groups, [-1]], strict=False):
            statistics.update(normaliser, by_seat[:, seats, : len(normaliser.mean)].flatten(0, 1), sum_over_ranks)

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
        fits = self.spaces.fits(spaces) and not (self.joint and self.spaces.rows != spaces.rows)
        require(fits, f"this Learner has {self.spaces}, and the task has {spaces}: make a new one")
        self.description |= {"task": describe(task), "game": spaces.game}

    def flatten(self) -> None:
        """Call it on the device that will train, since a move undoes it. Frozen parameters are left out."""
        flats, self._targets = [], []
        for online, target in ((self.actor, self.target_actor), (self.critics, self.target_critics)):
            pairs = [
                pair for pair in zip(online.parameters(), target.parameters(), strict=True) if pair[0].requires_grad
            ]
            flats.append(FlatWeights(ours for ours, _ in pairs))
            self._targets.append(flatten_(theirs for _, theirs in pairs))
        self.actor_weights, self.critic_weights = flats
        self._online = [flat.values for flat in flats]
        networks = (self.actor, self.critics, self.target_actor, self.target_critics)
        self.layer_state = [buffer for network in networks for buffer in network.buffers()]
        self.layer_statistics = [buffer for buffer in self.layer_state if buffer.is_floating_point()]

    def move_targets(self, tau: float) -> None:
        maths.soft_update(targets=self._targets, sources=self._online, tau=tau)

    def is_finite(self, *others: Tensor) -> bool:
        return bool(torch.stack(torch._foreach_norm([*self._online, *others], 1)).sum().isfinite())

    def policy_weights(self) -> dict[str, Tensor]:
        """A copy, on the CPU."""
        return {key: value.to("cpu", copy=True) for key, value in self.policy.state_dict().items()}

    def player(self, weights: dict[str, Tensor] | None = None) -> SavedPolicy:
        """A copy of the policy to play on the CPU: as it is now, or with the weights given."""
        policy = frozen_copy(self.policy).cpu().eval()
        if weights:
            policy.load_state_dict(weights)
        return SavedPolicy(acting(policy, self.compiled_for), self.description)


def has_joint_rows(spaces: Spaces, centralised: bool, policy_per: PolicyPer) -> bool:
    return is_ensemble(spaces, policy_per) or (centralised and len(spaces.seats) > 1)


def memory_need(network: Network, spaces: Spaces, algorithm: Algorithm, batch_size: int) -> Need:
    weights: list[nn.Parameter] = []
    with torch.random.fork_rng(devices=[]), torch.device("meta"), suppress(Exception):  # a network may need real values
        weights = [*network.actor(spaces).parameters(), *Critics.build(network, spaces, algorithm).parameters()]
    # Each weight has a target, a gradient, two moments, and copies of those in a checkpoint.
    numbers = 12 * sum(w.numel() for w in weights) + 4 * batch_size * sum(len(w) for w in weights if w.ndim > 1)
    return Need(4 * numbers, "the networks", "model.network.hidden or data.batch_size", on_device=True)
