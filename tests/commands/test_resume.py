import errno
import os
import random
import signal
import time
from pathlib import Path

import pytest

from lit_tennis.runs.store import Store
from tests.helpers import (
    BRIEF,
    artifact,
    assert_identical,
    checkpoint,
    reuse_empty_store,
    start,
    steps_of,
    training_state,
    wait_until,
)

EVERYTHING = [
    "--model.normalise=RunningStatistics",
    "--data.noise=OrnsteinUhlenbeck",
    "--data.priorities=Priorities",
    "--data.buffer_size=1000",
    '--data.guidance={"class_path": "ScriptedGuidance", "init_args": {"until_episode": 90, "fade": true}}',
    "--data.updates_per_frame=0.07",
    "--model.policy_delay=3",
]
ENDLESS = ["--config=d4pg", *BRIEF, "--run.max_frames=1e9", "--run.eval_every=null", "--run.final_episodes=0"]


def saved_at():
    return [path.stat().st_mtime_ns for path in Path().rglob("last.ckpt")]


@pytest.mark.parametrize(("preset", "options"), [("d4pg", []), ("td3", EVERYTHING)])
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
    old, new = (saved["ranks"][0]["replay"]["rows"]["observation"] for saved in (before, after))
    assert_identical(new[: len(old)], old)
    assert len(new) == len(old) + 40  # each open row of before is stored, and as many are open again
    assert after["scoreboard"]["window"] == before["scoreboard"]["window"]
    assert checkpoint()["updates"] > updates


def test_a_checkpoint_grows_with_the_rows_and_not_the_capacity(cli):
    cli.fit("--data.buffer_size=2e7", "--data.priorities=Priorities")
    assert artifact("last.ckpt").stat().st_size < 1_500_000


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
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


def test_twenty_kills_each_leave_a_run_that_resumes(cli):
    reuse_empty_store()
    rng, frames, during_a_save = random.Random(0), [0], 0
    settings = [*ENDLESS, "--data.priorities=Priorities"]
    arguments = [*settings, "--run.checkpoint_every=256"]
    for kill in range(20):
        last = saved_at()
        fit = start("fit", *arguments)
        wait_until(lambda last=last: saved_at() != last)
        folder = next(Path().rglob("last.ckpt")).parent
        time.sleep(rng.uniform(0, 0.1))
        while kill % 2 and fit.is_alive() and not (folder / ".last.ckpt.partial").exists():
            pass
        fit.kill()
        fit.join()
        assert fit.exitcode == -signal.SIGKILL
        during_a_save += (folder / ".last.ckpt.partial").exists()
        frames.append(checkpoint()["Experience"]["frames"])
        assert frames[-1] > frames[-2]
        arguments = ["--resume=latest"]
    assert during_a_save >= 3

    end = f"--run.max_frames={frames[-1] + 256}"
    cli("fit", "--resume=latest", end, "--run.checkpoint_every=1e9")
    assert steps_of("train/updates") == list(range(256, frames[-1] + 257, 256))
    battered = checkpoint()
    cli("fit", *settings, end)
    assert_identical(training_state(battered), training_state(checkpoint()))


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
    Path("own.yaml").write_text("data: {task: {class_path: tests.envs.toys.EchoTask, init_args: {trouble: nan}}}")
    assert "non-finite" in cli.fit("--run.checkpoint_every=32", config="own.yaml", status=1).err
    assert Store().find("latest").info.status == "FAILED"
    assert checkpoint()["updates"] > 0
    assert all(weight.isfinite().all() for weight in checkpoint()["state_dict"].values())
    assert checkpoint()["Experience"]["ranks"][0]["replay"]["rows"]["reward"].isfinite().all()
