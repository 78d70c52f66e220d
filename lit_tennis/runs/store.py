"""The MLflow store: opening it safely, finding runs, and finding their files after a move."""

import getpass
import logging
import os
import random
import re
import sqlite3
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urlparse

import sqlalchemy
from filelock import FileLock, Timeout
from mlflow import MlflowClient
from mlflow.entities import Run
from mlflow.exceptions import MlflowException
from mlflow.utils.file_utils import local_file_uri_to_path
from mlflow.utils.mlflow_tags import MLFLOW_USER
from mlflow.utils.uri import is_local_uri

from lit_tennis.core.errors import UserError, require
from lit_tennis.core.files import write_atomically
from lit_tennis.core.migrations import upgrade_tags
from lit_tennis.core.process_state import environment_defaults, logging_from
from lit_tennis.core.yaml_files import read_settings
from lit_tennis.runs.files import frames_in

DEFAULT_URI = "sqlite:///mlruns/mlflow.db"
SQLITE = "sqlite:///"

VERSION_TAG = "version.lit-tennis"  # on every training run
RESUMED_TAG = "resumed."  # MLflow's parameters cannot change, so a setting changed on resuming becomes a tag
THRESHOLD_TAG = "lit_tennis.solved_score"
BESIDE_DATABASE_TAG = "lit_tennis.artifacts_beside_database"
# MLflow's defaults would hold a run up for minutes before admitting that a server has gone.
IMPATIENCE = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1", "MLFLOW_HTTP_REQUEST_TIMEOUT": "20"}
FOR_AN_UPLOAD = IMPATIENCE | {"MLFLOW_HTTP_REQUEST_TIMEOUT": "600"}  # a server answers once it has stored the file
REFUSALS = (400, 403, 413, 415, 422)  # of HTTP


class StoreError(UserError):
    """The store cannot be reached or written, perhaps only for a while."""


class Refusal(StoreError):
    """The store is there, but has not taken this item. A busy database, or a deleted run, looks the same."""


