"""A run's tracker, as one of the Trainer's loggers."""

from collections.abc import Mapping
from typing import Any

from pytorch_lightning.loggers import Logger

from lit_tennis.core.metrics import OFFLINE
from lit_tennis.experience.playing.scoreboard import Scoreboard
from lit_tennis.runs.tracker import Tracker, valid_key


class FrameLogger(Logger):
    """Whatever a callback or a subclass logs reaches MLflow, with frames as the step. Only one rank has a tracker."""

    def __init__(self, board: Scoreboard) -> None:
        self.board = board
        self.tracker: Tracker | None = None

    @property
    def name(self) -> str:
        return "lit-tennis"

    @property
    def version(self) -> str | None:
        return self.tracker.id if self.tracker else None

    def log_hyperparams(self, params: Any, *args: Any, **kwargs: Any) -> None:
        """The run logs its whole config."""

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        if self.tracker:
            frames = int(metrics.get("solved/frames", self.board.frames))  # that moment lies within the round
            for key in metrics.keys() - {"epoch"}:
                step = self.board.offline_updates if key.startswith(OFFLINE) else frames
                self.tracker.log({valid_key(key): metrics[key]}, step)
