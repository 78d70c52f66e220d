"""No work is lost, the record is what ran, and nothing leaks."""

import json
import re
import shutil
import sqlite3
import sys
import zipfile
from contextlib import closing
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import requests
import torch
from pytorch_lightning.callbacks import LambdaCallback

import lit_tennis
from lit_tennis.core.errors import UserError
from lit_tennis.envs import Duel
from lit_tennis.experience.playing.evaluation import Evaluation, final_seeds, fresh_seeds, selection_seeds
from lit_tennis.runs import Run, run
from lit_tennis.runs.history import history, latest
from lit_tennis.runs.store import Store, StoreError
from lit_tennis.runs.tracker import Tracker
from tests.envs import own
from tests.helpers import BRIEF, artifact, assert_identical, checkpoint, reuse_empty_store, steps_of, train

HERE = "tests.runs.test_record"


@pytest.fixture(autouse=True)
def store():
    reuse_empty_store()


def tracker(resume=None, frames=0):
    made = Tracker(Store(), experiment="lit-tennis", name=None, tags={}, resume=resume, frames=frames)
    made.log_config({"seed_everything": 0})
    return made


def test_the_clock_saves_long_before_the_frames_would(monkeypatch):
    def look(trainer, *_):
        saved.append(checkpoint()["Experience"]["frames"] if list(Path().rglob("last.ckpt")) else 0)
        clock[0] += 25

    saved, clock = [], [0]
    monkeypatch.setattr(run, "time", Mock(monotonic=lambda: clock[0]))
    train(
        data={"max_frames": 224},
        callbacks=[Run(eval_every=None, final_episodes=0), LambdaCallback(on_train_batch_start=look)],
    )
    assert saved == [0, 0, 0, 96, 96, 96, 192]


