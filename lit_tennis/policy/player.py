"""What `lit_tennis.train` and `lit_tennis.load` return."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from lit_tennis.core.errors import require
from lit_tennis.core.files import write_atomically
from lit_tennis.core.spaces import Spaces
from lit_tennis.policy.exporting import export, format_of
from lit_tennis.policy.layouts import as_action, flattened
from lit_tennis.policy.saving import SavedPolicy


class Player:
    """A policy that speaks its task's own spaces."""

    def __init__(self, policy: SavedPolicy) -> None:
        self._policy, self._spaces = policy, policy.spaces
        self._rows = {seat.name: row for row, seat in enumerate(self._spaces.seats)}

    def __call__(self, observation: Any) -> Any:
        """From one observation or a batch, as the task gives them, to noise-free actions that its `step` takes."""
        if isinstance(observation, Mapping):
            if agents := {agent: each for agent, each in observation.items() if str(agent) in self._rows}:
                return self._for_agents(agents)
            if not (self._policy.is_ensemble or "keys" in (self._spaces.observation_layout or {})):
                return {agent: self(each) for agent, each in observation.items()}
        require(
            not (self._policy.is_ensemble and (isinstance(observation, Mapping) or self._spaces.is_padded)),
            f"this policy takes a dict of observations by agent: {', '.join(self._rows)}",
        )
        return as_action(self._spaces, self._policy.act(np.array(_flat(self._spaces, observation), order="C")))

    def _for_agents(self, observations: Mapping[Any, Any]) -> dict[Any, np.ndarray]:
        rows = {agent: self._rows[str(agent)] for agent in observations}
        own = {agent: self._spaces.seats[row].spaces for agent, row in rows.items()}
        seen = {agent: _flat(own[agent], observations[agent]) for agent in rows}
        batch = np.broadcast_shapes(*(each.shape[:-1] for each in seen.values()))
        court = np.zeros((*batch, self._spaces.rows, self._spaces.observation_size), np.float32)
        for agent, row in rows.items():
            court[..., row, : own[agent].observation_size] = seen[agent]
        actions = self._policy.act(court)
        return {agent: as_action(own[agent], actions[..., row, :]) for agent, row in rows.items()}

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = True
    ) -> tuple[Any, None]:
        """As in Stable-Baselines3, whose tools can therefore play this policy. It is always deterministic."""
        return self(observation), None

    def save(self, path: str | Path) -> None:
        """As ONNX if the name ends in `.onnx`, as torch.export if in `.pt2`, and otherwise as TorchScript."""
        path = Path(path).expanduser()
        write_atomically(path, export(self._policy, format_of(path)))

    def __repr__(self) -> str:
        return f"<A lit-tennis policy with {self._policy.spaces}>"


def _flat(spaces: Spaces, observation: Any) -> np.ndarray:
    flat = flattened(spaces.observation_layout or {"type": "Box", "shape": [spaces.observation_size]}, observation)
    require(np.isfinite(flat).all(), "the observation has a value that is not finite, so there is no action for it")
    return flat
