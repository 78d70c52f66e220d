"""A run's checkpoints: how Lightning reads and writes them, and starting a new run from one."""

from pathlib import Path
from typing import Any

from pytorch_lightning.plugins.io import TorchCheckpointIO

from lit_tennis.learning import Learner
from lit_tennis.learning.checkpoints import read_checkpoint, require_same_shapes, write_checkpoint


class SafeCheckpointIO(TorchCheckpointIO):
    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        write_checkpoint(checkpoint, Path(path))

    def load_checkpoint(self, path: Any, map_location: Any = None, weights_only: bool | None = None) -> dict[str, Any]:
        return read_checkpoint(Path(path))


def start_from(path: Path, learner: Learner) -> None:
    """Take another run's networks and normaliser."""
    checkpoint = read_checkpoint(path)
    require_same_shapes(checkpoint["state_dict"], learner)
    learner.load_state_dict(checkpoint["state_dict"])
    if learner.normalise:
        learner.normalise.inherit(learner.policy.normaliser)
    learner.agent.inherited = True
