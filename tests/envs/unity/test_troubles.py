"""What goes wrong between people's trainers and their players."""

import os
import signal
import socket
import subprocess
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from lit_tennis.core.errors import UserError
from lit_tennis.envs import Unity
from lit_tennis.envs.unity.player import find_executable
from lit_tennis.runs.store import Store
from tests.helpers import BRIEF, checkpoint, free_port, reuse_empty_store, start, steps_of, wait_until


def script(text):
    Path("player").write_text(text)
    Path("player").chmod(0o755)
    return "player"


def idle_for(steps, task):
    with closing(task.make([0])) as env:
        env.begin()
        return [env.play(np.zeros((1, 2, 2), np.float32)) for _ in range(steps)]


@pytest.mark.parametrize(
    ("protocol", "fault", "name"),
    [
        ("legacy", "camera", "camera observations"),
    ],
)
def test_old_cameras_are_refused_by_name(build, protocol, fault, name):
    with pytest.raises(UserError, match=name):
        Unity(build(protocol, "--fault", fault)).make([0])


@pytest.mark.parametrize(("protocol", "cure"), [("legacy", "no External brain"), ("modern", "Decision Requester")])
def test_a_scene_in_which_nobody_decides(build, protocol, cure):
    with pytest.raises(UserError, match=cure):
        Unity(build(protocol, "--fault", "idle"), timeout=5).make([0])


@pytest.mark.parametrize(("protocol", "version"), [("legacy", "API-6"), ("modern", "0.15.0")])
def test_an_unsupported_version_is_named(build, protocol, version):
    with pytest.raises(UserError, match=version):
        Unity(build(protocol, "--version", version)).make([0])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("#!/bin/sh\nsleep 600", "did not connect to port .* pass its arguments on"),
        (
            "#!/bin/sh\necho Unable to open display; exit 1",
            "(?s)status 1 before it .* headless.*Unable to open display",
        ),
        ("MZ", "a build for another system"),
    ],
)
def test_a_player_that_never_connects(text, message):
    with pytest.raises(UserError, match=message):
        Unity(script(text), timeout=1).make([0])


@pytest.mark.parametrize(("fault", "message"), [("crash", "(?s)status 3.*NullReference"), ("nan", "finite|NaN")])
def test_a_player_that_fails_in_mid_run(build, protocol, fault, message):
    with pytest.raises(UserError, match=message):
        idle_for(9, Unity(build(protocol, "--fault", fault, "--after", 5)))


def test_a_player_that_hangs(build):
    with closing(Unity(build("legacy", "--fault", "hang", "--after", 2)).make([0])) as env:
        env.scene.player.timeout = 0.3
        with pytest.raises(UserError, match="sent nothing"):
            env.rollout(5)


def test_a_player_that_ignores_goodbye_is_killed_and_its_port_can_be_used_again(build, protocol):
    task = Unity(build(protocol, "--fault", "linger"), port=free_port())
    for _ in range(2):
        assert len(idle_for(1, task)) == 1
        wait_until(lambda: not build.players(), 10)


def test_a_port_in_use_is_named(build):
    with socket.create_server(("127.0.0.1", 0)) as other, pytest.raises(UserError, match="is in use"):
        Unity(build("modern"), port=other.getsockname()[1]).make([0])


def test_paths_as_people_give_them(build, tmp_path):
    path = build("modern", name="my.apps/Mes éssais/Tennis.x86_64")
    assert idle_for(1, Unity(path.removesuffix(".x86_64")))
    assert find_executable(build("modern", name="Tennis.exe").removesuffix(".exe")).name == "Tennis.exe"
    build("modern", name="Tennis.app/Contents/MacOS/Tennis")
    assert idle_for(1, Unity("Tennis.app"))
    Path(path).chmod(0o644)
    for wrong, message in ((path, r"chmod \+x"), (str(tmp_path), "is a folder"), ("nothing", "no Unity build at")):
        with pytest.raises(UserError, match=message):
            Unity(wrong).make([0])


def test_proxy_variables_do_not_divert_the_player(build, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as silent_proxy:
        for name in ("no_proxy", "no_grpc_proxy"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("grpc_proxy", f"http://127.0.0.1:{silent_proxy.getsockname()[1]}")
        assert idle_for(1, Unity(build("legacy"), timeout=20))


def test_a_crash_costs_no_checkpoint(build, cli):
    path = build("legacy", "--fault", "crash", "--after", 600)
    assert "NullReference" in cli.fit("--unity", path, "--run.eval_every=null", status=1).err
    assert Store().find("latest").info.status == "FAILED"
    assert 580 < checkpoint()["Experience"]["frames"] < 600
    cli("fit", "--resume=latest", "--unity", build("legacy"))
    assert checkpoint()["Experience"]["frames"] == 1024


@pytest.mark.slow
def test_ctrl_c_leaves_none_of_several_players(build):
    reuse_empty_store()
    endless = ["--run.max_frames=1e9", "--run.checkpoint_every=512", "--run.eval_every=null", "--data.actors=2"]
    fit = start("fit", "--config=d4pg_unity", *BRIEF, *endless, "--unity", build("modern"))
    wait_until(lambda: list(Path().rglob("last.ckpt")))
    assert len(build.players()) == 2
    os.killpg(fit.pid, signal.SIGINT)
    fit.join(10)
    assert fit.exitcode == 130
    assert not build.players()


def test_the_editor_is_never_asked_for_a_second_scene(build, cli):
    port = free_port()
    with subprocess.Popen([build("modern"), "--mlagents-port", str(port)]) as editor:
        printed = cli.fit("--unity=editor", f"--data.task.port={port}", config="d4pg_unity")
        assert editor.wait(10) == 0
    assert "press Play" in printed.err
    assert steps_of("train/score")
    assert not steps_of("eval/score")


def test_a_run_on_the_simulator_is_fine_tuned_in_unity(build, protocol, cli):
    cli.fit("--run.name=simulated", "--seed_everything=5")
    frozen = ["--model.actor_lr=1e-30", "--run.eval_every=null", "--run.max_frames=512"]
    cli.fit("--init=simulated", "--unity", build(protocol), *frozen, config="d4pg_unity")
    assert checkpoint()["updates"] > 0
    for key, value in checkpoint("simulated")["policy"].items():
        np.testing.assert_array_equal(checkpoint()["policy"][key], value)
