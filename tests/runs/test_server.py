"""Against a real `mlflow server`, on loopback."""

import os
import shutil
import signal
import socket
import subprocess
from contextlib import suppress
from pathlib import Path

import mlflow
import numpy as np
import pytest

from lit_tennis.learning.checkpoints import read_checkpoint
from lit_tennis.runs.run import Run
from lit_tennis.runs.store import Store
from tests.helpers import BRIEF, checkpoint, free_port, python, steps_of, wait_until


@pytest.fixture
def server(monkeypatch):
    def answers():
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    port = free_port()
    monkeypatch.setenv("MLFLOW_SERVER_ENABLE_JOB_EXECUTION", "false")
    options = ["--host=127.0.0.1", f"--port={port}", "--workers=1", "--backend-store-uri=sqlite:///server.db"]
    process = python("-m", "mlflow", "server", *options, start_new_session=True, stderr=subprocess.DEVNULL)
    try:
        wait_until(answers)
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{port}")
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def test_a_run_lives_on_the_server_and_outlives_it(server, cli, monkeypatch):
    cli("fit", "--config=d4pg", *BRIEF)
    shutil.rmtree("mlruns")  # as on another machine
    model = mlflow.pyfunc.load_model(f"runs:/{Store().find('latest').info.run_id}/model")
    assert model.predict(np.ones((3, 24), np.float32)).shape == (3, 2)
    cli("evaluate", "latest", "--episodes=2")
    cli("fit", "--resume=latest", "--run.max_frames=1536")
    assert steps_of("eval/score") == [512, 1024, 1536]
    assert checkpoint()["Experience"]["frames"] == 1536

    monkeypatch.setattr(Run, "on_validation_start", lambda *_: os.killpg(server.pid, signal.SIGKILL))
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    assert "the MLflow store at http://127.0.0.1" in cli.error("fit", "--resume=latest", "--run.max_frames=2048")
    assert read_checkpoint(next(Path("mlruns").rglob("last.ckpt")))["Experience"]["frames"] == 2048
