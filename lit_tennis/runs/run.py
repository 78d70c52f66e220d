"""The callback that makes a fit a run: it logs, evaluates, saves, stops, and delivers a policy."""

import sys
import time
import warnings
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import torch
from pytorch_lightning import LightningModule, Trainer

from lit_tennis.core.describe import arguments_of, describe
from lit_tennis.core.errors import UserError, reading, require, require_range
from lit_tennis.core.metrics import OFFLINE, SCORE
from lit_tennis.core.migrations import FORMAT_VERSION
from lit_tennis.experience.settings import OF_THE_RUN
from lit_tennis.learning.flags import is_default
from lit_tennis.learning.reporter import TEST_EPISODES, Reporter
from lit_tennis.policy.exporting import export
from lit_tennis.runs.delivery import BestPolicy, Verdict
from lit_tennis.runs.files import CHECKPOINT, POLICY
from lit_tennis.runs.interruption import Interruption, Stopped
from lit_tennis.runs.progress import Progress, summary
from lit_tennis.runs.recording import camera_views_png
from lit_tennis.runs.saving import Origin, SafeCheckpointIO
from lit_tennis.runs.store import THRESHOLD_TAG, Store
from lit_tennis.runs.tracker import FrameLogger, Tracker, run_to_go_on_with

OURS = (
    "train/",
    "eval/score",
    "eval/elo",
    "eval/episode_length",
    "eval/success_rate",
    "solved/",
    "loss/critic",
    "loss/actor",
    "objective/",
    "q/m",
    "speed/",
    OFFLINE,
)  # each is sent when it is new
SAVE_SECONDS = 60  # or ten times as long as a save takes
PROGRESS = ("reported_at", "evaluated_at", "evaluation_owed")  # so that a resume makes up for what a stop cut off


