"""MLflow's loader for a policy with a history. A copy travels with each such model, so it needs torch alone."""

from pathlib import Path
from typing import Any

import numpy as np
import torch


class Stateless:
    """The state is an input and an output, so that no answer depends on an earlier request."""

    def __init__(self, policy: Any) -> None:
        self.policy = policy

    @torch.inference_mode()
    def predict(self, inputs: dict[str, np.ndarray], params: Any = None) -> dict[str, np.ndarray]:
        action, state = self.policy.step(torch.tensor(inputs["observation"]), torch.tensor(inputs["state"]))
        return {"action": action.numpy(), "next_state": state.numpy()}


def _load_pyfunc(path: str) -> Stateless:
    return Stateless(torch.jit.load(Path(path, "model.pth")))
