"""Runs that are stopped at random moments and resumed, for the tests and for `benchmarks.soak`."""

import os
import random
import signal
import threading
from contextlib import chdir
from pathlib import Path
from typing import NamedTuple

import torch
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from lit_tennis.envs import TennisEnv
from lit_tennis.learning.compiled import CompiledUpdate
from lit_tennis.runs import tracker
from lit_tennis.runs.store import VERSION_TAG, Store
from tests.helpers import BRIEF, artifact, checkpoint, reuse_empty_store, start, training_state

SETTINGS = ["--config=d4pg", *BRIEF, "--run.max_frames=6144", "--run.checkpoint_every=768", "--run.eval_episodes=1"]
SETTINGS += ["--run.final_episodes=1", "--data.priorities=Priorities", "--trainer.enable_progress_bar=false"]
SIGNALS = ("SIGKILL", "SIGTERM", "SIGINT", "SIGHUP", "SIGINT twice")
# Where each phase can be caught, and about how many calls there are from one checkpoint to the next.
PHASES = {
    "collecting": (TennisEnv, "advance", lambda env: env.courts > 1, 48),
    "updating": (CompiledUpdate, "run_step", lambda _: True, 96),
    "evaluating": (TennisEnv, "advance", lambda env: env.courts == 1, 12),
    "saving": (os, "fsync", lambda _: True, 3),
    "logging": (MlflowClient, "log_batch", lambda _: True, 3),
}
KINDS = [(how, phase) for how in SIGNALS for phase in list(PHASES)[:4]]
KINDS += [("error", phase) for phase in ("collecting", "evaluating", "logging")] * 2


class Stop(NamedTuple):
    how: str
    phase: str
    call: int
    delay: float

    def __call__(self):
        """In the process that will be stopped."""
        owner, name, counts, _ = PHASES[self.phase]
        original, calls = getattr(owner, name), 0
        tracker.PATIENCE_SECONDS = 0

        def send():
            for _ in range(1 + self.how.endswith("twice")):
                os.kill(os.getpid(), getattr(signal, self.how.split()[0]))
                threading.Event().wait(self.delay)

        def patched(first, *arguments, **options):
            nonlocal calls
            calls += counts(first)
            if calls >= self.call and counts(first):
                Path("stopped").touch()
                if self.how == "error":
                    raise (MlflowException if self.phase == "logging" else RuntimeError)("injected")
                setattr(owner, name, original)
                threading.Timer(self.delay, send).start() if self.phase != "saving" else send()
            return original(first, *arguments, **options)

        setattr(owner, name, patched)


def random_stop(rng: random.Random, kind=None) -> Stop:
    how, phase = kind or rng.choice(KINDS)
    return Stop(how, phase, 2 + rng.randint(1, PHASES[phase][3]), rng.uniform(0, 0.001))


def training_runs():
    return [run for run in Store().runs() if VERSION_TAG in run.data.tags]


def outcome(folder: Path, stops, settings=SETTINGS):
    """All that a run leaves, after these stops, and how many of them came before it had finished."""
    folder.mkdir()
    with chdir(folder):
        reuse_empty_store()
        made = 0
        for stop in [*stops, None]:
            has_begun = training_runs()  # a store that fails while a run is being opened has none to resume
            process = start("fit", *(["--resume=latest"] if has_begun else settings), prepare=stop)
            process.join()
            made += process.exitcode != 0
            assert process.exitcode == 0 or Path("stopped").exists(), stop
            Path("stopped").unlink(missing_ok=True)

        store = Store()
        [run] = training_runs()
        assert run.info.status == "FINISHED"
        keys = ("eval/score", "eval/fresh_score", "train/score", "train/updates", "loss/critic")
        logs = {key: [(p.step, p.value) for p in store.client.get_metric_history(run.info.run_id, key)] for key in keys}
        policy = dict(torch.jit.load(artifact("policy.pt")).state_dict())
        return {
            "state": training_state(checkpoint()),
            "logs": {k: sorted(v) for k, v in logs.items()},
            "policy": policy,
        }, made
