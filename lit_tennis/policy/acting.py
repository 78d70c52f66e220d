"""Playing a policy on arrays."""

import math

import numpy as np
import torch

from lit_tennis.core.compiling.compiled import Compiled
from lit_tennis.core.compiling.python import own_python
from lit_tennis.policy.ensemble import AnyPolicy, Ensemble, members_of
from lit_tennis.policy.saving import Act

BLOCKS = (1, 4, 32)  # the rows in a call of the compiled policy, so that one piece of code serves any number of courts
MOST_CALLS = 16  # beyond that, torch's cost for each operation no longer matters


def acting(policy: AnyPolicy, compiled_for: int = 0) -> Act:
    """From raw observations to actions. It follows changes that are made to the policy's tensors in place.

    With `compiled_for`, it is compiled for calls of about so many rows, though it takes any number.
    """
    if isinstance(policy, Ensemble):
        return _acting_together(policy, compiled_for)
    device, width = policy.action_centre.device, len(policy.action_centre)

    @torch.no_grad()
    def eagerly(observation: np.ndarray) -> np.ndarray:
        return policy(torch.from_numpy(observation).to(device)).cpu().numpy()

    if not compiled_for or device.type != "cpu" or policy.cameras or own_python(policy.modules()):
        return eagerly

    size = next((each for each in BLOCKS if each >= compiled_for), BLOCKS[-1])
    example = torch.linspace(1, 2, size * policy.observation_size).view(size, -1).clone()
    twin = Compiled(torch.no_grad()(lambda rows: [policy(rows)]), [example], list(policy.buffers()), "acting")
    block, call = example.numpy(), twin.repeatedly()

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
