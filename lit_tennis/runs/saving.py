"""A run's checkpoints: how Lightning reads and writes them, and starting a new run from one."""

import warnings
from pathlib import Path
from typing import Any

from pytorch_lightning.plugins.io import TorchCheckpointIO

from lit_tennis.learning import Learner
from lit_tennis.learning.checkpoints import (
    has_same_support,
    read_checkpoint,
    require_same_shapes,
    shapes,
    write_checkpoint,
)
from lit_tennis.policy.saving import load_exported
from lit_tennis.runs.files import POLICY


class SafeCheckpointIO(TorchCheckpointIO):
    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        write_checkpoint(checkpoint, Path(path))

    def load_checkpoint(self, path: Any, map_location: Any = None, weights_only: bool | None = None) -> dict[str, Any]:
        return read_checkpoint(Path(path))


def start_from(path: Path, learner: Learner) -> None:
    """Take another run's actor and normaliser, and its critics if they predict the same thing in the same way."""
    own = {key: value.clone() for key, value in learner.state_dict().items()}
    checkpoint = None if path.name == POLICY else read_checkpoint(path)
    policy = checkpoint["policy"] if checkpoint else load_exported(path).weights or {}
    require_same_shapes(policy, learner.policy)

    if (
        checkpoint
        and has_same_support(checkpoint, learner.algorithm)
        and shapes(checkpoint["state_dict"]) == shapes(own)
    ):
        state = checkpoint["state_dict"]
    else:
        warnings.warn("The other run's critics are missing or of another kind, so these start afresh.", stacklevel=1)
        state = own
    bounds = {
        key: value for key, value in own.items() if key.endswith((".action_centre", ".action_radius"))
    }  # they are this task's
    learner.load_state_dict(state | {f"policy.{key}": value for key, value in policy.items()} | bounds)
    if state is own:
        learner.target_actor.load_state_dict(learner.actor.state_dict())

    if learner.normalise:
        for member in learner.agent.members:
            learner.normalise.inherit(member.normaliser)
    learner.agent.inherited = True
