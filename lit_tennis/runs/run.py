"""The callback that makes a fit a run: it logs, evaluates, keeps the best policy, saves, and stops."""

import math
import statistics
import sys
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.plugins.io import TorchCheckpointIO
from torch import Tensor

from lit_tennis.checkpoints import read_checkpoint, require_same_shapes, write_checkpoint
from lit_tennis.describe import describe
from lit_tennis.envs.tennis import SPACES
from lit_tennis.errors import UserError, require, require_range
from lit_tennis.learning import Learner
from lit_tennis.policy.acting import acting
from lit_tennis.policy.saving import SavedPolicy, from_weights, rebuild, serialise
from lit_tennis.runs import artifacts
from lit_tennis.runs.evaluation import evaluate, fresh_seeds, selection_seeds
from lit_tennis.runs.interruption import Interruption
from lit_tennis.runs.progress import Progress, summary
from lit_tennis.runs.store import CHECKPOINT, POLICY, Store
from lit_tennis.runs.tracker import Tracker, valid_key

SETTLING_UPDATES = 1000  # before then, the metrics say more about the random start than about the settings


class Run(Callback):
    def __init__(
        self,
        name: str | None = None,
        experiment: str = "lit-tennis",
        tracking_uri: str | None = None,
        tags: dict[str, str] | None = None,
        stop_when_solved: bool = False,
        eval_every: int | None = 20_000,
        eval_episodes: int = 32,
        final_episodes: int = 100,
        log_every: int = 2_000,
        checkpoint_every: int = 100_000,
        threads: int = 1,
    ) -> None:
        """Tracking, evaluating and saving. Intervals are in frames.

        Args:
            name: The run's name in MLflow. By default, MLflow makes one up.
            experiment: The MLflow experiment that holds it.
            tracking_uri: The MLflow store. By default MLFLOW_TRACKING_URI, or else sqlite:///mlruns/mlflow.db.
            tags: Further MLflow tags.
            stop_when_solved: Whether to stop as soon as the task is solved.
            eval_every: The interval between evaluations. With null there are none, and the last policy is kept.
            eval_episodes: The episodes in each.
            final_episodes: The episodes in the fresh evaluation of the best policy, at the end. 0 skips it.
            log_every: The interval at which losses, Q values and throughput are logged.
            checkpoint_every: The interval between checkpoints. There is always one at the end.
            threads: torch's CPU threads for each rank. Small networks gain nothing from more than one.
        """
        require(experiment.strip(), "run.experiment must not be empty")
        require_range("run.eval_every", 1 if eval_every is None else eval_every, 1)
        require_range("run.eval_episodes", eval_episodes, 1, 100_000)
        require_range("run.final_episodes", final_episodes, 0, 100_000)
        require_range("run.log_every", log_every, 1)
        require_range("run.checkpoint_every", checkpoint_every, 1)
        require_range("run.threads", threads, 1, 1024)
        self.name, self.experiment, self.tracking_uri, self.tags = name, experiment, tracking_uri, tags
        self.stop_when_solved, self.threads = stop_when_solved, threads
        self.eval_every, self.eval_episodes, self.final_episodes = eval_every, eval_episodes, final_episodes
        self.log_every, self.checkpoint_every = log_every, checkpoint_every

        self.config: dict[str, Any] | None = None  # the command line's, which says more than the objects can
        self.initial_weights: Path | None = None
        self.run_id: str | None = None
        self.interruption = Interruption()
        self.best_score, self.best_weights = -math.inf, cast(dict[str, Tensor] | None, None)
        self._tracker: Tracker | None = None
        self._progress: Progress | None = None

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self.trainer, self.learner = trainer, cast(Learner, pl_module)
        trainer.strategy.checkpoint_io = _SafeCheckpointIO()
        torch.set_num_threads(self.threads)

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.experience = self.learner.experience
        self.board = self.experience.scoreboard
        if self.initial_weights:
            checkpoint = read_checkpoint(self.initial_weights)
            require_same_shapes(checkpoint, self.learner)
            self.learner.load_state_dict(checkpoint["state_dict"])
            if self.learner.normalise:
                self.learner.normalise.inherit(self.learner.policy.normaliser)
            self.experience.starts_at_random = False

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.interruption.listen()
        self.killed = False
        self._evaluation: float | None = None
        self._evaluated_at = -1
        self._advised: set[str] = set()
        self._last_frames = self.board.frames
        self._last_log = (self.board.frames, self.learner.updates, self.board.seconds)
        if trainer.is_global_zero:
            store = Store(self.tracking_uri, create=True)
            self._tracker = Tracker(
                store, experiment=self.experiment, name=self.name, tags=self.tags or {}, resume=self.run_id
            )
            self._tracker.log_config(self.config or self._describe())
            self._write_policy()
        self.run_id, self._folder = trainer.strategy.broadcast(
            self._tracker and (self._tracker.id, self._tracker.folder)
        )  # type: ignore[misc]

        bar = trainer.progress_bar_callback
        self._progress = Progress(self.board, self.experience.max_frames, shown=bool(bar and self._tracker))
        if bar:
            bar.disable()  # it counts rounds, and ours counts frames
        trainer.should_stop |= self.stop_when_solved and self.board.solved is not None

    def on_train_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        require(
            self.learner.is_finite(),
            f"the loss became non-finite at frame {self.board.frames:,}: lower model.critic_lr and model.actor_lr, "
            "or check the rewards. The last good checkpoint, if any, is kept.",
        )
        if self._tracker:
            self._log_scores()
            if self._is_due(self.log_every):
                self._log_learning()
            if self.eval_every and self._is_due(self.eval_every):
                self._evaluate()
        if self._is_due(self.checkpoint_every):
            self._save()
        self._last_frames = self.board.frames
        if self._progress:
            self._progress.update(self._evaluation)

        self.killed = trainer.strategy.reduce_boolean_decision(bool(self.interruption), all=False)
        trainer.should_stop |= self.killed or (self.stop_when_solved and self.board.solved is not None)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._tracker and self.eval_every and not self.killed and self._evaluated_at != self.board.frames:
            self._evaluate()
        self._save()
        self._close_progress()
        if self._tracker:
            self._finish(self._tracker)
        self.interruption.restore()

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        self._close_progress()
        if self._tracker:
            # A failure in the environment leaves the learner whole. Other ranks would not join in a save.
            if self.experience.collecting and trainer.world_size == 1:
                with suppress(UserError):
                    self._save()
            with suppress(UserError):  # the store may be what failed
                killed = self.interruption or isinstance(exception, KeyboardInterrupt)
                self._tracker.finish("KILLED" if killed else "FAILED")
        self.interruption.restore()

    def state_dict(self) -> dict[str, Any]:
        return {"run_id": self.run_id, "best_score": self.best_score, "best_weights": self.best_weights}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.run_id, self.best_score, self.best_weights = state["run_id"], state["best_score"], state["best_weights"]

    def _is_due(self, interval: int) -> bool:
        return self.board.frames // interval > self._last_frames // interval

    def _log(self, metrics: dict[str, float], step: int | None = None) -> None:
        assert self._tracker
        for logger in self.trainer.loggers:
            logger.log_metrics(metrics, step or self.board.frames)
        self._tracker.log(metrics, step or self.board.frames)

    def _log_scores(self) -> None:
        board = self.board
        if board.latest and board.mean is not None:
            self._log({"train/score": statistics.fmean(board.latest), "train/score_100": board.mean})
        if board.solved and board.solved["frames"] > self._last_frames:
            self._log({f"solved/{key}": value for key, value in board.solved.items()}, int(board.solved["frames"]))

    def _log_learning(self) -> None:
        now = (self.board.frames, self.learner.updates, self.board.seconds)
        frames, updates, seconds = (new - old for new, old in zip(now, self._last_log, strict=True))
        self._last_log = now
        metrics = self.learner.metrics()
        if metrics and self.learner.updates > SETTLING_UPDATES:
            for advice in set(self.learner.algorithm.advice(metrics)) - self._advised:
                self._advised.add(advice)
                warnings.warn(advice, stacklevel=1)
        metrics |= {"speed/frames_per_second": frames / seconds, "speed/updates_per_second": updates / seconds}
        metrics |= {"train/episodes": self.board.episodes, "train/updates": self.learner.updates}
        self._log(metrics | {valid_key(key): float(value) for key, value in self.trainer.callback_metrics.items()})

    def _evaluate(self) -> None:
        if self.experience.task.exclusive:
            return
        weights = self.learner.policy_weights()
        seeds = selection_seeds(self.experience.seed, self.board.frames, self.eval_episodes)
        policy = SavedPolicy(acting(rebuild(self.learner.description, weights)), self.learner.description)
        if (score := self._score(policy, seeds, self.eval_episodes)) is None:
            return
        self._evaluation, self._evaluated_at = score, self.board.frames
        self._log({"eval/score": score})
        if score >= self.best_score:
            self.best_score, self.best_weights = score, weights
            self._write_policy()

    def _score(self, policy: SavedPolicy, seeds: list[int], episodes: int) -> float | None:
        scores = evaluate(policy, self.experience.task, seeds, episodes, give_up=self.interruption.__bool__)
        return statistics.fmean(scores) if len(scores) == episodes else None

    def _write_policy(self) -> None:
        assert self._tracker
        weights = self.best_weights or self.learner.policy_weights()
        self._tracker.write(POLICY, serialise(self.learner.description, weights, "torchscript"))

    def _save(self) -> None:
        try:
            if self._tracker:
                self._tracker.flush()  # first, so that a kill leaves no gap between the log and the checkpoint
        finally:
            self.trainer.save_checkpoint(self._folder / CHECKPOINT, weights_only=False)
        if self._tracker:
            self._tracker.store.publish(self._tracker.run, CHECKPOINT)

    def _finish(self, tracker: Tracker) -> None:
        self._write_policy()
        if self.killed:
            tracker.finish("KILLED")
            print(f"Stopped and saved. To go on: lit-tennis fit --resume {tracker.id}", file=sys.stderr)
            return

        policy = from_weights(self.learner.description, self.best_weights or self.learner.policy_weights())
        quality = "The policy was not evaluated afresh."
        episodes = 0 if self.experience.task.exclusive else self.final_episodes
        if (
            episodes
            and (score := self._score(policy, fresh_seeds(self.experience.seed, episodes), episodes)) is not None
        ):
            self._log({"eval/fresh_score": score})
            quality = f"The best policy scores {score:.2f} in a fresh evaluation of {episodes} episodes."
        artifacts.log_learning_curve(tracker, self.experience.solved_score)
        artifacts.log_model(tracker, policy)
        if policy.spaces == SPACES:
            artifacts.log_rally(tracker, policy)
        tracker.finish("FINISHED")
        print(summary(self.board, self.experience.solved_score, quality, tracker))

    def _close_progress(self) -> None:
        if self._progress:
            self._progress.update(self._evaluation)
            self._progress.close()

    def _describe(self) -> dict[str, Any]:
        """The config of a run that was put together in Python."""
        model, data, run = (describe(part)["init_args"] for part in (self.learner, self.experience, self))
        run["max_frames"] = data.pop("max_frames")
        trainer = {"devices": self.trainer.num_devices, "precision": self.trainer.precision}
        return {
            "seed_everything": self.experience.seed % 2**32,
            "trainer": trainer,
            "model": model,
            "data": data,
            "run": run,
        }


class _SafeCheckpointIO(TorchCheckpointIO):
    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        write_checkpoint(checkpoint, Path(path))

    def load_checkpoint(self, path: Any, map_location: Any = None, weights_only: bool | None = None) -> dict[str, Any]:
        return read_checkpoint(Path(path))
