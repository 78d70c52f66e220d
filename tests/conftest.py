import os

# Before numpy loads. Its threads spin while they wait, which takes the other tests' cores.
os.environ |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}

import json
import signal
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch

from lit_tennis.core.compiling.compiled import Compiled
from lit_tennis.learning.compiled import CompiledUpdate
from tests.helpers import ROOT, Commands

os.environ["LIT_TENNIS_CACHE"] = str(ROOT / ".compiled_cache")  # shared by the tests, and kept between their runs


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    """Each test starts as a new user does: in an empty folder, with no variables set."""
    monkeypatch.chdir(tmp_path)
    torch.set_num_threads(1)
    torch.manual_seed(0)
    environment, handlers = os.environ.copy(), {n: signal.getsignal(n) for n in (signal.SIGTERM, signal.SIGHUP)}
    os.environ.pop("MLFLOW_TRACKING_URI", None)
    yield
    os.environ.clear()
    os.environ.update(environment)
    for number, handler in handlers.items():
        signal.signal(number, handler)


@pytest.fixture(autouse=True)
def few_artifacts(request, monkeypatch):
    """The plot, the MLflow model and the GIF take half of a brief run's time."""
    if "all_artifacts" not in request.fixturenames:
        monkeypatch.setattr("lit_tennis.runs.artifacts.log_all", lambda *_: None)


@pytest.fixture
def all_artifacts():
    """For a test that needs those."""


@pytest.fixture
def whole_rounds(monkeypatch):
    """The number of updates in each round that is made in one call."""

    def counting(self, batches, plan, call=CompiledUpdate.run_round):
        sizes.append(batches.updates)
        return call(self, batches, plan)

    sizes = []
    monkeypatch.setattr(CompiledUpdate, "run_round", counting)
    return sizes


@pytest.fixture
def steady_axes(monkeypatch):
    """After so few gradients, rounding would choose most of the axes. So they turn early, to fixed ones."""

    def axes(covariance):
        square = torch.randn(covariance.shape, generator=torch.Generator().manual_seed(0))
        return Mock(eigenvectors=torch.linalg.qr(square).Q.to(covariance.device))

    monkeypatch.setattr("lit_tennis.learning.preconditioner.SHORTEST_WAIT", 4)
    monkeypatch.setattr(torch.linalg, "eigh", axes)


@pytest.fixture
def replays(monkeypatch):
    """Traces are replayed as they stand. Like compiled code they run none of the Python, but they take no building."""

    def load(self):
        @torch.no_grad()
        @torch.autocast("cpu", enabled=False)
        def run(inputs):
            calls.append(self.name)
            return self._trace.replay(*inputs)

        return run

    calls = []
    monkeypatch.setattr(Compiled, "_start_builder", lambda self, only_native: None)
    monkeypatch.setattr(Compiled, "_load", load)
    return calls


@pytest.fixture
def cli(capsys):
    return Commands(capsys)


@pytest.fixture(scope="session")
def unity_data():
    """Other people's recordings and players, which this project may not redistribute."""
    folder = Path(os.environ.get("LIT_TENNIS_DATA", ROOT.parent / "shared" / "tennis"))
    if not folder.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("set LIT_TENNIS_DATA to the folder of Unity recordings")
    return folder


@pytest.fixture
def recording(unity_data):
    return lambda name: json.loads((unity_data / "recordings" / f"{name}.json").read_text())
