"""Playing a policy on arrays."""

import numpy as np
import torch

from lit_tennis.policy.policy import Policy
from lit_tennis.policy.saving import Act


def acting(policy: Policy) -> Act:
    """From raw observations to actions. It follows changes that are made to the policy's tensors in place."""
    device = policy.action_centre.device

    @torch.no_grad()
    def act(observation: np.ndarray) -> np.ndarray:
        return policy(torch.from_numpy(observation).to(device)).cpu().numpy()

    return act
