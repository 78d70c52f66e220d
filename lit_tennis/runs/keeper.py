"""What a run keeps: its MLflow run, its best policy and its checkpoint. Older work never replaces newer."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

from lit_tennis.experience.playing.scoreboard import Scoreboard
from lit_tennis.learning.agent import Agent
from lit_tennis.policy.exporting import export, load_exported
from lit_tennis.runs.files import CHECKPOINT, POLICY, frames_in, policy_notes
from lit_tennis.runs.judge import Judge
from lit_tennis.runs.store import Store
from lit_tennis.runs.tracker import SAVED_TAG, Tracker


class Keeper:
    """Only the first rank has one."""

    def __init__(self, tracker: Tracker, agent: Agent, judge: Judge, board: Scoreboard) -> None:
        self.tracker, self.agent, self.judge, self.board = tracker, agent, judge, board

    def take_over(self) -> None:
        """A run that was killed may have found a better policy after its last checkpoint."""
        path = self.tracker.store.fetch(self.tracker.run, POLICY)
        if path and frames_in(path) > 0 and policy_notes(path).get("score", -math.inf) > self.judge.best_score:
            self.judge.best_score, self.judge.best_weights = policy_notes(path)["score"], load_exported(path).weights

    def write_policy(self) -> None:
        notes = {"run": self.tracker.id, "frames": self.board.frames, "offline_updates": self.board.offline_updates}
        notes |= {"score": self.judge.best_score} if self.judge.best_weights else {}
        policy = self.agent.exported(self.judge.best_weights)
        self.tracker.write(POLICY, export(replace(policy, description=policy.description | notes), "torchscript"))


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