class Run(Reporter):
    def __init__(
        self,
        name: str | None = None,
        experiment: str = "lit-tennis",
        tracking_uri: str | None = None,
        tags: dict[str, str] | None = None,
        stop_when_solved: bool = False,
        eval_every: int | Literal["auto"] | None = "auto",
        eval_episodes: int | Literal["auto"] = "auto",
        final_episodes: int | Literal["auto"] = "auto",
        log_every: int = 2_000,
        checkpoint_every: int = 100_000,
        threads: int = 1,
    ) -> None:
        """Track, evaluate and save a fit. Intervals are in frames.

        Args:
            name: The run's name in MLflow. By default, MLflow makes one up.
            experiment: The MLflow experiment that holds it.
            tracking_uri: The MLflow store. By default MLFLOW_TRACKING_URI, or else sqlite:///mlruns/mlflow.db.
            tags: Further MLflow tags.
            stop_when_solved: Whether to stop as soon as the task is solved.
            eval_every: The interval between evaluations. With auto it is 5,000, or more if episodes are long. With
                null there are none, and the last policy is delivered.
            eval_episodes: The episodes in each. With auto they are 8, or up to 32 short ones if the task has goals.
            final_episodes: The episodes in the fresh evaluation of the delivered policy. With auto they are
                100, or as few as 5 if they are long. 0 skips it.
            log_every: The interval at which losses, Q values and throughput are logged.
            checkpoint_every: The interval between checkpoints. There is also one every minute, and one at the end.
            threads: The CPU threads of each rank. With two idle cores, the default networks learn faster on 2.
        """
        super().__init__()
        require(experiment.strip(), "run.experiment must not be empty")
        require_range("run.eval_every", 1 if eval_every in (None, "auto") else int(eval_every or 0), 1)
        require_range("run.eval_episodes", 1 if eval_episodes == "auto" else eval_episodes, 1, 100_000)
        require_range("run.final_episodes", 0 if final_episodes == "auto" else final_episodes, 0, 100_000)
        require_range("run.log_every", log_every, 1)
        require_range("run.checkpoint_every", checkpoint_every, 1)
        require_range("run.threads", threads, 1, 1024)
        self.name, self.experiment, self.tracking_uri, self.tags = name, experiment, tracking_uri, tags
        self.stop_when_solved, self.threads = stop_when_solved, threads
        self.eval_every, self.eval_episodes, self.final_episodes = eval_every, eval_episodes, final_episodes
        self.log_every, self.checkpoint_every = log_every, checkpoint_every

        self.config: dict[str, Any] | None = None  # the command line's, which says more than the objects can
        self.origin: Origin | None = None
        self.resumes: str | None = None  # the id of a run to go on with, even if it has no checkpoint yet
        self.run_id: str | None = None
        self.interruption, self.killed = Interruption(), False
        self.delivered: dict[str, torch.Tensor] | None = None  # the weights of an earlier policy, if one has won
        self._tracker: Tracker | None = None  # which only the first rank has
        self._progress: Progress | None = None
        self._has_begun, self._threads_before = False, torch.get_num_threads()

    # When it logs and evaluates

    def wants_evaluations(self, trainer: Trainer) -> bool:
        require(
            is_default(trainer.val_check_interval), "trainer.val_check_interval does not apply here: set run.eval_every"
        )
        for callback in trainer.callbacks:  # type: ignore[attr-defined]
            waits = getattr(callback, "monitor", None) and getattr(callback, "every_n_epochs", 1)
            require(
                self.eval_every or not waits,
                f"{type(callback).__name__} acts after each evaluation: set run.eval_every",
            )
        return self.eval_every is not None

    def borrow_flags(self, trainer: Trainer) -> None:
        self._home = Path.cwd()  # no task has been made yet, and one may change it
        super().borrow_flags(trainer)

    def choose_intervals(self, trainer: Trainer) -> None:
        """They are its arguments."""

    def on_evaluation_step(self) -> None:
        if self.interruption:
            raise Stopped(self.interruption.exit_status)

    # Lightning's hooks

    def setup(self, trainer: Trainer, module: LightningModule, stage: str) -> None:
        super().setup(trainer, module, stage)
        trainer.strategy.checkpoint_io = SafeCheckpointIO()
        self.interruption.remember_handlers()
        self._threads_before = torch.get_num_threads()
        torch.set_num_threads(self.threads)
        self.test_episodes = TEST_EPISODES if self.final_episodes in (0, "auto") else int(self.final_episodes)
        self.order = self.origin.order if self.origin else None
        if stage == "fit":
            self.run_id, self.best, self.delivered, self.killed = self.resumes, BestPolicy(), None, False

    def on_fit_start(self, trainer: Trainer, module: LightningModule) -> None:
        super().on_fit_start(trainer, module)
        if self.origin:
            self.origin.hand_over(self.learner)
            self.origin = None
        self._logger = FrameLogger(self.board)
        trainer.loggers = [*trainer.loggers, self._logger]
        warnings.filterwarnings("ignore", "The number of training batches")  # `log_every` applies as well

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        super().on_train_start(trainer, module)
        self._saved, self._is_writing, self._next_save = (-1, -1), False, time.monotonic() + SAVE_SECONDS
        self._first_updates = self.learner.updates
        # Where rivals all learn, one team scores best when another is weak. Self-play has ratings instead.
        self._picks_the_best = not self.experience.spaces.has_rivals or bool(self.experience.self_play)
        self.best = self.best if self._picks_the_best else BestPolicy()
        self.interruption.listen(lambda: self.experience.can_be_saved and not self._is_writing)
        if not trainer.fast_dev_run:  # type: ignore[attr-defined]
            self.run_id = self.ranks.on_first(lambda _: self._open())
            require(
                self.ranks.all(self.ranks.broadcast(self.board.clock) == self.board.clock),
                "the nodes had different checkpoints. The newest is in the store now, so start them all again.",
            )
            self._has_begun = True

        bar = trainer.progress_bar_callback
        self._progress = Progress(self.board, self.experience, shown=bool(bar and self._tracker))
        if bar:
            bar.disable()  # it counts rounds, and ours counts frames

    def on_train_batch_end(
        self, trainer: Trainer, module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        if not self.learner.is_finite():
            raise UserError(
                f"the loss became non-finite at frame {self.board.frames:,}: lower model.critic_lr and model.actor_lr, "
                "or scale the task's values. The last good checkpoint, if any, is kept."
            )
        super().on_train_batch_end(trainer, module, outputs, batch, batch_idx)
        if self.is_due(self.log_every):  # Lightning passes on what others log only every `log_every_n_steps`
            others = {key: float(value) for key, value in trainer.callback_metrics.items() if not key.startswith(OURS)}
            self._logger.log_metrics(others)
        if self.ranks.any(self.is_due(self.checkpoint_every) or time.monotonic() > self._next_save):
            self._save()
        with self.ranks.together():
            if self._tracker:
                self._tracker.flush_if_due()
        if self._progress:
            if self.learner.updates >= self._first_updates + self.learner.policy_delay:
                self._progress.start_clock()
            self._progress.update()
        self.killed = self.ranks.any(bool(self.interruption))
        trainer.should_stop |= self.killed or (self.stop_when_solved and self.board.solved is not None)
        if self.killed:
            trainer.limit_val_batches = 0  # an evaluation that is owed is made on resuming

    def on_validation_batch_end(
        self,
        trainer: Trainer,
        module: LightningModule,
        outputs: Any,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        if trainer.state.fn == "fit":
            evaluation = {SCORE: outputs} | self.evaluation
            if self._picks_the_best:
                self.best.consider(self.learner.networks.live, evaluation, self.experience.has_goals)
            if self._progress:
                self._progress.evaluation = evaluation
            super().on_validation_batch_end(trainer, module, outputs, batch, batch_idx)

    def on_train_end(self, trainer: Trainer, module: LightningModule) -> None:
        self._save()
        self._close_progress()
        super().on_train_end(trainer, module)
        if self._tracker and self.killed:
            self._mark_killed(self._tracker)
        elif self._tracker:
            self._finish(self._tracker)
        elif trainer.is_global_zero:
            print(f"The dev run made {self.learner.updates} updates, and left no run.")

    def on_exception(self, trainer: Trainer, module: LightningModule, exception: BaseException) -> None:
        """Make any stop safe: if the learner is whole, save it."""
        self._close_progress()
        self.killed = bool(self.interruption) or isinstance(exception, KeyboardInterrupt | SystemExit)
        if (
            self._has_begun
            and self.ranks.share(exception)
            and self.experience.can_be_saved
            and self.learner.is_finite()
        ):
            with suppress(UserError):  # the disk may be what failed
                self._save()
        if self._tracker:
            with suppress(UserError):  # or the store
                self._mark_killed(self._tracker) if self.killed else self._tracker.finish("FAILED")
        super().on_exception(trainer, module, exception)

    def teardown(self, trainer: Trainer, module: LightningModule, stage: str) -> None:
        super().teardown(trainer, module, stage)
        self.interruption.restore()
        torch.set_num_threads(self._threads_before)
        trainer.loggers = [logger for logger in trainer.loggers if not isinstance(logger, FrameLogger)]
        self._tracker, self._has_begun = None, False

    def state_dict(self) -> dict[str, Any]:
        progress = {key: getattr(self, key) for key in PROGRESS}
        return {"run_id": self.run_id, "config": self._config(), **vars(self.best), **progress}

    @reading("the checkpoint")
    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.run_id = state["run_id"]
        self.best = BestPolicy(state["best_score"], state["best_weights"], state["measure"])
        vars(self).update({key: state[key] for key in PROGRESS})

    # Opening, saving and closing

    def _open(self) -> str:
        store = Store(self.tracking_uri, create=True, folder=self._home)
        checkpoint = Path(self.trainer.ckpt_path) if self.trainer.ckpt_path else None
        resume = run_to_go_on_with(store, self.run_id, checkpoint, self.board.clock)
        tags = describe(self.tags or {}) | {THRESHOLD_TAG: str(self.experience.solved_score)}
        tracker = Tracker(
            store, experiment=self.experiment, name=self.name, tags=tags, resume=resume, frames=self.board.frames
        )
        with tracker.opening():
            tracker.log_config(self._config())
        self._logger.tracker = self._tracker = tracker
        if resume and (tracker.folder / CHECKPOINT).exists():
            tracker.publish(CHECKPOINT)  # the store may have been away when it was written
        self._write_policy(tracker)
        return tracker.id

    def _write_policy(self, tracker: Tracker) -> None:
        notes = {"run": tracker.id, "frames": self.board.frames, "offline_updates": self.board.offline_updates}
        policy = self.learner.networks.live.exported(self.delivered)
        tracker.write(POLICY, export(replace(policy, description=policy.description | notes), "torchscript"))

    def _save(self) -> None:
        if not self._has_begun or self._saved == (self.board.clock, self.evaluated_at):
            return
        self._is_writing, start = True, time.monotonic()
        try:
            with self.ranks.together():
                folder = self._tracker.folder if self._tracker else Path()
                if self._tracker:
                    self._tracker.keep_unsent()
                    if views := camera_views_png(self.experience.sampling.replay):
                        self._tracker.write("sight.png", views)
            self.trainer.save_checkpoint(folder / CHECKPOINT, weights_only=False)
        finally:
            self._is_writing = False
        self._saved = (self.board.clock, self.evaluated_at)
        if self._tracker:
            self._write_policy(self._tracker)
            self._tracker.publish(CHECKPOINT)
        self._next_save = time.monotonic() + max(SAVE_SECONDS, 10 * (time.monotonic() - start))

    def _finish(self, tracker: Tracker) -> None:
        live, experience, verdict = self.learner.networks.live, self.experience, None
        if not experience.evaluated_task.exclusive:
            last = self.best.compare_with_last(live, experience, self.on_evaluation_step)
            if last:
                self.delivered = self.best.best_weights
                self._write_policy(tracker)
            if self.final_episodes:
                policy, measure = live.player(self.delivered), self.best.measure
                verdict = Verdict.of(policy, last, measure, experience, self.final_episodes, self.on_evaluation_step)
                self.send(verdict.metrics())
        tracker.flush(patient=True)
        from lit_tennis.runs import artifacts  # matplotlib need not delay the start

        artifacts.log_all(tracker, live.player(self.delivered), experience)
        tracker.finish("FINISHED")
        self._tracker = None  # nothing that follows can undo that
        lines = verdict.lines() if verdict else ["The policy was not evaluated afresh."]
        print(summary(self.board, experience.solved_score, lines, tracker))

    def _mark_killed(self, tracker: Tracker) -> None:
        self._tracker = None
        tracker.finish("KILLED")
        with suppress(OSError):  # the terminal may have closed
            print(f"Stopped. To go on from the last checkpoint: lit-tennis fit --resume {tracker.id}", file=sys.stderr)

    def _close_progress(self) -> None:
        if self._progress:
            self._progress.update()
            self._progress.close()
        self._progress = None

    def _config(self) -> dict[str, Any]:
        """Return the command line's config, or else that of a run that was put together in Python."""
        if self.config:
            return self.config
        model, data, run = self.learner.settings, arguments_of(self.experience), arguments_of(self)
        run |= {key: data.pop(key) for key in OF_THE_RUN}
        del run["tracking_uri"]  # the store may move, and its address may hold a password
        trainer = {"devices": self.trainer.num_devices, "precision": self.trainer.precision}
        seed = self.experience.seed % 2**32
        sections = {"trainer": trainer, "model": model, "data": data, "run": run}
        return {"format_version": FORMAT_VERSION, "seed_everything": seed} | sections
