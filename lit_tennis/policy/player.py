"""What `lit_tennis.train` and `lit_tennis.load` return."""

from pathlib import Path
from typing import Any

import numpy as np

from lit_tennis.core.files import write_atomically
from lit_tennis.policy.exporting import FORMATS, export
from lit_tennis.policy.layouts import flattened
from lit_tennis.policy.saving import SavedPolicy


class Player:
    """A policy that speaks its task's own spaces."""

    def __init__(self, policy: SavedPolicy) -> None:
        self._policy, spaces = policy, policy.spaces
        self._seen = spaces.observation_layout or {"type": "Box", "shape": [spaces.observation_size]}
        self._acted = spaces.action_layout or {"shape": [spaces.action_size], "dtype": "float32"}

    def __call__(self, observation: Any) -> np.ndarray:
        """From one observation or a batch, as the task gives them, to noise-free actions that its `step` takes."""
        action = self._policy.act(np.array(flattened(self._seen, observation), order="C"))
        return action.reshape([*action.shape[:-1], *self._acted["shape"]]).astype(self._acted["dtype"])

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = True
    ) -> tuple[np.ndarray, None]:
        """As in Stable-Baselines3, whose tools can therefore play this policy. It is always deterministic."""
        return self(observation), None

    def save(self, path: str | Path) -> None:
        """As ONNX if the name ends in `.onnx`, as torch.export if in `.pt2`, and otherwise as TorchScript."""
        path = Path(path).expanduser()
        write_atomically(path, export(self._policy, FORMATS.get(path.suffix, "torchscript")))

    def __repr__(self) -> str:
        return f"<A lit-tennis policy with {self._policy.spaces}>"
