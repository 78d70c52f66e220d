"""A run's checkpoints: how Lightning reads and writes them, and starting a new run from one."""

import warnings
from pathlib import Path
from typing import Any

from pytorch_lightning.plugins.io import TorchCheckpointIO

from lit_tennis.learning import Learner
from lit_tennis.learning.checkpoints import has_same_support, read_checkpoint, require_same_shapes, write_checkpoint
from lit_tennis.policy.saving import load_exported
from lit_tennis.runs.files import POLICY


class SafeCheckpointIO(TorchCheckpointIO):
    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        write_checkpoint(checkpoint, Path(path))

    def load_checkpoint(self, path: Any, map_location: Any = None, weights_only: bool | None = None) -> dict[str, Any]:
        return read_checkpoint(Path(path))


def start_from(path: Path, learner: Learner) -> None:
    """Take another run's networks and normaliser. A policy has no critics, so they then start afresh."""
    state = learner.state_dict()
    if path.name == POLICY:
        policy, critics = load_exported(path).weights or {}, False
    else:
        checkpoint = read_checkpoint(path)
        policy, critics = checkpoint["policy"], has_same_support(checkpoint, learner.algorithm)
        if critics:
            require_same_shapes(state := checkpoint["state_dict"], learner)
    require_same_shapes(policy, learner.policy)
    if not critics:
        warnings.warn(
            "The other run's critics are missing or have another support, so these start afresh.", stacklevel=1
        )
        state |= {f"target_{key}": value for key, value in policy.items() if key.startswith("actor.")}
    learner.load_state_dict(state | {f"policy.{key}": value for key, value in policy.items()})
    if learner.normalise:
        learner.normalise.inherit(learner.policy.normaliser)
    learner.agent.inherited = True
