import errno
import json
import os
import random
import shutil
import signal
import time
from functools import partial
from pathlib import Path

import pytest
import torch
from pytorch_lightning import Callback

from lit_tennis.cli import command
from lit_tennis.envs import TennisEnv
from lit_tennis.experience.evaluating import Evaluating
from lit_tennis.runs import Run, tracker
from lit_tennis.runs.store import Store
from tests.commands.stops import outcome, random_stop
from tests.helpers import (
    BRIEF,
    artifact,
    assert_identical,
    checkpoint,
    reuse_empty_store,
    start,
    steps_of,
    train,
    training_state,
    wait_until,
)

EVERYTHING = [
    "--model.normalise=RunningStatistics",
    "--model.scale_rewards=true",
    "--data.random_hold=5",
    "--data.random_frames=1000",
    "--data.noise=OrnsteinUhlenbeck",
    "--data.priorities=Priorities",
    "--data.buffer_size=1000",
    '--data.guidance={"class_path": "ScriptedGuidance", "init_args": {"until_episode": 90, "fade": true}}',
    "--data.updates_per_frame=0.07",
    "--model.policy_delay=3",
]
RULES = ["--model.precondition=true", "--data.recency=0.75", "--data.n_step=auto"]
ENDLESS = ["--config=d4pg", *BRIEF, "--run.max_frames=1e9", "--run.eval_every=null", "--run.final_episodes=0"]


@pytest.mark.parametrize(("preset", "options"), [("d4pg", []), ("d4pg", RULES), ("td3", EVERYTHING)])
def test_a_resumed_run_equals_an_unbroken_one_even_after_a_move(preset, options, cli, tmp_path, monkeypatch):
    for folder in ("here", "unbroken"):
        (tmp_path / folder).mkdir()
    monkeypatch.chdir(tmp_path / "unbroken")
    cli.fit(*options, "--run.max_frames=2048", config=preset)
    unbroken = checkpoint()

    monkeypatch.chdir(tmp_path / "here")
    cli.fit(*options, "--run.max_frames=900", config=preset)
    monkeypatch.chdir((tmp_path / "here").rename(tmp_path / "ailleurs, déjà 100%"))
    cli("fit", "--resume=latest", "--run.max_frames=2048")
    assert_identical(training_state(checkpoint()), training_state(unbroken))
    assert len(Store().runs()) == 1
    assert steps_of("train/updates") == list(range(256, 2049, 256))
    assert not (tmp_path / "here").exists()
    cli("evaluate", "latest", "--episodes=2")
    cli("export", "latest")


def test_another_environment_keeps_all_but_its_open_episodes(cli):
    cli.fit("--run.max_frames=1000", "--run.eval_every=null", config="td3_pendulum")
    before, updates = checkpoint()["Experience"], checkpoint()["updates"]
    cli("fit", "--resume=latest", "--run.max_frames=1040")
    after = checkpoint()["Experience"]
    old, new = (saved["ranks"][0]["replay"]["steps"]["observation"]["observation"] for saved in (before, after))
    assert_identical(new[: len(old)], old)
    assert len(new) == len(old) + 40 + 4  # each court begins anew
    assert not torch.equal(new[len(old)], old[0])  # nor does it play its first episodes again
    assert after["scoreboard"]["window"] == before["scoreboard"]["window"]
    assert checkpoint()["updates"] > updates


def test_a_checkpoint_grows_with_the_rows_and_not_the_capacity(cli):
    cli.fit("--data.buffer_size=2e7", "--data.priorities=Priorities")
    assert artifact("last.ckpt").stat().st_size < 1_500_000


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGHUP])
def test_a_signal_saves_and_marks_the_run_as_killed(number, cli):
    reuse_empty_store()
    fit = start("fit", *ENDLESS, "--run.checkpoint_every=1e9")
    wait_until(lambda: list(Path().rglob("policy.pt")))
    assert "still running" in cli.error("fit", "--resume=latest")
    os.killpg(fit.pid, number)
    fit.join(10)
    assert fit.exitcode == 128 + number
    assert Store().find("latest").info.status == "KILLED"
    assert checkpoint()["Experience"]["frames"] >= max(steps_of("train/updates"))


