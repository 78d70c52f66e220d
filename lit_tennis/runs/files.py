"""A run's artifacts, and how far the run had come when each was written."""

import json
import zipfile
from pathlib import Path
from typing import Any

from lit_tennis.core.errors import UserError
from lit_tennis.core.files import checked_members, is_archive

POLICY, CHECKPOINT, CONFIG = "policy.pt", "last.ckpt", "config.yaml"


def is_checkpoint(path: Path) -> bool:
    """Return whether a file is a checkpoint, by its ending or as an archive that `torch.save` wrote."""
    members = checked_members(path) if is_archive(path) else set()
    return path.suffix == ".ckpt" or ("data.pkl" in members and "constants.pkl" not in members)


def frames_in(path: Path) -> int:
    """Return a file's frames and offline updates. A damaged file has -1, so that any whole copy is newer."""
    try:
        if path.name == POLICY:
            return _clock(policy_notes(path))
        if path.suffix == ".ckpt":
            from lit_tennis.learning.checkpoints import read_checkpoint  # Lightning takes seconds to import

            return frames_of(read_checkpoint(path))
    except UserError:
        return -1
    return 0


def frames_of(checkpoint: dict[str, Any]) -> int:
    boards = (value["scoreboard"] for value in checkpoint.values() if isinstance(value, dict) and "scoreboard" in value)
    return next(map(_clock, boards), 0)


def _clock(counts: dict[str, Any]) -> int:
    return counts.get("frames", 0) + counts.get("offline_updates", 0)


def policy_notes(path: Path) -> dict[str, Any]:
    """Return the description in a run's policy, to which the run adds its id as `run`, and its counts."""
    checked_members(path)
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if name.endswith("/description.json")]
        return json.loads(archive.read(names[0])) if names else {}
