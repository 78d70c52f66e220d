"""When a fit logs and evaluates. Lightning would count steps and epochs, and this counts frames."""

import math
import re
import statistics
import sys
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal, cast

import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.callbacks import ModelCheckpoint, ProgressBar

from lit_tennis.core.errors import require
from lit_tennis.core.metrics import OFFLINE
from lit_tennis.core.ranks import Ranks
from lit_tennis.core.spaces import Spaces
from lit_tennis.experience import Experience
from lit_tennis.experience.rounds import MakeEvaluation
from lit_tennis.learning.flags import is_default, require_flags_apply
from lit_tennis.policy.acting import LivePolicy

if TYPE_CHECKING:
    from lit_tennis.learning.learner import Learner

EVAL_EPISODES, TEST_EPISODES = 8, 100
EVAL_EVERY = 5_000  # at least, if the interval is left to us
SETTLING_UPDATES = 1000  # before then, the metrics say more about the random start than about the settings
BORROWED_FLAGS = ("val_check_interval", "check_val_every_n_epoch", "limit_val_batches", "num_sanity_val_steps")


class Reporter(Callback):
    """This logs and starts evaluations in every fit, at intervals from the Trainer's flags. `Run` has its own."""

    ranks: Ranks
    log_every: int
    eval_every: int | Literal["auto"] | None
    eval_episodes: int | Literal["auto"] = "auto"
    test_episodes = TEST_EPISODES
    order: Spaces | None = None
    """This is the order of the agents and inputs, if the weights will come from another run."""

    def __init__(self) -> None:
        self._borrowed: dict[str, Any] = {}
        self.evaluated_at, self.evaluation_owed = -1, False
        self.reported_at: int | None = None

    def wants_evaluations(self, trainer: Trainer) -> bool:
        monitored = any(getattr(callback, "monitor", None) for callback in trainer.callbacks)  # type: ignore[attr-defined]
        return monitored or not is_default(trainer.val_check_interval)

    def choose_intervals(self, trainer: Trainer) -> None:
        frames, interval = self.experience.frames_per_round, self._borrowed["val_check_interval"]
        self.log_every = (trainer.log_every_n_steps or sys.maxsize) * frames  # type: ignore[attr-defined]
        asked = interval * (frames if isinstance(interval, int) else self.experience.max_frames)
        self.eval_every = "auto" if is_default(interval) else max(int(asked), 1)

    def borrow_flags(self, trainer: Trainer) -> None:
        """Take over the validation loop, so that the callbacks that watch it see each evaluation."""
        if self._borrowed or trainer.state.fn != "fit":
            return
        require(
            hasattr(trainer, "val_check_interval"), "trainer.val_check_interval cannot be a time: set run.eval_every"
        )
        wanted = self.wants_evaluations(trainer) or trainer.fast_dev_run  # type: ignore[attr-defined]
        exclusive = getattr(getattr(trainer.datamodule, "evaluated_task", None), "exclusive", False)  # type: ignore[attr-defined]
        self.evaluates = bool(wanted and trainer.limit_val_batches and not exclusive)
        self._borrowed = {flag: getattr(trainer, flag) for flag in BORROWED_FLAGS}
        self.evaluated_at, self.evaluation_owed, self.reported_at = -1, False, None
        trainer.num_sanity_val_steps, trainer.limit_val_batches = 0, int(self.evaluates)
        if self.evaluates:
            trainer.val_check_interval, trainer.check_val_every_n_epoch = 1, None

    def setup(self, trainer: Trainer, module: LightningModule, stage: str) -> None:
        self._stage, self._is_dev_run = stage, bool(trainer.fast_dev_run)  # type: ignore[attr-defined]

    def on_fit_start(self, trainer: Trainer, module: LightningModule) -> None:
        self.trainer, self.learner = trainer, cast("Learner", module)
        self.experience: Experience = trainer.datamodule  # type: ignore[attr-defined]
        self.board = self.experience.scoreboard
        self.choose_intervals(trainer)
        self._spent_steps = 0
        warnings.filterwarnings("ignore", "Using ModelCheckpoint with manual optimization")  # it saves after a round
        if trainer.fast_dev_run:  # type: ignore[attr-defined]
            self.log_every = 1

    def allow_one_round(self, trainer: Trainer) -> None:
        """Lightning would skip a resumed fit that has made its `max_steps`, though it may owe an evaluation."""
        if 0 < trainer.max_steps <= trainer.global_step:
            self._spent_steps, trainer.fit_loop.epoch_loop.max_steps = trainer.max_steps, trainer.global_step + 1

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        self.reported_at = self._clock_before = self.board.clock if self.reported_at is None else self.reported_at
        self._steps = trainer.global_step
        self._last_log = (self.board.frames, self.learner.updates, self.board.seconds)
        self._advised: set[str] = set()
        self._unlogged: dict[str, float] = {}
        others = [each for each in trainer.callbacks if not isinstance(each, Reporter | ProgressBar)]  # type: ignore[attr-defined]
        self._has_audience, self._monitored = bool(others), {getattr(each, "monitor", "") for each in others}
        self._watches_learning = any(
            (key or "").startswith(("loss/", "q/", "train/s", "train/episode_")) for key in self._monitored
        )

    def on_train_batch_end(
        self, trainer: Trainer, module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        self._clock_before = self.reported_at or 0
        if self._spent_steps:
            trainer.fit_loop.epoch_loop.max_steps = self._spent_steps
        trainer.should_stop |= self._is_past_the_trainers_limits(trainer)
        if self.evaluates:
            self.evaluation_owed |= self.is_due(self._evaluation_interval()) or self._has_just_ended_offline()
            # Lightning validates on every `val_check_batch`-th step, and on a step that stops the fit.
            trainer.val_check_batch = 1 if self.evaluation_owed else sys.maxsize
            is_too_soon = self._watches_learning and not (
                self.learner.updates >= self.learner.policy_delay and self.board.window
            )
            trainer.limit_val_batches = int(self.evaluated_at != self.board.clock and not is_too_soon)

        self._report_scores()
        if self.is_due(self.log_every):
            self.report(self._learning_metrics())
        if self.is_due(self.log_every) or batch.is_last:
            self.report(self.board.endings.metrics("train/"))
        # Each call to `self.log` costs as much as an update, so it waits until someone may read the result.
        if self.evaluation_owed or batch.is_last or trainer.should_stop:
            self._log(self.learner.metrics() | self._totals(), *self._unlogged)
        elif self._has_audience:
            self._log({}, *(self._unlogged if self.is_due(self.log_every) else self._monitored & set(self._unlogged)))
        self.reported_at = self.board.clock
        self._save_on_steps_passed(trainer)

    def score(self, make_evaluation: MakeEvaluation, policy: LivePolicy) -> tuple[float, dict[str, float]]:
        """Play an evaluation on the first rank, for all, and return its score and its other metrics."""
        episodes = self.test_episodes if self._stage == "test" else self._eval_episodes()
        evaluation = make_evaluation(1 if self._is_dev_run else episodes)

        def play(still_working: Callable[[], None]) -> tuple[float, dict[str, float]]:
            scores = evaluation.scores(policy.player(), lambda: (self.on_evaluation_step(), still_working()))  # type: ignore[func-returns-value]
            return statistics.fmean(scores), evaluation.metrics("eval/")

        with torch.inference_mode(False), torch.autocast("cpu", enabled=False):  # as the policy is played anywhere else
            score, self.evaluation = self.ranks.on_first(play)
        return score, self.evaluation

    def on_evaluation_step(self) -> None:
        """A subclass may end an evaluation here, by raising."""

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
            self.evaluated_at, self.evaluation_owed = self.board.clock, False
            self.send({"eval/score": outputs} | self.evaluation)

    def on_train_end(self, trainer: Trainer, module: LightningModule) -> None:
        for saver in _savers(trainer) if not trainer.global_step else ():  # Lightning saves nothing without a step
            if saver.save_top_k and not saver.best_model_path:
                saver.best_model_path = saver.format_checkpoint_name(trainer.callback_metrics)
                trainer.save_checkpoint(saver.best_model_path)
        if not self.learner.updates and self.board.frames >= self.experience.max_frames:
            warnings.warn(
                "Nothing was learnt, as the run ended within its warm-up: raise run.max_frames.", stacklevel=1
            )

    def teardown(self, trainer: Trainer, module: LightningModule, stage: str) -> None:
        while self._borrowed:
            setattr(trainer, *self._borrowed.popitem())

    def on_exception(self, trainer: Trainer, module: LightningModule, exception: BaseException) -> None:
        self.teardown(trainer, module, "fit")

    def is_due(self, interval: int) -> bool:
        """Return whether this round passed a multiple of so many frames, or of offline updates before any play."""
        start = self.board.offline_updates if self.board.frames else 0
        return (self.board.clock - start) // interval > (self._clock_before - start) // interval

    def report(self, metrics: dict[str, float], frames: int | None = None) -> None:
        self._unlogged |= metrics
        self.send(metrics, frames)

    def _log(self, metrics: dict[str, float], *unlogged: str) -> None:
        self.learner.log_dict({key: float(self._unlogged.pop(key)) for key in unlogged} | metrics, logger=False)

    def send(self, metrics: dict[str, float], frames: int | None = None) -> None:
        """Send metrics to the loggers. Lightning would give them its own count of steps."""
        for logger in self.trainer.loggers:
            if self.board.offline_updates and not self.board.frames:
                logger.log_metrics({OFFLINE + key: value for key, value in metrics.items()}, self.board.offline_updates)
            if not self.experience.offline_updates_left:
                logger.log_metrics(metrics, frames or self.board.frames)

    def _has_just_ended_offline(self) -> bool:
        """Return whether this round made the last offline updates, whose policy is evaluated before play."""
        return self._clock_before < self.board.clock == self.board.offline_updates >= self.experience.offline_updates

    def _eval_episodes(self) -> int:
        """Return how many episodes an evaluation plays. A rate of success needs more than a score does."""
        if self.eval_episodes != "auto":
            return self.eval_episodes
        if self._stage != "fit" or not self.experience.has_goals:
            return EVAL_EPISODES
        return min(max(int(EVAL_EVERY / 2 / self.board.episode_length), EVAL_EPISODES), 4 * EVAL_EPISODES)

    def _evaluation_interval(self) -> int:
        """Return the interval. With `auto` it doubles until training plays twice the steps that evaluations do."""
        if self.eval_every != "auto":
            return self.eval_every or sys.maxsize
        steps = self._eval_episodes() * self.board.episode_length
        return EVAL_EVERY << max(math.ceil(math.log2(2 * steps / EVAL_EVERY)), 0)

    def _report_scores(self) -> None:
        board = self.board
        if board.latest and board.mean is not None:
            self.report({"train/score": statistics.fmean(board.latest), "train/score_100": board.mean})
        if board.solved and board.solved["frames"] > self._clock_before - board.offline_updates:
            self.report({f"solved/{key}": value for key, value in board.solved.items()}, int(board.solved["frames"]))

    def _learning_metrics(self) -> dict[str, float]:
        now = (self.board.frames, self.learner.updates, self.board.seconds)
        frames, updates, seconds = (new - old for new, old in zip(now, self._last_log, strict=True))
        self._last_log = now
        metrics = self.learner.metrics()
        if metrics and self.learner.updates > SETTLING_UPDATES:
            # With scaled rewards the support follows the returns, so there is no setting to name.
            for advice in (
                set([] if self.learner.scale_rewards else self.learner.algorithm.advice(metrics)) - self._advised
            ):
                self._advised.add(advice)
                warnings.warn(advice, stacklevel=1)
        metrics |= {"speed/frames_per_second": frames / seconds, "speed/updates_per_second": updates / seconds}
        return metrics | self._totals()

    def _totals(self) -> dict[str, float]:
        return {"train/episodes": float(self.board.episodes), "train/updates": float(self.learner.updates)}

    def _is_past_the_trainers_limits(self, trainer: Trainer) -> bool:
        """Its epochs are counted in frames here, since its own count starts again on a resume."""
        limit, frames = trainer.limit_train_batches, self.experience.frames_per_round
        if not is_default(limit):
            rounds = limit if isinstance(limit, int) else int(limit * math.ceil(self.experience.max_frames / frames))
            if self.board.frames >= rounds * (trainer.max_epochs or 1) * frames:
                return True
        return 0 < trainer.max_steps <= trainer.global_step

    def _save_on_steps_passed(self, trainer: Trainer) -> None:
        """`ModelCheckpoint` saves every n steps only if a round ends right on a multiple of n, which few do."""
        before, self._steps = self._steps, trainer.global_step
        for saver in _savers(trainer):
            every = int(re.findall(r"'every_n_train_steps': (\d+)", saver.state_key)[0])
            if every and self._steps > (multiple := self._steps // every * every) > before:
                saver.on_train_batch_end(cast(Trainer, _AtStep(trainer, multiple)), self.learner, None, None, 0)


class _AtStep:
    """This stands for the Trainer as it was at an earlier optimiser step of this round."""

    def __init__(self, trainer: Trainer, step: int) -> None:
        self._trainer, self.global_step = trainer, step

    def __getattr__(self, name: str) -> Any:
        return getattr(self._trainer, name)


def _savers(trainer: Trainer) -> list[ModelCheckpoint]:
    return [each for each in trainer.checkpoint_callbacks if isinstance(each, ModelCheckpoint)]


def attach_reporter(trainer: Trainer) -> Reporter:
    """Return the Trainer's reporter, which is added if need be."""
    callbacks: list[Callback] = trainer.callbacks  # type: ignore[attr-defined]
    if not any(isinstance(callback, Reporter) for callback in callbacks):
        callbacks.insert(0, Reporter())
    reporter = next(callback for callback in callbacks if isinstance(callback, Reporter))
    reporter.ranks = Ranks(trainer.strategy)
    if not reporter._borrowed:
        require_flags_apply(trainer)
        reporter.borrow_flags(trainer)
    return reporter
