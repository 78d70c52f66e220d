"""The callback that makes a fit a run: it logs, evaluates, keeps the best policy, saves, and stops."""

import statistics
import sys
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Trainer

from lit_tennis.core.describe import arguments_of
from lit_tennis.core.errors import UserError, require, require_range
from lit_tennis.core.ranks import Ranks
from lit_tennis.learning.flags import is_default
from lit_tennis.learning.reporter import EVAL_EVERY, Reporter
from lit_tennis.policy.saving import from_weights, serialise
from lit_tennis.runs import artifacts
from lit_tennis.runs.interruption import Interruption
from lit_tennis.runs.judge import Judge
from lit_tennis.runs.logger import FrameLogger
from lit_tennis.runs.progress import Progress, summary
from lit_tennis.runs.saving import SafeCheckpointIO, start_from
from lit_tennis.runs.store import CHECKPOINT, POLICY, Store
from lit_tennis.runs.tracker import Tracker

OURS = ("train/", "eval/score", "solved/")  # each is logged when it happens


class Run(Reporter):
    def __init__(
        self,
        name: str | None = None,
        experiment: str = "lit-tennis",
        tracking_uri: str | None = None,
        tags: dict[str, str] | None = None,
        stop_when_solved: bool = False,
        eval_every: int | None = EVAL_EVERY,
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
        super().__init__()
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
        self.resumes: str | None = None  # the id of a run to go on with, even if it has no checkpoint yet
        self.run_id: str | None = None
        self.interruption, self.killed = Interruption(), False
        self._tracker: Tracker | None = None
        self._progress: Progress | None = None

    def wants_evaluations(self, trainer: Trainer) -> bool:
        require(
            is_default(trainer.val_check_interval), "trainer.val_check_interval does not apply here: set run.eval_every"
        )
        return self.eval_every is not None

    def choose_intervals(self, trainer: Trainer) -> None:
        """They are its arguments."""

    def setup(self, trainer: Trainer, learner: Any, stage: str) -> None:
        trainer.strategy.checkpoint_io = SafeCheckpointIO()
        torch.set_num_threads(self.threads)
        if experience := trainer.datamodule:  # type: ignore[attr-defined]
            experience.eval_episodes = self.eval_episodes
            experience.test_episodes = self.final_episodes or experience.test_episodes
        if stage == "fit":
            self.run_id, self.judge, self.killed = self.resumes, Judge(), False
            self._ranks, self._tracker = Ranks(trainer.strategy), None

    def on_fit_start(self, trainer: Trainer, learner: Any) -> None:
        super().on_fit_start(trainer, learner)
        if self.initial_weights:
            start_from(self.initial_weights, learner)
        self._logger = FrameLogger(self.board)
        trainer.loggers = [*trainer.loggers, self._logger]
        warnings.filterwarnings("ignore", "The number of training batches")  # `log_every` applies as well

    def on_train_start(self, trainer: Trainer, learner: Any) -> None:
        super().on_train_start(trainer, learner)
        self.interruption.listen()
        self._evaluation: float | None = None
        self._is_dry = bool(trainer.fast_dev_run)  # type: ignore[attr-defined]
        if trainer.is_global_zero and not self._is_dry:
            store = Store(self.tracking_uri, create=True)
            if self.run_id and not store.holds(self.run_id):  # a checkpoint from elsewhere goes on as a new run
                self.run_id = None
            self._logger.tracker = self._tracker = Tracker(
                store, experiment=self.experiment, name=self.name, tags=self.tags or {}, resume=self.run_id
            )
            self._tracker.log_config(self._config())
            self._write_policy()
        self.run_id, self._folder = self._ranks.broadcast(
            (self._tracker.id, self._tracker.folder) if self._tracker else (None, Path())
        )

        bar = trainer.progress_bar_callback
        self._progress = Progress(self.board, self.experience.max_frames, shown=bool(bar and self._tracker))
        if bar:
            bar.disable()  # it counts rounds, and ours counts frames

    def on_train_batch_end(self, trainer: Trainer, learner: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        require(
            learner.is_finite(),
            f"the loss became non-finite at frame {self.board.frames:,}: lower model.critic_lr and model.actor_lr, "
            "or check the rewards. The last good checkpoint, if any, is kept.",
        )
        super().on_train_batch_end(trainer, learner, outputs, batch, batch_idx)
        if self.is_due(self.log_every):  # Lightning passes on what others log only every `log_every_n_steps`
            others = {key: float(value) for key, value in trainer.callback_metrics.items() if not key.startswith(OURS)}
            self._logger.log_metrics(others)
        if self.is_due(self.checkpoint_every):
            self._save()
        if self._progress:
            self._progress.update(self._evaluation)

        self.killed = self._ranks.any(bool(self.interruption))
        trainer.should_stop |= self.killed or (self.stop_when_solved and self.board.solved is not None)
        if self.killed:
            trainer.limit_val_batches = 0

    def on_validation_batch_end(
        self, trainer: Trainer, learner: Any, outputs: Any, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        super().on_validation_batch_end(trainer, learner, outputs, batch, batch_idx)
        if trainer.state.fn == "fit":
            self._evaluation = outputs
            if self.judge.consider(learner.agent, outputs):
                self._write_policy()

    def on_train_end(self, trainer: Trainer, learner: Any) -> None:
        self._save()
        self._close_progress()
        if self._tracker:
            self._finish(self._tracker)
        elif self._is_dry and trainer.is_global_zero:
            print(f"The trial made {learner.updates} updates, and left no run.")
        self.interruption.restore()

    def on_exception(self, trainer: Trainer, learner: Any, exception: BaseException) -> None:
        self._close_progress()
        if self._tracker:
            # A failure in the environment leaves the learner whole. Other ranks would not join in a save.
            if self.experience.collecting.in_progress and trainer.world_size == 1:
                with suppress(UserError):
                    self._save()
            with suppress(UserError):  # the store may be what failed
                killed = self.interruption or isinstance(exception, KeyboardInterrupt)
                self._tracker.finish("KILLED" if killed else "FAILED")
        self.interruption.restore()
        super().on_exception(trainer, learner, exception)

    def teardown(self, trainer: Trainer, learner: Any, stage: str) -> None:
        super().teardown(trainer, learner, stage)
        trainer.loggers = [logger for logger in trainer.loggers if not isinstance(logger, FrameLogger)]
        self._tracker = None

    def state_dict(self) -> dict[str, Any]:
        evaluations = {"evaluated_at": self.evaluated_at, "evaluation_owed": self.evaluation_owed}
        return {"run_id": self.run_id, "config": self._config(), **vars(self.judge), **evaluations}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.run_id, self.judge = state["run_id"], Judge(state["best_score"], state["best_weights"])
        self.evaluated_at, self.evaluation_owed = state["evaluated_at"], state["evaluation_owed"]

    def _write_policy(self) -> None:
        if self._tracker:
            agent = self.learner.agent
            self._tracker.write(POLICY, serialise(agent.description, self.judge.weights(agent), "torchscript"))

    def _save(self) -> None:
        if self._is_dry:
            return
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

        policy = from_weights(self.learner.agent.description, self.judge.weights(self.learner.agent))
        quality = "The policy was not evaluated afresh."
        if self.final_episodes and not self.experience.task.exclusive:
            score = statistics.fmean(self.experience.fresh_trial().scores(policy))
            self.send({"eval/fresh_score": score})
            quality = f"The best policy scores {score:.2f} in a fresh evaluation of {self.final_episodes} episodes."
        artifacts.log_all(tracker, policy, self.experience.solved_score)
        tracker.finish("FINISHED")
        print(summary(self.board, self.experience.solved_score, quality, tracker))

    def _close_progress(self) -> None:
        if self._progress:
            self._progress.update(self._evaluation)
            self._progress.close()
        self._progress = None

    def _config(self) -> dict[str, Any]:
        """The command line's, or else that of a run that was put together in Python."""
        if self.config:
            return self.config
        model, data, run = (arguments_of(part) for part in (self.learner, self.experience, self))
        run["max_frames"] = data.pop("max_frames")
        del run["tracking_uri"]  # the store may move, and its address may hold a password
        trainer = {"devices": self.trainer.num_devices, "precision": self.trainer.precision}
        seed = self.experience.seed % 2**32
        return {"seed_everything": seed, "trainer": trainer, "model": model, "data": data, "run": run}