def test_stops_of_every_kind_leave_the_run_that_no_stop_would(tmp_path):
    rng = random.Random(0)
    kinds = [("SIGKILL", "saving"), ("SIGINT", "evaluating"), ("error", "collecting"), ("SIGINT twice", "collecting")]
    kinds += [("SIGHUP", "updating"), ("error", "evaluating"), ("SIGKILL", "updating"), ("error", "logging")]
    battered, made = outcome(tmp_path / "battered", [random_stop(rng, kind) for kind in kinds])
    assert made == len(kinds)
    assert_identical(battered, outcome(tmp_path / "unbroken", [])[0])


def test_a_signal_in_the_final_evaluation_is_a_stop_and_a_resume_finishes(cli, monkeypatch):
    def interrupted(self, episodes, original=Evaluating.fresh):
        signal.raise_signal(signal.SIGINT)
        return original(self, episodes)

    with monkeypatch.context() as patch:
        patch.setattr(Evaluating, "fresh", interrupted)
        cli.fit(status=130)
    assert Store().find("latest").info.status == "KILLED"
    assert "fresh evaluation" in cli("fit", "--resume=latest").out
    assert steps_of("eval/score") == [512, 1024]


def hang_in_python():
    Path("hung").touch()
    time.sleep(600)


def hang_deafly():
    """As a library's own code may, in which no handler of Python's runs."""
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: None)
    command.GRACE_SECONDS = 0.2
    hang_in_python()


def hang_after_500_frames(hang):
    advance = TennisEnv.advance
    TennisEnv.advance = lambda env, action: hang() if env.frames_played >= 500 else advance(env, action)


@pytest.mark.parametrize("hang", [hang_in_python, hang_deafly])
def test_a_second_signal_ends_an_environment_that_hangs(hang):
    reuse_empty_store()
    fit = start("fit", *ENDLESS, prepare=partial(hang_after_500_frames, hang))
    wait_until(Path("hung").exists)
    for _ in range(2):
        os.kill(fit.pid, signal.SIGTERM)
        time.sleep(0.1)
    fit.join(30)
    assert fit.exitcode == 143
    if hang is hang_in_python:
        assert checkpoint()["Experience"]["frames"] == 512


def test_an_error_in_a_callback_saves_first(cli):
    class Failing(Callback):
        def on_train_batch_end(self, trainer, learner, *_):
            assert trainer.datamodule.scoreboard.frames < 320

    reuse_empty_store()
    with pytest.raises(AssertionError):
        train(callbacks=[Failing(), Run(eval_every=320, eval_episodes=1)])
    assert checkpoint()["Experience"]["frames"] == 320
    resumed = train(callbacks=[Run(eval_every=320, eval_episodes=1, final_episodes=0)], ckpt_path=artifact("last.ckpt"))
    assert steps_of("eval/score") == [320, 640]
    assert_identical(resumed.state_dict(), train().state_dict())


def test_renaming_the_working_folder_stops_the_run_in_its_new_place(cli, tmp_path, monkeypatch):
    (tmp_path / "old").mkdir()
    monkeypatch.chdir("old")
    monkeypatch.setattr(tracker, "FLUSH_SECONDS", 0)
    with monkeypatch.context() as patch:
        patch.setattr(Run, "on_validation_start", lambda *_: (tmp_path / "old").rename(tmp_path / "new"))
        printed = cli.fit(status=1).err
    assert "error: the working folder was renamed" in printed
    assert "Traceback" not in printed
    assert not (tmp_path / "old").exists()
    cli("fit", "--resume=latest")
    assert steps_of("eval/score") == [512, 1024]
    assert steps_of("train/updates") == [256, 512, 768, 1024]


def test_a_lost_checkpoint_is_no_reason_to_start_again(cli):
    cli.fit()
    policy = artifact("policy.pt").read_bytes()
    artifact("last.ckpt").unlink()
    assert "--init" in cli.error("fit", "--resume=latest")
    assert artifact("policy.pt").read_bytes() == policy
    trained = dict(torch.jit.load(artifact("policy.pt")).state_dict())
    cli.fit("--init=latest", "--run.max_frames=128")
    assert_identical(checkpoint()["policy"], trained)


def test_an_older_checkpoint_goes_on_as_a_new_run(cli):
    cli.fit("--run.name=first")
    shutil.copy(artifact("last.ckpt"), "older.ckpt")
    cli("fit", "--resume=first", "--run.max_frames=1536")
    cli("fit", "--ckpt_path=older.ckpt", "--run.max_frames=1280", "--run.name=second")
    assert [checkpoint(name)["Experience"]["frames"] for name in ("first", "second")] == [1536, 1280]


