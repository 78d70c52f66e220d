"""Short runs, in this process or in another."""

import functools
import importlib
import multiprocessing
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
import torch
from pytorch_lightning import Trainer
from tensordict import TensorDict

from lit_tennis.core.process_state import replaced
from lit_tennis.envs import Tennis
from lit_tennis.envs.base import Status
from lit_tennis.experience import Experience, Gaussian
from lit_tennis.experience.playing.evaluation import counted_steps
from lit_tennis.experience.playing.match import Match
from lit_tennis.learning import D4PG, Learner
from lit_tennis.learning.batches import as_batch
from lit_tennis.learning.checkpoints import read_checkpoint
from lit_tennis.policy import MLP
from lit_tennis.policy.saving import SavedPolicy, describe_policy
from lit_tennis.runs.store import Store

ROOT = Path(__file__).parents[1]
BRIEF = [
    "--run.max_frames=1024",
    "--run.eval_every=512",
    "--run.eval_episodes=2",
    "--run.final_episodes=2",
    "--run.log_every=256",
    "--data.random_frames=256",
    "--data.batch_size=32",
    "--trainer.accelerator=cpu",
    "--model.compile=false",
]
SMALL_SETTINGS = {
    "model": {"compile": False},
    "data": {"random_frames": 256, "batch_size": 32},
    "run": {"eval_every": 160, "eval_episodes": 2, "final_episodes": 20},
}
COMPILED = ["--model.compile=true", "--data.batch_size=256"]


class Commands:
    """Runs `lit-tennis COMMAND` in this process."""

    def __init__(self, capsys):
        self.capsys = capsys

    def __call__(self, command, *arguments, status=0):
        returned = importlib.import_module(f"lit_tennis.{command}").main([str(argument) for argument in arguments])
        printed = self.capsys.readouterr()
        assert returned == status, printed.err
        return printed

    def fit(self, *arguments, config="d4pg", status=0):
        reuse_empty_store()
        return self("fit", "--config", config, *BRIEF, *arguments, status=status)

    def error(self, command, *arguments):
        printed = self(command, *arguments, status=1)
        assert printed.err.count("error: ") == 1, printed.err
        assert "Traceback" not in printed.err, printed.err
        assert printed.err.partition("error: ")[2].count("\n") <= 2, printed.err
        return printed.err


def reuse_empty_store():
    """MLflow takes seconds to create its tables."""
    if not Path("mlruns").exists():
        shutil.copytree(_empty_store().name, "mlruns")


@functools.cache
def _empty_store():
    folder = tempfile.TemporaryDirectory()
    Store(f"sqlite:///{folder.name}/mlflow.db", create=True)
    return folder


def start(command, *arguments, prepare=None):
    """A command in a process of its own, which has its imports ready. It first calls `prepare`."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(
        ["tests.helpers", "lit_tennis.runs.building", "mlflow.store.tracking.sqlalchemy_store", "tests.warm"]
    )
    process = context.Process(target=_run, args=(command, [str(argument) for argument in arguments], prepare))
    process.start()
    return process


def _run(command, arguments, prepare):
    if prepare:
        prepare()
    os.setsid()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell starts background jobs with it ignored
    signal.signal(signal.SIGHUP, signal.SIG_DFL)  # and nohup ignores this one
    sys.exit(importlib.import_module(f"lit_tennis.{command}").main(arguments))


def python(*arguments, **options):
    """A new interpreter that can import the tests."""
    return subprocess.Popen([sys.executable, *map(str, arguments)], env=os.environ | {"PYTHONPATH": ROOT}, **options)


def trainer(**options):
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    return Trainer(
        **{"accelerator": "cpu", "devices": 1, "max_epochs": -1, "enable_model_summary": False} | quiet | options
    )


def experience(**settings):
    """The shipped defaults, in small rounds with few updates."""
    small = {"task": Tennis(4), "max_frames": 640, "random_frames": 128, "batch_size": 32, "buffer_size": 5000}
    return Experience(**small | {"steps_per_round": 8, "updates_per_frame": 1 / 16} | settings)


def plain_model():
    """Eager and small, with the parts that adapt to a task turned off, so that a test can reckon what it does."""
    parts = {"network": MLP((16, 16), layer_norm=False, activation="relu"), "normalise": None, "scale_rewards": False}
    rates = {"tau": 0.02, "actor_lr": 1e-3, "critic_lr": 1e-3, "lr_half_life": None, "weight_decay": 0}
    rates |= {"action_penalty": 1e-4, "climb_all_critics": False, "precondition": False}
    return parts | rates | {"algorithm": D4PG(-0.1, 0.5, 51, 1, 0), "policy_per": "spaces", "compile": False}


def train(model=None, data=None, *, learner=Learner, ckpt_path=None, **options):
    """A few updates of the shipped defaults, small and eager, with a plain Trainer. Returns the learner."""
    torch.manual_seed(0)
    learner = learner(**{"network": MLP((16, 16)), "compile": False} | (model or {}))
    trainer(**options).fit(learner, experience(**data or {}), ckpt_path=ckpt_path)
    return learner


def train_plain(model=None, data=None, **options):
    """The same with the papers' plain update and replay, for a test that reckons the result."""
    plain = {"random_hold": 1, "n_step": 5, "recency": 0, "noise": Gaussian(0.3)}
    return train(plain_model() | (model or {}), plain | (data or {}), **options)


