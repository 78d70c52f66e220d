"""Everything that learning changes: the networks, their targets, the unit of rewards, and the count of updates."""

from contextlib import suppress

import torch
from torch import Tensor, nn

from lit_tennis.core.describe import describe
from lit_tennis.core.errors import require
from lit_tennis.core.spaces import Spaces
from lit_tennis.experience.memory import Need
from lit_tennis.learning import maths
from lit_tennis.learning.algorithm import Algorithm
from lit_tennis.learning.critics import Critics
from lit_tennis.learning.scale import ReturnScale
from lit_tennis.learning.weights import FlatWeights, flatten_
from lit_tennis.policy import Network, Policy, Statistics
from lit_tennis.policy.acting import acting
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
        **options: bool,
    ) -> None:
        """`options` are the further arguments of `Policy`."""
        self.spaces, self.description = spaces, describe_policy(spaces, network, task, **options)
        self.policy = Policy(spaces, network, **options)
        if normalise:
            normalise.initialise(self.policy.normaliser)
        self.critics = Critics.build(network, spaces, algorithm)
        # The targets stay in training mode: like the online networks, their batch norm uses the batch's statistics.
        self.target_actor, self.target_critics = frozen_copy(self.policy.actor), frozen_copy(self.critics)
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
        names = ("policy", "critics", "target_actor", "target_critics", "return_scale")
        return {name: network for name in names if (network := getattr(self, name)) is not None}

    def move_to_task(self, spaces: Spaces, task: object) -> None:
        require(self.spaces.fits(spaces), f"this Learner has {self.spaces}, and the task has {spaces}: make a new one")
        self.description |= {"task": describe(task), "game": spaces.game}

    def flatten(self) -> None:
        """Call it on the device that will train, since a move undoes it. Frozen parameters are left out."""
        flats, self._targets = [], []
        for online, target in ((self.policy.actor, self.target_actor), (self.critics, self.target_critics)):
            pairs = [
                pair for pair in zip(online.parameters(), target.parameters(), strict=True) if pair[0].requires_grad
            ]
            flats.append(FlatWeights(ours for ours, _ in pairs))
            self._targets.append(flatten_(theirs for _, theirs in pairs))
        self.actor_weights, self.critic_weights = flats
        self._online = [flat.values for flat in flats]
        networks = (self.policy.actor, self.critics, self.target_actor, self.target_critics)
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


def memory_need(network: Network, spaces: Spaces, algorithm: Algorithm, batch_size: int) -> Need:
    weights: list[nn.Parameter] = []
    with torch.random.fork_rng(devices=[]), torch.device("meta"), suppress(Exception):  # a network may need real values
        weights = [*network.actor(spaces).parameters(), *Critics.build(network, spaces, algorithm).parameters()]
    # Each weight has a target, a gradient, two moments, and copies of those in a checkpoint.
    numbers = 12 * sum(w.numel() for w in weights) + 4 * batch_size * sum(len(w) for w in weights if w.ndim > 1)
    return Need(4 * numbers, "the networks", "model.network.hidden or data.batch_size", on_device=True)
