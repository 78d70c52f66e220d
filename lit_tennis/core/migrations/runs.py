"""The tags of an MLflow run."""

from collections.abc import Callable
from typing import Any

import gymnasium


def upgrade_tags(run: Any, local_user: Callable[[], str | None]) -> None:
    """In place, and not in the store. `local_user` gives this user's name if the run has left a folder here."""
    tags, settings = run.data.tags, run.data.params
    if "mlflow.user" not in tags and (user := local_user()):  # release 0.2 recorded no user
        tags["mlflow.user"] = user
    if "lit_tennis.solved_score" not in tags:  # and only the setting, which may leave the threshold to the task
        threshold = settings.get("data.task.solved_score", "")
        if threshold == "own":
            spec = gymnasium.registry.get(settings.get("data.task.id", ""))
            threshold = str(spec and spec.reward_threshold)
        tags["lit_tennis.solved_score"] = threshold