def test_a_store_whose_making_was_cut_off_is_made_again_and_no_other_is_touched(monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("alembic.command.upgrade", Mock(side_effect=KeyboardInterrupt))
        Store("sqlite:///cut.db", create=True)
    assert Store("sqlite:///cut.db", create=True).runs() == []

    with closing(sqlite3.connect("mlruns/mlflow.db")) as database, database:
        database.executescript("DELETE FROM experiments; DELETE FROM alembic_version")
        database.executescript("CREATE TABLE mine (note); INSERT INTO mine VALUES ('precious')")
    with pytest.raises(StoreError):
        Store(create=True)
    assert b"precious" in Path("mlruns/mlflow.db").read_bytes()


@pytest.mark.parametrize(("final_score", "is_kept"), [(1, True), (3, False)])
def test_a_resume_without_evaluations_keeps_the_best_unless_its_last_is_better(final_score, is_kept, cli, monkeypatch):
    scores = iter([2, 2, final_score])  # an evaluation, and then the comparison of its policy with the last
    monkeypatch.setattr(Evaluation, "scores", lambda *_: [next(scores)] * 10)
    cli.fit("--run.max_frames=512", "--run.final_episodes=0")
    best = checkpoint()["policy"]
    cli("fit", "--resume=latest", "--run.eval_every=null", "--run.max_frames=768")
    expected = best if is_kept else checkpoint()["policy"]
    assert_identical(dict(torch.jit.load(artifact("policy.pt")).state_dict()), expected)
    assert_identical(checkpoint()["callbacks"]["Run"]["best_weights"], best)


def test_rivals_that_all_learn_keep_their_last_policy(monkeypatch):
    scores = iter([1, -1])
    monkeypatch.setattr(Evaluation, "scores", lambda *_: [next(scores)])
    learner = train(data={"task": Duel(4)}, callbacks=[Run(eval_every=320, final_episodes=0)])
    assert_identical(dict(torch.jit.load(artifact("policy.pt")).state_dict()), learner.networks.live.weights())


def test_a_new_final_evaluation_replaces_the_old_one(cli):
    cli("fit", "--task=tests.envs.own:Reach", *BRIEF, "--run.max_frames=64")
    first = Store().find("latest").data.metrics["eval/fresh_score"]
    printed = cli("fit", "--resume=latest", "--run.final_episodes=30").out
    second = Store().find("latest").data.metrics["eval/fresh_score"]
    assert second != first
    assert re.search(f"scores {second:.2f} ± [0-9.]+ in a fresh evaluation of 30 episodes", printed)


@pytest.mark.parametrize("again", [{20: 2, 30: 3, 40: 4}, {20: 2, 35: 9}])
def test_the_curve_is_that_of_the_branch_that_lived(again):
    killed = tracker()
    for step in (10, 20, 25, 30, 40):
        if step != 25 or 35 in again:
            killed.log({"train/score": step // 10}, step)
    killed.finish("KILLED")
    resumed = tracker(killed.id, frames=10)
    for step, value in again.items():
        resumed.log({"train/score": value}, step)
    resumed.finish("FINISHED")
    store, found = Store(), Store().find("latest")
    assert {point.step: point.value for point in history(store, found, "train/score")} == {10: 1} | again
    assert latest(store, found)["train/score"] == again[max(again)]
    assert 35 in again or steps_of("train/score") == [10, 20, 30, 40]  # a run that repeats logs nothing twice


def test_a_refused_item_alone_is_held_back_with_one_line(monkeypatch):
    def publish(run, path):
        if (name := Path(path).name) == "last.ckpt":
            raise requests.HTTPError("413 too large", response=Mock(status_code=413))
        sent.append(name)

    sent, made = [], tracker()
    monkeypatch.setattr(made.store, "is_remote", lambda _: True)
    monkeypatch.setattr(made.client, "log_artifact", publish)
    with pytest.warns(UserWarning) as caught:
        for step in (1, 2):
            made.log({"a//b": 1, "good": step}, step)
            made.write("last.ckpt", b"large")
            made.write("policy.pt", b"small")
    made.finish("FINISHED")
    assert [str(each.message).partition(":")[0] for each in caught] == ["a//b", "last.ckpt"]
    assert (steps_of("good"), sent) == ([1, 2], ["policy.pt"] * 2)


class Unseeded(own.Reach):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=None if self._np_random else 0)


def test_fresh_is_fresh_or_the_line_says_that_it_is_not(cli):
    assert not {*final_seeds(0, 100)} & {*fresh_seeds(0, 100), *selection_seeds(0, 0, 100)}
    assert "not fresh" in cli("fit", f"--task={HERE}:Unseeded", *BRIEF, "--run.max_frames=64").out
    assert "not fresh" in cli("evaluate", "latest").out
    assert json.loads(cli("evaluate", "latest", "--task=tests.envs.own:Reach", "--json").out)["is_fresh"]


@pytest.mark.parametrize(
    ("length", "evaluations", "final"), [(5, [5_000, 10_000, 15_000, 20_000], 100), (1000, [20_000], 6)]
)
def test_evaluations_take_fewer_steps_than_training_does(length, evaluations, final, cli):
    options = [
        "--data.random_frames=1e6",
        "--data.steps_per_round=1000",
        "--run.max_frames=20_000",
        "--model.compile=false",
    ]
    printed = cli("fit", "--task=tests.envs.toys:Quirky-v0", f"--data.task.options.length={length}", *options).out
    assert steps_of("eval/score") == evaluations
    assert f"of {final} episodes" in printed


def test_an_export_holds_no_options_and_takes_its_format_from_its_ending(cli, all_artifacts):
    task = {"options": {"g": 5.0, "max_episode_steps": 7, "render_mode": "rgb_array"}}
    policy = lit_tennis.train("Pendulum-v1", max_frames=32, model={"compile": False}, data={"task": task})
    policy.save("saved.pt")
    cli("export", artifact("last.ckpt"), "--output=small.ONNX")
    assert not zipfile.is_zipfile("small.ONNX")
    assert b"rgb_array" not in Path("small.ONNX").read_bytes()
    for file in ("saved.pt", *artifact("policy.pt").parent.rglob("*.pt*")):
        with zipfile.ZipFile(file) as archive:
            assert not any(b"rgb_array" in archive.read(name) for name in archive.namelist())

    cli("export", "latest")
    for name in ("latest", "policy.pt"):  # the run's config has them
        assert json.loads(cli("evaluate", name, "--json", "--episodes=2").out)["episode_length"] == 7
    shutil.rmtree("mlruns")
    assert "--task CONFIG" in cli.error("evaluate", "policy.pt")
    with pytest.raises(UserError, match="not finite"):
        policy([0, np.nan, 0])


@pytest.mark.parametrize("address", ["://me:s3cret@", "://s3cret@", "://me:a/b@s3cret@", "://?password=s3cret&at="])
def test_no_message_shows_the_secret_in_an_address(address):
    with pytest.raises(UserError) as caught:
        Store(f"unknown{address}127.0.0.1/runs")
    assert "s3cret" not in str(caught.value)


def test_a_strangers_checkpoint_imports_only_what_the_user_names(cli, monkeypatch):
    shutil.copy(own.__file__, "planted.py")
    monkeypatch.setattr(sys, "path", list(sys.path))
    cli("fit", "--task=planted:Reach", *BRIEF, "--run.max_frames=32")
    for name in ("last.ckpt", "config.yaml"):
        shutil.copy(artifact(name), name)
    cli("fit", "--ckpt_path=last.ckpt")  # its run is in the user's own store

    del sys.modules["planted"]
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite:///other/mlflow.db")
    assert "planted:Reach" in cli.error("fit", "--ckpt_path=last.ckpt")
    assert "planted" not in sys.modules
    for naming in ("--task=planted:Reach", "--config=config.yaml"):
        assert "Trained for" in cli("fit", "--ckpt_path=last.ckpt", naming).out
    del sys.modules["planted"]


def test_a_tag_on_a_shared_store_earns_no_trust(cli, monkeypatch, tmp_path):
    def shared(self, *arguments, original=Store.__init__, **options):
        original(self, f"sqlite:///{tmp_path}/mlruns/mlflow.db")
        self.database, self.root = None, Path("mlruns").resolve()

    Store().experiment_id("lit-tennis")
    monkeypatch.setattr(Store, "__init__", shared)
    cli("fit", "--task=tests.envs.own:Reach", *BRIEF, "--run.max_frames=32")
    cli("evaluate", "latest")
    cli("fit", "--resume=latest")
    shutil.rmtree("mlruns/own")  # as if someone else had made it, under this user's name
    assert "--task" in cli.error("evaluate", "latest")
    assert "could run code" in cli.error("fit", "--resume=latest")
