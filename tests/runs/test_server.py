"""Against a real `mlflow server`, on loopback."""

import getpass
import os
import signal
import socket
import subprocess
from contextlib import suppress
from pathlib import Path

import mlflow
import numpy as np
import pytest
import requests
from requests.adapters import HTTPAdapter

from lit_tennis.learning.checkpoints import read_checkpoint
from lit_tennis.runs import Run, tracker
from lit_tennis.runs.files import frames_in
from lit_tennis.runs.store import DEFAULT_URI, Store
from tests.helpers import BRIEF, artifact, checkpoint, free_port, python, reuse_empty_store, steps_of, wait_until


class Server:
    """It takes many seconds to start, so an outage cuts the way to it and leaves it running."""

    def __init__(self):
        self.port, self.is_away = free_port(), False

    def answers(self):
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", self.port)) == 0

    def start(self):
        self.is_away = False

    def stop(self):
        self.is_away = True


@pytest.fixture
def server(monkeypatch):
    def send(*arguments, original=HTTPAdapter.send, **options):
        if server.is_away:
            raise requests.ConnectionError("Connection refused")
        return original(*arguments, **options)

    server = Server()
    monkeypatch.setattr(HTTPAdapter, "send", send)
    monkeypatch.setenv("MLFLOW_SERVER_ENABLE_JOB_EXECUTION", "false")
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    reuse_empty_store()
    options = ["--host=127.0.0.1", f"--port={server.port}", "--workers=1", f"--backend-store-uri={DEFAULT_URI}"]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = python("-m", "mlflow", "server", *options, start_new_session=True, **quiet)
    try:
        wait_until(server.answers, 120)
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{server.port}")
        yield server
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def test_the_newest_work_wins_and_outlives_the_server(server, cli, monkeypatch, tmp_path, all_artifacts):
    def work_in(folder):
        (tmp_path / folder).mkdir(exist_ok=True)
        monkeypatch.chdir(tmp_path / folder)

    work_in("a")
    cli("fit", "--config=d4pg", *BRIEF)
    work_in("b")  # as on another machine
    model = mlflow.pyfunc.load_model(f"runs:/{Store().find('latest').info.run_id}/model")
    assert model.predict(np.ones((3, 24), np.float32)).shape == (3, 2)
    cli("fit", "--resume=latest", "--run.max_frames=1536")
    work_in("a")
    assert frames_in(artifact("policy.pt")) == 1536
    with monkeypatch.context() as patch:
        patch.setattr(getpass, "getuser", lambda: "a colleague")
        assert "no run latest of your own" in cli.error("fit", "--resume=latest")

    # The server goes away at 2,048 frames, and stays away.
    with monkeypatch.context() as patch:
        patch.setattr(Run, "on_validation_start", lambda *_: server.stop())
        patch.setattr(tracker, "PATIENCE_SECONDS", 0)
        assert "The work is in" in cli.error("fit", "--resume=latest", "--run.max_frames=2560")
    assert read_checkpoint(next(Path("mlruns").rglob("last.ckpt")))["Experience"]["frames"] == 2560

    # It comes back, goes away in the next run, and comes back before that ends.
    server.start()
    events = iter([server.stop, server.start])
    monkeypatch.setattr(Run, "on_validation_start", lambda *_: next(events)())
    printed = cli("fit", "--resume=latest", "--run.max_frames=3584", "--run.checkpoint_every=256")
    assert printed.err.count("will be sent later") == 1
    work_in("c")
    assert checkpoint()["Experience"]["frames"] == 3584
    assert sorted(steps_of("eval/score")) == list(range(512, 3585, 512))
    assert sorted(steps_of("train/updates")) == list(range(256, 3585, 256))
