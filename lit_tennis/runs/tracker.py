"""Writing one run to MLflow, in batches: each call to the store costs as much as several updates."""

import platform
import re
import time
from contextlib import ExitStack
from importlib.metadata import version
from typing import Any

from mlflow.entities import Metric, Param, RunTag

from lit_tennis import __version__
from lit_tennis.core.describe import dotted
from lit_tennis.core.files import write_atomically
from lit_tennis.core.yaml_files import dump_yaml
from lit_tennis.runs.store import CONFIG, RESUMED_TAG, VERSION_TAG, Store, settings_of

FLUSH_SECONDS = 5
MAX_VALUE_LENGTH = 6000  # MLflow's limit. The config artifact keeps longer values whole.
PACKAGES = ("torch", "pytorch-lightning", "torchrl", "tensordict", "mlflow", "numba", "numpy")


class Tracker:
    def __init__(
        self, store: Store, *, experiment: str, name: str | None, tags: dict[str, str], resume: str | None
    ) -> None:
        self.store, self.client = store, store.client
        self._pending: list[Metric] = []
        self._flushed_at = time.monotonic()
        versions = {f"version.{package}": version(package) for package in PACKAGES}
        tags = tags | versions | {VERSION_TAG: __version__, "version.python": platform.python_version()}
        with store.reporting_errors():
            self.run = store.find(resume) if resume else store.create_run(experiment, name, tags)
            self._claim = ExitStack()
            self._claim.enter_context(store.claim(self.run))
            self.client.update_run(self.run.info.run_id, status="RUNNING")
            self.id: str = self.run.info.run_id
            # A killed run has logged past its checkpoint. Those steps are played again, but not logged again.
            self._logged_until = {key: max(point.step for point in self.history(key)) for key in self.run.data.metrics}
        self.folder = store.folder(self.run)

    def log_config(self, config: dict[str, Any]) -> None:
        self.write(CONFIG, dump_yaml(config).encode())
        settings = {valid_key(key): str(value)[:MAX_VALUE_LENGTH] for key, value in dotted(config)}
        known = settings_of(self.run)
        params = [Param(key, value) for key, value in settings.items() if key not in known]
        changed = [
            RunTag(RESUMED_TAG + key, value) for key, value in settings.items() if known.get(key, value) != value
        ]
        with self.store.reporting_errors():
            self.client.log_batch(self.id, params=params, tags=changed)

    def log(self, metrics: dict[str, float], step: int) -> None:
        now = int(time.time() * 1000)
        for key, value in metrics.items():
            if step > self._logged_until.get(key, -1):
                self._logged_until[key] = step
                self._pending.append(Metric(key, float(value), now, step))
        if time.monotonic() - self._flushed_at > FLUSH_SECONDS:
            self.flush()

    def flush(self) -> None:
        pending, self._pending, self._flushed_at = self._pending, [], time.monotonic()
        if pending:
            with self.store.reporting_errors():
                self.client.log_batch(self.id, pending)

    def history(self, key: str) -> list[Metric]:
        with self.store.reporting_errors():
            return self.client.get_metric_history(self.id, key)

    def write(self, name: str, content: bytes | memoryview) -> None:
        write_atomically(self.folder / name, content)
        self.store.publish(self.run, name)

    def finish(self, status: str) -> None:
        with self._claim, self.store.reporting_errors():
            self.flush()
            self.client.set_terminated(self.id, status)


def valid_key(key: str) -> str:
    return re.sub(r"[^\w./ -]", "_", key)[:240]
