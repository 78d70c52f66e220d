import os
import signal

import pytest
import torch

from tests.helpers import Commands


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


@pytest.fixture
def cli(capsys):
    return Commands(capsys)