def test_a_change_on_resuming_takes_full_effect_or_is_refused(cli):
    cli.fit("--model.normalise=RunningStatistics", "--data.priorities=Priorities", "--run.name=before")
    config = artifact("config.yaml").read_text()
    for change in (
        *("data.reward.scale=2", "data.random_frames=9"),
        *("data.priorities.alpha=0.1", "data.task.solved_score=1", "model.normalise.clip=3", "model.normalise=null"),
        *("model.algorithm.v_max=9", "model.network.change_gains=[1,1,1,1,1,1,1,1]", "model.fill_frames=false"),
        *("model.optimizer=SGD", "seed_everything=5", "run.experiment=other"),
    ):
        message = cli.error("fit", "--resume=latest", f"--{change}")
        assert change.partition("=")[0] in message
        assert "--init" in message
    assert artifact("config.yaml").read_text() == config

    changes = ["--model.actor_lr=0.5e-3", "--model.lr_half_life=null", "--model.weight_decay=0.1", "--run.name=after"]
    changes += ["--data.gamma=0.5", "--data.n_step=1", "--data.shaping=BallTracking"]
    cli("fit", "--resume=latest", "--run.max_frames=1280", *changes, '--run.tags={"a": "b"}')
    actor, critics = (state["param_groups"][0] for state in checkpoint("after")["optimizer_states"])
    assert (actor["lr"], critics["lr"], critics["weight_decay"]) == (0.5e-3, 6e-3, 0.1)
    assert Store().find("after").data.tags["a"] == "b"


def test_init_with_another_support_keeps_the_actor_and_not_the_critic(cli):
    cli.fit("--run.name=first")
    first = checkpoint()
    for support, kept in (("0.3", True), ("3", False)):
        printed = cli.fit("--init=first", f"--model.algorithm.v_max={support}", "--run.max_frames=128")
        assert_identical(checkpoint()["policy"], first["policy"])
        same = torch.equal(
            *(saved["state_dict"]["networks.critics.0.layers.output.bias"] for saved in (first, checkpoint()))
        )
        assert same == kept != ("start afresh" in printed.err)


def test_a_full_disk_keeps_the_last_checkpoint(cli, monkeypatch):
    def fsync(descriptor):
        if os.fstat(descriptor).st_size > size:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    cli.fit()
    size = artifact("last.ckpt").stat().st_size
    monkeypatch.setattr(os, "fsync", fsync)
    assert "last.ckpt: No space left" in cli.error("fit", "--resume=latest", "--run.max_frames=2048")
    assert checkpoint()["Experience"]["frames"] == 1024
    assert not list(Path().rglob("*.partial"))


def test_a_loss_that_turns_non_finite_keeps_the_last_good_checkpoint(cli):
    options = ["--model.optimizer=SGD", "--model.critic_lr=1e30", "--run.checkpoint_every=128"]
    assert "non-finite" in cli.fit(*options, config="td3", status=1).err
    assert Store().find("latest").info.status == "FAILED"
    assert checkpoint()["Experience"]["frames"] == 256
    assert all(weight.isfinite().all() for weight in checkpoint()["state_dict"].values())


def test_the_returns_are_measured_anew_when_gamma_changes(cli):
    options = ["--run.max_frames=256", "--run.eval_every=null", "--data.random_frames=192"]
    cli.fit("--task=Pendulum-v1", *options, config="d4pg_auto")
    before = -checkpoint()["Experience"]["returns"][0]
    cli("fit", "--resume=latest", "--run.max_frames=320", "--data.gamma=0.1")
    assert -checkpoint()["Experience"]["returns"][0] < min(17 / 0.9, before / 2)  # no reward is below -17


def test_points_that_were_kept_for_a_checkpoint_that_was_never_written_are_logged_once(cli):
    cli.fit("--run.max_frames=512")
    unsent = artifact("last.ckpt").parent.with_name("unsent.json")
    unsent.write_text(json.dumps([["train/updates", 32.0, 768]]))
    cli("fit", "--resume=latest", "--run.max_frames=1024")
    assert steps_of("train/updates") == [256, 512, 768, 1024]