class Store:
    def __init__(self, tracking_uri: str | None = None, *, create: bool = False, folder: Path = Path()) -> None:
        """Relative paths start from `folder`."""
        self.uri = tracking_uri or os.environ.get("MLFLOW_TRACKING_URI") or DEFAULT_URI
        self.shown_uri = self.uri if self.uri.startswith(SQLITE) else _without_secrets(self.uri)
        address, mark, query = self.uri.partition("?")
        self.database = (folder / unquote(address[len(SQLITE) :])).resolve() if address.startswith(SQLITE) else None
        self.root = self.database.parent if self.database else (folder / "mlruns").resolve()
        if self.database:
            require(create or self.database.is_file(), f"there are no runs: {self.database} does not exist")
            self.uri = SQLITE + quote(self.database.as_posix(), safe="/:") + mark + query
        with self.reporting_errors(), self._lock(), warnings.catch_warnings():
            warnings.simplefilter("ignore", sqlalchemy.exc.SADeprecationWarning)  # which are MLflow's to mend
            if self.database and not self.database.exists():
                _make_tables(self.database)
            self.client = MlflowClient(self.uri)
            if self.database:
                self._follow_move(self.database)

    @property
    def is_server(self) -> bool:
        return urlparse(self.uri).scheme in ("http", "https")

    @contextmanager
    def reporting_errors(self, defaults: dict[str, str] = IMPATIENCE) -> Iterator[None]:
        """Put this around every use of the client. Each kind of artifact store raises errors of its own."""
        try:
            # MLflow logs each error, with a traceback, before raising it.
            with logging_from(logging.CRITICAL, "mlflow"), environment_defaults(defaults):
                yield
        except UserError:
            raise
        except Exception as error:
            cause = _without_secrets(str(error).partition("\n")[0])[:400]
            kind, verb = (Refusal, "refused") if _http_status(error) in REFUSALS else (StoreError, "failed")
            raise kind(f"the MLflow store at {self.shown_uri} {verb}: {cause}") from error

    def experiment_id(self, name: str) -> str:
        """Return the id of the experiment with this name, which is created if need be."""
        with self.reporting_errors(), self._lock():
            if experiment := self.client.get_experiment_by_name(name):
                require(
                    experiment.lifecycle_stage == "active",
                    f"run.experiment: {name} is deleted; restore it or pick another",
                )
                return experiment.experiment_id
            if not self.database:
                return self.client.create_experiment(name)
            return self.client.create_experiment(name, self._artifact_root, {BESIDE_DATABASE_TAG: "true"})

    def create_run(self, experiment: str, name: str | None, tags: dict[str, str]) -> Run:
        seeded = random.getstate()
        random.seed()  # MLflow draws a name from this generator, and one seed would always get the same
        try:
            with self.reporting_errors():
                return self.client.create_run(
                    self.experiment_id(experiment), tags={MLFLOW_USER: _user()} | tags, run_name=name
                )
        finally:
            random.setstate(seeded)

    def runs(self, experiment: str | None = None) -> list[Run]:
        """Return the runs, newest first."""
        return list(self._runs(experiment, page_size=1000))

    def find(self, name: str, tag: str = VERSION_TAG, experiment: str | None = None) -> Run:
        """Return a run with this tag: by its id, the newest by that name, or the user's own newest for "latest"."""
        if (run := self.by_id(name)) and tag in run.data.tags:
            return run
        strangers = []
        # Names are matched here, so that no user's text enters a query.
        for run in self._runs(experiment, page_size=100):
            if tag in run.data.tags and name in ("latest", run.info.run_name):
                if name != "latest" or run.data.tags.get(MLFLOW_USER) == _user():
                    return run
                strangers.append(run)
        if strangers and self.database:  # a file of one's own, written under another account or in a container
            return strangers[0]
        whose = " of your own" * bool(strangers)
        raise UserError(f"there is no {'run' if tag == VERSION_TAG else 'sweep'} {name}{whose} in {self.shown_uri}")

    def by_id(self, run_id: str) -> Run | None:
        if not re.fullmatch("[0-9a-f]{32}", run_id):
            return None
        with self.reporting_errors():
            try:
                run = self.client.get_run(run_id)
            except MlflowException as error:
                if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                    raise
                return None
        return self._upgraded(run) if run.info.lifecycle_stage == "active" else None

    def own_settings(self, run: Run, name: str) -> dict[str, Any]:
        """Read settings whose code may be imported: those of a local store, or those that were written from here.

        Others can write to a shared store, and can set any tag. Without such a file, there are no settings.
        """
        path = self.folder(run) / name if self.database else self._own_copy(run, name)
        return read_settings(path) if path.is_file() else {}

    def keep_own_copy(self, run: Run, name: str) -> None:
        if not self.database:
            write_atomically(self._own_copy(run, name), (self.folder(run) / name).read_bytes())

    def _own_copy(self, run: Run, name: str) -> Path:
        return self.root / "own" / f"{quote(run.info.run_id, safe='')}.{name}"

    def _upgraded(self, run: Run) -> Run:
        upgrade_tags(run, lambda: _user() if self.folder(run).exists() else None)
        return run

    def _runs(self, experiment: str | None, page_size: int) -> Iterator[Run]:
        ids = [
            each.experiment_id
            for each in self._pages(self.client.search_experiments)
            if experiment in (None, each.name)
        ]
        require(ids, f"there is no experiment named {experiment} in {self.shown_uri}")
        yield from map(self._upgraded, self._pages(partial(self.client.search_runs, ids, max_results=page_size)))

    def _pages(self, search: Callable[..., Any]) -> Iterator[Any]:
        token = None
        while True:
            with self.reporting_errors():
                page = search(page_token=token)
            yield from page
            if not (token := page.token):
                return

    @contextmanager
    def claim(self, run: Run) -> Iterator[None]:
        """Keep a second process from going on with a run that is still running. The claim dies with its holder."""
        self.folder(run).mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.folder(run).parent / ".lock")
        try:
            lock.acquire(timeout=2)
        except Timeout as error:
            raise UserError(f"{run.info.run_name} is still running in another process") from error
        try:
            yield
        finally:
            lock.release()

    def environment(self) -> dict[str, str]:
        """Return the environment variables for a child process that should use this store."""
        return os.environ | {"MLFLOW_TRACKING_URI": self.uri}

    def folder(self, run: Run) -> Path:
        """Return where a run's files are written. For a remote store they are then uploaded from there."""
        if not self.is_remote(run):
            return Path(local_file_uri_to_path(run.info.artifact_uri))
        return self.root / "artifacts" / run.info.run_id / "artifacts"

    def is_remote(self, run: Run) -> bool:
        return not is_local_uri(run.info.artifact_uri, is_tracking_or_registry_uri=False)

    def publish(self, run: Run, name: str) -> None:
        """Upload a file or folder of `folder(run)`, if the store is remote."""
        if self.is_remote(run):
            with self.reporting_errors(FOR_AN_UPLOAD):
                self.client.log_artifact(run.info.run_id, str(self.folder(run) / name))

    def fetch(self, run: Run, name: str) -> Path | None:
        """Return the local path of an artifact's newest copy, if the run has one. Either copy may be the newer."""
        path = self.folder(run) / name
        with self.reporting_errors():
            if self.is_remote(run) and name in [file.path for file in self.client.list_artifacts(run.info.run_id)]:
                path.parent.mkdir(parents=True, exist_ok=True)
                with tempfile.TemporaryDirectory(dir=path.parent.parent) as folder:
                    theirs = Path(self.client.download_artifacts(run.info.run_id, name, folder))
                    if not path.exists() or frames_in(theirs) >= frames_in(path):
                        theirs.replace(path)
        return path if path.exists() else None

    def require_file(self, run: Run, name: str) -> Path:
        if path := self.fetch(run, name):
            return path
        raise UserError(f"run {run.info.run_name} has no {name}: it was deleted, or the run stopped before writing one")

    @property
    def _artifact_root(self) -> str:
        return (self.root / "artifacts").as_uri()

    def _lock(self) -> FileLock:
        """Return a lock, since two processes that create one store or one experiment would collide."""
        self.root.mkdir(parents=True, exist_ok=True)
        return FileLock(self.root / ".lock")

    def _follow_move(self, database: Path) -> None:
        """MLflow stores absolute artifact paths, and has no call to change them. Its own page needs them mended."""
        with closing(sqlite3.connect(database, timeout=30)) as connection, connection:
            moved = connection.execute(
                "SELECT experiment_id, artifact_location FROM experiments JOIN experiment_tags USING (experiment_id)"
                " WHERE key = ? AND artifact_location != ?",
                (BESIDE_DATABASE_TAG, self._artifact_root),
            ).fetchall()
            for experiment, old_root in moved:
                for table, column in (("experiments", "artifact_location"), ("runs", "artifact_uri")):
                    connection.execute(
                        f"UPDATE {table} SET {column} = ? || substr({column}, ?) WHERE experiment_id = ?",
                        (self._artifact_root, len(old_root) + 1, experiment),
                    )


def _make_tables(database: Path) -> None:
    """MLflow makes them in many steps, and cannot go on from one that was cut off. So the file arrives whole."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        draft = Path(folder) / database.name
        MlflowClient(SQLITE + quote(draft.as_posix(), safe="/:"))
        write_atomically(database, draft.read_bytes())


def _http_status(error: Exception) -> int | None:
    if isinstance(error, MlflowException):
        return error.get_http_status_code()
    return getattr(getattr(error, "response", None), "status_code", None)


def _user() -> str:
    try:
        return os.environ.get("MLFLOW_TRACKING_USERNAME") or getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return "unknown"


def _without_secrets(text: str) -> str:
    """An address may hold one as a password, as a lone token, or as any value of its query."""
    text = re.sub(r"(://(?:[^/:@\s]*:)?)(?:(?<=:)\S*|[^/\s]*)@", r"\1***@", text)
    return re.sub(r"([?&][\w.-]+=)[^&\s]*", r"\1***", text)


def settings_of(run: Run) -> dict[str, str]:
    changed = {
        key.removeprefix(RESUMED_TAG): value for key, value in run.data.tags.items() if key.startswith(RESUMED_TAG)
    }
    return run.data.params | changed
