"""Which MLflow run a checkpoint goes on with. Older work never replaces newer."""

from pathlib import Path
from typing import Any

from lit_tennis.runs.files import CHECKPOINT, frames_in
from lit_tennis.runs.store import Store
from lit_tennis.runs.tracker import SAVED_TAG


def run_to_go_on_with(store: Store, run_id: str | None, checkpoint: Path | None, clock: int) -> str | None:
    """A checkpoint from another store, or one older than its run's own, goes on as a new run."""
    if not (run := store.by_id(run_id or "")):
        return None
    if checkpoint and checkpoint.resolve() == (store.folder(run) / CHECKPOINT).resolve() and not store.is_remote(run):
        return run_id
    if last := store.fetch(run, CHECKPOINT):
        return run_id if frames_in(last) <= clock else None
    return None if has_lost_its_checkpoint(run) else run_id


def has_lost_its_checkpoint(run: Any) -> bool:
    """Of a run that has none."""
    return SAVED_TAG in run.data.tags or run.info.status == "FINISHED"
