"""Everything that learning changes: the networks, their targets, the unit of rewards, and the count of updates."""

import copy
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lit_tennis.core.describe import describe
from lit_tennis.core.errors import require
from lit_tennis.core.parts import PAST_ACTIONS, STATE, parts_of
from lit_tennis.core.pictures import FEATURES
from lit_tennis.core.ranks import Ranks
from lit_tennis.core.spaces import Spaces
from lit_tennis.experience.memory import Need
from lit_tennis.experience.replay.views import Rows
from lit_tennis.learning import maths
from lit_tennis.learning.algorithm import Algorithm
from lit_tennis.learning.averaging import Averaging
from lit_tennis.learning.batches import Batch
from lit_tennis.learning.critics import Blinkered, Critics, Unlocked
from lit_tennis.learning.encoder import Encoder, Input, places_of
from lit_tennis.learning.foresight import Foresight
from lit_tennis.learning.objectives import Objective
from lit_tennis.learning.scale import ReturnScale
from lit_tennis.learning.teams import JointActor, JointRows, SeatCritic
from lit_tennis.learning.vision import Eye, with_features
from lit_tennis.learning.weights import FlatWeights, flatten_
from lit_tennis.policy import FixedStatistics, Network, PictureEncoder, Policy, Statistics
from lit_tennis.policy.acting import acting
from lit_tennis.policy.ensemble import (
    AnyPolicy,
    PolicyPer,
    is_ensemble,
    make_policy,
    members_of,
    policy_groups,
)
from lit_tennis.policy.normaliser import Normaliser
from lit_tennis.policy.policy import frozen_copy
from lit_tennis.policy.saving import SavedPolicy, cameras_of, describe_policy, from_module, probe


