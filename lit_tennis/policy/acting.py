"""Playing a policy on arrays."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from lit_tennis.core.compiling.compiled import Compiled
from lit_tennis.core.compiling.python import own_python
from lit_tennis.core.spaces import Spaces
from lit_tennis.policy.multi_agent import AnyPolicy, MultiAgentPolicy, members_of
from lit_tennis.policy.policy import frozen_copy
from lit_tennis.policy.saving import Act, Description, SavedPolicy, from_module, probe

BLOCKS = (1, 4, 32)  # the rows in a call of the compiled policy, so that one piece of code serves any number of courts
MOST_CALLS = 16  # beyond that, torch's cost for each operation no longer matters


@dataclass
class LivePolicy:
    """This is the policy that is being trained. Copies of it explore, are evaluated and are exported."""

    module: AnyPolicy
    spaces: Spaces
    """These are the parts of the task's spaces that it sees."""
    description: Description
    compiled_for: int = 0
    """This is the number of rows in a step, if it acts through compiled code."""

    def weights(self) -> dict[str, Tensor]:
        """Return a copy of its weights, on the CPU."""
        return {key: value.to("cpu", copy=True) for key, value in self.module.state_dict().items()}

    def player(self, weights: dict[str, Tensor] | None = None) -> SavedPolicy:
        """Return a copy to play on the CPU: as it is now, or with the weights given."""
        return SavedPolicy(acting(self._copy(weights), self.compiled_for), self.description)

    def exported(self, weights: dict[str, Tensor] | None = None) -> SavedPolicy:
        """Return such a copy as TorchScript. It is made from the very modules that learnt, and not built anew."""
        return from_module(self._copy(weights), self.description)

    def probe(self) -> Tensor:
        return probe(self._copy(None))

    def _copy(self, weights: dict[str, Tensor] | None) -> AnyPolicy:
        policy = frozen_copy(self.module).cpu().eval()
        if weights:
            policy.load_state_dict(weights)
        return policy


def acting(policy: AnyPolicy, compiled_for: int = 0) -> Act:
    """Return a function from raw observations to actions. It sees changes made to the policy's tensors in place.

    With `compiled_for`, it is compiled for calls of about so many rows, though it takes any number.
    """
    if isinstance(policy, MultiAgentPolicy):
        return _acting_together(policy, compiled_for)
    device, width = policy.action_centre.device, len(policy.action_centre)

    @torch.no_grad()
    def eagerly(observation: np.ndarray) -> np.ndarray:
        return policy(torch.from_numpy(observation).to(device)).cpu().numpy()

    if not compiled_for or device.type != "cpu" or policy.cameras or own_python(policy.modules()):
        return eagerly

    size = next((each for each in BLOCKS if each >= compiled_for), BLOCKS[-1])
    example = torch.linspace(1, 2, size * policy.observation_size).view(size, -1).clone()
    compiled = Compiled(torch.no_grad()(lambda rows: [policy(rows)]), [example], list(policy.buffers()), "acting")
    block, call = example.numpy(), compiled.repeatedly()

    def act(observation: np.ndarray) -> np.ndarray:
        rows = observation.reshape(-1, block.shape[1])
        if len(rows) == size:  # as on every step of a run with few courts
            block[...] = rows
            return (
                eagerly(observation)
                if (result := call()) is None
                else result.reshape(*observation.shape[:-1], width).copy()
            )
        actions = np.empty((len(rows), width), np.float32)
        for start in range(0, len(rows), size):
            part = rows[start : start + size]
            block[: len(part)] = part
            if len(rows) > size * MOST_CALLS or (result := call()) is None:
                return eagerly(observation)
            actions[start : start + size] = result[: len(part)]
        return actions.reshape(*observation.shape[:-1], width)

    return act


def _acting_together(policies: MultiAgentPolicy, compiled_for: int) -> Act:
    members = [
        (acting(member, math.ceil(compiled_for * len(agents) / policies.rows)), agents, member.observation_size)
        for member, agents in zip(members_of(policies), policies.groups, strict=True)
    ]

    def act(observation: np.ndarray) -> np.ndarray:
        actions = np.zeros((*observation.shape[:-1], policies.action_size), np.float32)
        for act_alone, agents, size in members:
            own = act_alone(observation[..., agents, :size])
            actions[..., agents, : own.shape[-1]] = own
        return actions

    return act
