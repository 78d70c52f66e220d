"""Writing one run to MLflow: in batches, since each call costs as much as several updates, and later if it is away."""

import json
import platform
import re
import time
import uuid
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

from mlflow.entities import Metric, Param, RunTag
from pytorch_lightning.loggers import Logger

from lit_tennis import __version__
from lit_tennis.core.describe import dotted
from lit_tennis.core.errors import UserError, require
from lit_tennis.core.files import write_atomically
from lit_tennis.core.metrics import OFFLINE
from lit_tennis.core.yaml_files import dump_yaml
from lit_tennis.experience.playing.scoreboard import Scoreboard
from lit_tennis.runs.files import CHECKPOINT, CONFIG, frames_in
from lit_tennis.runs.history import Retrace, history
from lit_tennis.runs.store import RESUMED_TAG, VERSION_TAG, Refusal, Store, StoreError, settings_of

FLUSH_SECONDS = 5
PATIENCE_SECONDS = 30  # for a store that is away when the run ends
MAX_VALUE_LENGTH = 6000  # MLflow's limit. The config artifact keeps longer values whole.
PACKAGES = ("torch", "pytorch-lightning", "torchrl", "tensordict", "mlflow", "numba", "numpy")
WRITER_TAG, SAVED_TAG = "lit_tennis.writer", "lit_tennis.has_checkpoint"
UNSENT = "unsent.json"