def outcome(learner):
    """All that a callback or a checkpoint could see."""
    trainer = learner.trainer
    progress = trainer.fit_loop.epoch_loop.manual_optimization.optim_step_progress.state_dict()
    counts = {"updates": learner.updates, "steps": trainer.global_step, "progress": progress}
    gradients = {name: each.grad for name, each in learner.named_parameters() if each.grad is not None}
    states = [optimiser.state_dict()["state"] for optimiser in trainer.optimizers]
    return counts | {"weights": learner.state_dict(), "slopes": gradients, "adam": states, "metrics": learner.metrics()}


def play_episodes(act, env, episodes):
    """The scores of a function's episodes."""
    match = Match(env, SavedPolicy(act, describe_policy(env.spaces, MLP(), Tennis())))
    steps = counted_steps(match.steps(env.begin()), env.courts, episodes)
    return [score for _, played, counted in steps if counted is not None for score in played.score[counted].tolist()]


def critic_losses(learner, batch):
    with replaced(learner, descend=lambda *_: None):
        return learner.update_critics(batch)[0]


def critic_loss(learner, batch):
    """The loss that the learner's own update would descend."""
    losses = []
    with replaced(learner, descend=lambda loss, *_: losses.append(loss)):
        learner.update_critics(batch)
    return losses[0]


def stored_rows(learner):
    """All of the replay as one batch, oldest row first. It is normalised only if the learner normalises."""
    storage = learner.trainer.datamodule.sampling.replay.storage
    return as_batch(storage.get(storage.drawable()).to_dict(), learner.networks.rows).tensors()


def artifact(name, run="latest"):
    store = Store()
    return store.require_file(store.find(run), name)


def checkpoint(run="latest"):
    return read_checkpoint(artifact("last.ckpt", run))


def saved_steps(saved=None):
    """The slots of the first rank's replay that hold a step, and not just an episode's beginning."""
    steps = (saved or checkpoint())["Experience"]["ranks"][0]["replay"]["steps"]
    return TensorDict(steps, [len(steps["back"])])[(steps["status"] != Status.WAITING).any(1)]


def steps_of(key, run="latest"):
    store = Store()
    return [point.step for point in store.client.get_metric_history(store.find(run).info.run_id, key)]


def training_state(saved):
    """All of a checkpoint that two equal runs share: not their ids, clocks or Lightning's own counters."""
    experience = saved["Experience"] | {"scoreboard": saved["Experience"]["scoreboard"] | {"seconds": 0}}
    learnt = {key: saved[key] for key in ("state_dict", "optimizer_states", "updates")}
    return learnt | {"experience": experience}


def assert_identical(ours, theirs, where=""):
    if isinstance(ours, dict):
        assert ours.keys() == theirs.keys(), where
        for key in ours:
            assert_identical(ours[key], theirs[key], f"{where}.{key}")
    elif isinstance(ours, list | tuple):
        assert_identical(dict(enumerate(ours)), dict(enumerate(theirs)), where)
    else:
        assert torch.equal(ours, theirs) if isinstance(ours, torch.Tensor) else ours == theirs, where


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)
    return result


def alive(processes):
    living = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            living += [process] * (process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    return living


def listening_addresses(process):
    sockets = [each for member in [process, *process.children(recursive=True)] for each in member.net_connections()]
    return {each.laddr.ip.removeprefix("::ffff:") for each in sockets if each.status == psutil.CONN_LISTEN}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]
