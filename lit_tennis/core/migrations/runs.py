"""The tags and parameters of an MLflow run."""

import ast
from collections.abc import Callable
from typing import Any

import gymnasium

from lit_tennis.core.secrets import without_secrets


def upgrade_tags(run: Any, local_user: Callable[[], str | None]) -> None:
    """Upgrade a run's tags in place, and not in the store. `local_user` names this user if it has a folder here."""
    tags, settings = run.data.tags, run.data.params
    for table in (tags, settings):  # until format 4, secrets were stored
        table |= {key: _hidden(key, text) for key, text in table.items()}
    if settings.get("data.task.side_by_side") == "auto":
        settings["data.task.side_by_side"] = "False"
    if "mlflow.user" not in tags and (user := local_user()):  # release 0.2 recorded no user
        tags["mlflow.user"] = user
    if "lit_tennis.solved_score" not in tags:  # and only the setting, which may leave the threshold to the task
        threshold = settings.get("data.task.solved_score", "")
        if threshold == "own":
            spec = gymnasium.registry.get(settings.get("data.task.id", ""))
            threshold = str(spec and spec.reward_threshold)
        tags["lit_tennis.solved_score"] = threshold


def _hidden(key: str, text: str) -> str:
    """Hide any secret in a parameter, which is the text of a value that may be a whole list or mapping."""
    try:
        value = ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, RecursionError):
        value = text
    hidden = without_secrets({key: value})[key]
    return text if hidden == value else str(hidden)