class Tracker:
    def __init__(
        self,
        store: Store,
        *,
        experiment: str,
        name: str | None,
        tags: dict[str, str],
        resume: str | None,
        frames: int = 0,
    ) -> None:
        """`frames` is where the run goes on from."""
        self.store, self.client, self._name = store, store.client, name
        self._metrics: list[Metric] = []  # not sent yet, like the files
        self._files: set[str] = set()
        self._new_tags: dict[str, str] = {}
        self._refused: set[str] = set()  # metrics and files, which wait for the next checkpoint or the end
        self._warned: set[str] = set()
        self._steps: dict[str, int] = {}  # of each metric's last point
        self._next_flush, self._is_away = time.monotonic() + FLUSH_SECONDS, False
        self._tags = tags | {WRITER_TAG: uuid.uuid4().hex}
        if not resume:
            self._tags |= {f"version.{package}": version(package) for package in PACKAGES}
            self._tags["version.python"] = platform.python_version()
        self.run = store.find(resume) if resume else store.create_run(experiment, name, self._tags)
        self.id: str = self.run.info.run_id
        self._claim, self._is_new = ExitStack(), not resume
        with self.opening(), store.reporting_errors():
            self._claim.enter_context(store.claim(self.run))
            self.client.update_run(self.id, status="RUNNING")
            self.client.log_batch(self.id, tags=[RunTag(*tag) for tag in self._tags.items()])
            self._retrace = Retrace(store, self.run, frames)
        self._folder = store.folder(self.run)
        self._within_working_folder = (
            self._folder.relative_to(Path.cwd()) if self._folder.is_relative_to(Path.cwd()) else None
        )

        if (unsent := self._folder.with_name(UNSENT)).exists():
            for key, value, step in json.loads(unsent.read_text()):
                if step <= frames:  # a later one was kept for a checkpoint that a kill cut off, and is played again
                    self.log({key: value}, step)
            self._steps = {}

    @contextmanager
    def opening(self) -> Iterator[None]:
        """A new run that fails before its config is recorded could never be resumed, so it is deleted."""
        try:
            yield
        except BaseException:
            with self._claim, suppress(UserError), self.store.reporting_errors():
                if self._is_new:
                    self.client.delete_run(self.id)
            raise

    @property
    def folder(self) -> Path:
        """Return where the run's files are, even after the working folder has been renamed."""
        for folder in filter(None, (self._folder, self._within_working_folder)):
            if folder.is_dir():
                return folder.absolute()
        raise UserError(
            f"{self._folder} was moved or deleted. If it was moved, go on from there with --resume {self.id}"
        )

    def log_config(self, config: dict[str, Any]) -> None:
        self.write(CONFIG, dump_yaml(config).encode())
        self.store.keep_own_copy(self.run, CONFIG)
        settings = {valid_key(key): str(value)[:MAX_VALUE_LENGTH] for key, value in dotted(config)}
        known = settings_of(self.run)
        params = [Param(key, value) for key, value in settings.items() if key not in known]
        tags = [RunTag(RESUMED_TAG + key, value) for key, value in settings.items() if known.get(key, value) != value]
        if VERSION_TAG not in self.run.data.tags:  # only now can it be resumed, so only now is it a training run
            tags.append(RunTag(VERSION_TAG, __version__))
        with self.store.reporting_errors():
            self.client.log_batch(self.id, params=params, tags=tags)
            if self._name and known.get("run.name") != self._name and self._name != self.run.info.run_name:
                self.client.update_run(self.id, name=self._name)
                self.run = self.client.get_run(self.id)

    def log(self, metrics: dict[str, float], step: int) -> None:
        now = int(time.time() * 1000)
        for key, value in metrics.items():
            if self._steps.get(key) != step:
                self._steps[key] = step
                points, tags = self._retrace.news(Metric(key, float(value), now, step))
                self._metrics += points
                self._new_tags |= tags

    def write(self, name: str, content: bytes | memoryview) -> None:
        write_atomically(self.folder / name, content)
        self.publish(name)

    def publish(self, name: str) -> None:
        """Send a file or folder that has been written to `folder`."""
        self._files.add(name)
        self._refused = set() if name == CHECKPOINT else self._refused - {name}
        if not self._is_away:
            self.flush()

    def flush_if_due(self) -> None:
        if time.monotonic() > self._next_flush:
            self.flush()
            require(
                self._folder.is_dir(), f"the working folder was renamed. To go on: lit-tennis fit --resume {self.id}"
            )

    def flush(self, patient: bool = False) -> None:
        """If the store is away, all waits for the next try. A `patient` flush tries for a while, and then fails."""
        start, self._refused = time.monotonic(), set() if patient else self._refused
        while True:
            try:
                self._send()
                self._is_away = False
                break
            except StoreError as error:
                if patient and time.monotonic() - start >= PATIENCE_SECONDS:
                    raise StoreError(
                        f"{error}. The work is in {self.folder}. To send it: lit-tennis fit --resume {self.id}"
                    ) from error
                if not self._is_away and self._folder.is_dir():
                    warnings.warn(f"{error}. What it misses will be sent later.", stacklevel=1)
                self._is_away = True
                if not patient:
                    break
                time.sleep(1)
        # A store that makes us wait for a time-out may cost a tenth of the run's time, and no more.
        self._next_flush = time.monotonic() + max(FLUSH_SECONDS, 10 * self._is_away * (time.monotonic() - start))

    def keep_unsent(self) -> None:
        """Write the unsent metrics to a file, so that no stop leaves a gap in the log. A resume sends them."""
        unsent = [(point.key, point.value, point.step) for point in self._metrics]
        if unsent:
            write_atomically(self.folder.with_name(UNSENT), json.dumps(unsent).encode())

    def history(self, key: str) -> list[Metric]:
        return history(self.store, self.store.find(self.id), key)

    def finish(self, status: str) -> None:
        with self._claim:
            self.flush(patient=status == "FINISHED")
            if status == "FINISHED":  # what the store has refused
                self.keep_unsent()
            with self.store.reporting_errors():
                self.client.set_terminated(self.id, status)

    def _send(self) -> None:
        if not self._folder.is_dir():
            raise StoreError("the store has moved")
        with self.store.reporting_errors():
            if self.store.is_remote(self.run):  # where the claim's lock cannot be seen
                writer = self.client.get_run(self.id).data.tags.get(WRITER_TAG)
                require(
                    writer == self._tags[WRITER_TAG], f"run {self.id} was resumed elsewhere, so this copy has stopped"
                )
            for name in list(self._new_tags):
                self.client.set_tag(self.id, name, self._new_tags[name])
                del self._new_tags[name]
        if points := [point for point in self._metrics if point.key not in self._refused]:
            try:
                self._send_points(points)
            except Refusal:
                for key in {point.key for point in points}:
                    with self._held_if_refused(key):
                        self._send_points([point for point in points if point.key == key])
        for name in sorted(self._files - self._refused, key=lambda name: name == CHECKPOINT):  # the largest is last
            with self._held_if_refused(name):
                self.store.publish(self.run, name)
                if name == CHECKPOINT:
                    with self.store.reporting_errors():
                        self.client.set_tag(self.id, SAVED_TAG, "true")
                self._files.remove(name)

    def _send_points(self, points: list[Metric]) -> None:
        """They are all the unsent points of some metrics."""
        with self.store.reporting_errors():
            self.client.log_batch(self.id, points)
        sent = {point.key for point in points}
        self._metrics = [point for point in self._metrics if point.key not in sent]
        if not self._metrics:
            self._folder.with_name(UNSENT).unlink(missing_ok=True)

    @contextmanager
    def _held_if_refused(self, name: str) -> Iterator[None]:
        try:
            yield
        except Refusal as error:
            with self.store.reporting_errors():  # if it takes nothing at all, as for a deleted run, it is away
                self.client.log_batch(self.id, tags=[RunTag(WRITER_TAG, self._tags[WRITER_TAG])])
            if name not in self._warned:
                warnings.warn(f"{name}: {error}. It is kept in {self.folder.parent}, to be sent later.", stacklevel=1)
            self._warned.add(name)
            self._refused.add(name)


def valid_key(key: str) -> str:
    return re.sub(r"[^\w./ -]", "_", key)[:240]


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
    """Return whether a run that has no checkpoint once had one."""
    return SAVED_TAG in run.data.tags or run.info.status == "FINISHED"