class Agent(nn.Module):
    def __init__(
        self,
        spaces: Spaces,
        task: object,
        *,
        algorithm: Algorithm,
        network: Network,
        encoder: PictureEncoder,
        normalise: Statistics | None,
        scale_rewards: bool,
        centralised: bool,
        critic_only: Sequence[str] | None,
        objectives: Sequence[Objective] | None,
        **options: Any,
    ) -> None:
        """`options` are the further arguments of `make_policy`."""
        super().__init__()
        self.spaces, self.sight, history = spaces, sight_of(spaces, critic_only), options["history"]
        require(centralised or not spaces.state_size, "data.task.state needs model.centralised to be true")
        require(
            not isinstance(normalise, FixedStatistics) or (history == 1 and not (critic_only or spaces.has_pictures)),
            "model.normalise: FixedStatistics cannot serve data.history or model.critic_only, or pictures. "
            "Use RunningStatistics.",
        )
        options["relative_goals"] &= not isinstance(normalise, FixedStatistics)  # those are of the task's own values
        self.description = describe_policy(self.sight, network, task, critic_only or (), encoder, **options)
        self.policy = make_policy(self.sight, network, encoder=encoder, **options)
        self.members: list[Policy] = members_of(self.policy)
        self.groups = list(policy_groups(self.sight, options["policy_per"]).values())
        self.needs_whole_court = has_joint_rows(spaces, centralised, options["policy_per"])
        self.encoder = self._build_encoder(critic_only or (), options["picture_size"])
        for normaliser in self.encoder.normalisers if normalise else ():
            normalise.initialise(normaliser)  # type: ignore[union-attr]

        actor, self.critics = self._build_networks(network, algorithm, centralised)
        self._actor = [actor]  # or its weights would stand in a checkpoint twice: here, and in the policy
        # The targets stay in training mode: like the online networks, their batch norm uses the batch's statistics.
        self.target_actor, self.target_critics = frozen_copy(nn.ModuleList([self.actor, self.critics]))
        self._vision = [nn.ModuleList(eye.camera.encoder for eye in self.encoder.eyes)]
        self.target_vision = frozen_copy(self.vision)
        self.foresight = Foresight(self.row_spaces) if self.encoder.eyes else None
        self.objectives: Any = nn.ModuleList(objectives)
        for objective in objectives or ():
            objective.build(self.row_spaces)
        self.return_scale = ReturnScale(*algorithm.value_range) if scale_rewards else None
        self.updates, self.averaging = 0, Averaging()
        self.compiled_for = 0  # the rows of a step, if the policy acts through compiled code
        self.actor_waits = 0  # for so many updates, while new critics learn what its actions are worth
        self.inherited = False  # whether its weights come from another run

    def _build_encoder(self, critic_only: Sequence[str], picture_size: int) -> Encoder:
        """For each seat that a row shows: what its policy sees, and then what only the critics do."""
        parts, inputs, hidden_sizes = parts_of(self.spaces.shrunk(picture_size)), [], []
        eyes, column = [], 0
        members = {seat: member for member, seats in zip(self.members, self.groups, strict=False) for seat in seats}
        shared: dict[object, Normaliser] = {}  # among a policy's seats, or it would hide how they differ
        self.state_normaliser = Normaliser(self.spaces.state_size) if self.spaces.state_size else None
        for seat in range(len(self.spaces.seats) if self.needs_whole_court else 1):
            owner, member = seat if self.needs_whole_court else None, members.get(seat, self.members[0])
            seen, hidden = (places_of(parts, seat, critic_only, among=among) for among in (False, True))
            require(not any(parts[name].picture for name in hidden), "model.critic_only cannot name a picture")
            pictures = [(name, seen.pop(name)) for name in list(seen) if parts[name].picture]
            seen |= {PAST_ACTIONS: seat} if self.spaces.past_actions else {}
            inputs.append(Input(seen, member.history, member.normaliser, owner, member.goals, len(pictures)))
            for number, (picture, camera) in enumerate(zip(pictures, cameras_of(member), strict=True)):
                eyes.append(Eye(*picture, camera, column + len(member.normaliser.mean) + FEATURES * number))
            hidden_sizes.append(sum(parts[name].size for name in hidden))
            column += member.actor_inputs + hidden_sizes[-1]
            if hidden:
                normaliser = shared.setdefault((member, *hidden), Normaliser(hidden_sizes[-1]))
                inputs.append(Input(hidden, 1, normaliser, owner))
        self.hidden_normalisers = nn.ModuleList(shared.values())
        if self.state_normaliser:
            inputs.append(Input({STATE: 0}, 1, self.state_normaliser, None))

        stacked = self.sight.stacked(self.policy.history)
        joint = JointRows(stacked, hidden_sizes) if self.needs_whole_court else None
        wider = replace(stacked, observation_size=stacked.observation_size + hidden_sizes[0], observation_layout=None)
        self.row_spaces = joint.spaces if joint else wider if hidden_sizes[0] else stacked
        return Encoder(inputs, eyes, joint)

    def _build_networks(self, network: Network, algorithm: Algorithm, centralised: bool) -> tuple[nn.Module, Critics]:
        """The actor and the critics, as they read the encoder's rows."""
        actors = [member.actor for member in self.members]
        if joint := self.encoder.joint:
            actor: nn.Module = JointActor(actors, self.groups, joint)
            seat = (network, algorithm.outputs, self.groups, joint, centralised)
            critics, acting_in = Critics(SeatCritic(*seat) for _ in range(algorithm.critics)), self.spaces.by_seat
        else:
            actor = Blinkered(actors[0], self.members[0].actor_inputs) if self.hidden_normalisers else actors[0]
            critics, acting_in = Critics.build(network, self.row_spaces, algorithm), [self.spaces]
        is_free = torch.from_numpy(np.concatenate([np.less(*each.bounds()) for each in acting_in]))
        return actor, critics if is_free.all() else Critics(Unlocked(critic, is_free) for critic in critics)

    @property
    def actor(self) -> nn.Module:
        return self._actor[0]

    @property
    def vision(self) -> nn.ModuleList:
        """The encoder of each eye. They are the policy's, but only the critics train them."""
        return self._vision[0]

    def with_features(self, batch: Batch, *, learns: bool = False, looks_ahead: bool = True) -> Batch:
        """Those of the next observation come from the target encoders."""
        if batch.pictures is None or batch.next_pictures is None:
            return batch
        eyes, following = self.encoder.eyes, batch.next_observation
        with torch.set_grad_enabled(learns):
            observation = with_features(batch.observation, batch.pictures, eyes, list(self.vision))
        if looks_ahead:
            following = with_features(following, batch.next_pictures, eyes, list(self.target_vision))
        return batch._replace(observation=observation, next_observation=following)

    @property
    def is_trained(self) -> bool:
        return self.inherited or self.updates > 0

    def observe(self, new_rows: Callable[[], Rows], statistics: Statistics | None, ranks: Ranks) -> None:
        """Each normaliser and camera learns from what its own seats have just seen."""
        is_running = statistics and not isinstance(statistics, FixedStatistics)
        if not (is_running or self.encoder.eyes):
            return
        rows = new_rows()
        for normaliser, seen in self.encoder.seen(rows) if is_running else ():
            if statistics and ranks.any(len(seen) > 0):
                statistics.update(normaliser, seen, ranks.sum)
        for eye in self.encoder.eyes:
            if ranks.any(len(frames := eye.frames(rows["observation"])) > 0):
                eye.camera.observe(frames, ranks.sum)

    def move_to_task(self, spaces: Spaces, task: object) -> None:
        fits = self.spaces.fits(spaces) and self._suits_agents_of(spaces)
        require(fits, f"this Learner has {self.spaces}, and the task has {spaces}: make a new one")
        self.description |= {"task": describe(task), "game": spaces.game}

    def require_order_of(self, spaces: Spaces) -> None:
        """Before taking weights that were learnt on them, since the same shapes may hide other names."""
        is_same = spaces.has_order_of(self.spaces) and self._suits_agents_of(spaces)
        require(is_same, f"the checkpoint is for another task: it has {spaces}, and this task has {self.spaces}")

    def _suits_agents_of(self, spaces: Spaces) -> bool:
        """Networks that read a whole court know each seat by its place."""
        return not self.needs_whole_court or self.spaces.names == spaces.names

    def flatten(self) -> None:
        """Call it on the device that will train, since a move undoes it. The critics own any layer that is shared."""
        critics, actor = self._parameters_by_owner()
        require(actor, "model.network: the actor needs a layer that the critics do not share")
        self.critic_weights, self.actor_weights = FlatWeights(critics), FlatWeights(actor)
        targets = [*nn.ModuleList([self.target_critics, self.target_vision, self.target_actor]).parameters()]
        self.target_weights = [flatten_(targets[-len(actor) :]), flatten_(targets[: -len(actor)])]
        # The critics' last weights, those of foresight, have no targets.
        self._online = [self.actor_weights.values, self.critic_weights.values[: len(self.target_weights[1])]]
        self._weights = [*critics, *actor]
        self.objective_weights: dict[Objective, FlatWeights] = {}
        owned = set(self._weights)
        for objective in self.objectives:
            own, name = [each for each in objective.parameters() if each not in owned], type(objective).__name__
            require(own or objective.adds_to, f"model.objectives: {name} has no parameters, so it needs an `adds_to`")
            if own:
                self.objective_weights[objective], owned = FlatWeights(own), owned | set(own)
        self.weights = [self.actor_weights, self.critic_weights, *self.objective_weights.values()]
        """In the order of their optimisers."""
        networks: tuple[nn.Module, ...] = (self.actor, self.critics, self.target_actor, self.target_critics)
        networks += (self.vision, self.target_vision, self.objectives)
        self.layer_state = [buffer for network in networks for buffer in network.buffers()]
        self.layer_statistics = [buffer for buffer in self.layer_state if buffer.is_floating_point()]

    def _parameters_by_owner(self) -> tuple[list[nn.Parameter], list[nn.Parameter]]:
        encoders = (eye.camera.encoder for eye in self.encoder.eyes)
        critics = [*nn.ModuleList([self.critics, *encoders, self.foresight]).parameters()]  # type: ignore[list-item]
        actors, taken = nn.ModuleList(member.actor for member in members_of(self.policy)), set(critics)
        return critics, [each for each in actors.parameters() if each not in taken]

    def follow_changes(self) -> None:
        """A callback may freeze or thaw a layer, or replace its data. The optimisers would not know a new one."""
        critics, actor = self._parameters_by_owner()
        require(
            list(map(id, critics + actor)) == list(map(id, self._weights)),
            "a layer with weights was added, removed or replaced during the fit. Change its weights in place instead.",
        )
        self.actor_weights.follow_changes()
        self.critic_weights.follow_changes()

    def move_targets(self, tau: float | Tensor) -> None:
        maths.soft_update(targets=self.target_weights, sources=self._online, tau=tau)

    def is_finite(self, *others: Tensor) -> bool:
        return bool(
            torch.stack(torch._foreach_norm([*(each.values for each in self.weights), *others], 1)).sum().isfinite()
        )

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


def sight_of(spaces: Spaces, critic_only: Sequence[str] | None) -> Spaces:
    """What the policy sees."""
    keys = {part.path[0] for part in parts_of(spaces).values() if part.path}
    for key in critic_only or ():
        require(key in keys, f"model.critic_only: the task's observation has no key {key!r}. It has {spaces}.")
    sight = spaces.without(critic_only or ())
    require(all(each.observation_size for each in sight.by_seat), "model.critic_only leaves the policy nothing to see")
    return sight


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
