"""Playing a policy on arrays."""

import math

import numpy as np
import torch

from lit_tennis.core.compiling.compiled import Compiled
from lit_tennis.core.compiling.python import own_python
from lit_tennis.policy.ensemble import AnyPolicy, Ensemble, members_of
from lit_tennis.policy.saving import Act

BLOCKS = (4, 32)  # the rows in a call of the compiled policy, so that one piece of code serves any number of courts
MOST_CALLS = 16  # beyond that, torch's cost for each operation no longer matters


def acting(policy: AnyPolicy, compiled_for: int = 0) -> Act:
    """From raw observations to actions. It follows changes that are made to the policy's tensors in place.

    With `compiled_for`, it is compiled for calls of about so many rows, though it takes any number.
    """
    if isinstance(policy, Ensemble):
        return _acting_together(policy, compiled_for)
    device = policy.action_centre.device

    @torch.no_grad()
    def eagerly(observation: np.ndarray) -> np.ndarray:
        return policy(torch.from_numpy(observation).to(device)).cpu().numpy()

    if not compiled_for or device.type != "cpu" or own_python(policy.modules()):
        return eagerly

    size = BLOCKS[compiled_for > BLOCKS[0]]
    example = torch.linspace(1, 2, size * policy.observation_size).view(size, -1).clone()
    twin = Compiled(torch.no_grad()(lambda rows: [policy(rows)]), [example], list(policy.buffers()), "acting")
    block = example.clone()
    block_rows = block.numpy()

    def act(observation: np.ndarray) -> np.ndarray:
        rows, actions = observation.reshape(-1, block_rows.shape[1]), []
        for start in range(0, len(rows), size):
            part = rows[start : start + size]
            block_rows[: len(part)] = part
            if len(rows) > size * MOST_CALLS or not (results := twin(block)):
                return eagerly(observation)
            actions.append(results[0].numpy())
        return (actions[0] if len(actions) == 1 else np.concatenate(actions))[: len(rows)].reshape(
            *observation.shape[:-1], -1
        )

    return act


def _acting_together(ensemble: Ensemble, compiled_for: int) -> Act:
    members = [
        (acting(member, math.ceil(compiled_for * len(seats) / ensemble.rows)), seats, member.observation_size)
        for member, seats in zip(members_of(ensemble), ensemble.groups, strict=True)
    ]

    def act(observation: np.ndarray) -> np.ndarray:
        actions = np.zeros((*observation.shape[:-1], ensemble.action_size), np.float32)
        for act_alone, seats, size in members:
            own = act_alone(observation[..., seats, :size])
            actions[..., seats, : own.shape[-1]] = own
        return actions

    return act
