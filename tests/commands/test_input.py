"""Input as people write it."""

import os
from pathlib import Path

import pytest
import torch

from lit_tennis.cli.parser import FitCLI
from lit_tennis.cli.presets import find_config
from tests.helpers import artifact, checkpoint

PRESET = find_config("d4pg").read_text()


def settings(*arguments):
    return FitCLI(arguments).run.config


@pytest.mark.parametrize("count", ["1e6", "1E+6", "1.0e6", "1_000_000"])
def test_numbers_in_files_and_overrides(count):
    Path("own.yaml").write_text(f"model: {{actor_lr: 1e-3}}\nrun: {{max_frames: {count}, eval_every: {count}}}")
    typed = settings("--model.actor_lr", "1e-3", "--run.max_frames", count, f"--run.eval_every={count}")
    assert typed == settings("--config=own.yaml")
    assert (typed["model"]["actor_lr"], typed["run"]["max_frames"], typed["run"]["eval_every"]) == (0.001, 10**6, 10**6)


@pytest.mark.parametrize("name", ["1e3", "007", 'it\'s 50% "done"; DROP TABLE runs', "a: b", "été"])
def test_a_name_stays_text(name):
    assert settings("--run.name", name)["run"]["name"] == name


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\r\n"), ("utf-8-sig", "\n"), ("utf-16", "\r\n")])
def test_a_config_as_editors_save_it(encoding, newline):
    path = Path("mes réglages") / "d4pg à moi.yaml"
    path.parent.mkdir()
    path.write_text(PRESET, encoding, newline=newline)
    assert settings("--config", str(path)) == settings("--config=d4pg")


def test_an_emptied_section_changes_nothing():
    Path("own.yaml").write_text("model:\n  # tau: 0.1\nrun:\n  # max_frames: 10\n")
    assert settings("--config=d4pg", "--config=own.yaml") == settings("--config=d4pg")


@pytest.mark.parametrize(
    ("argument", "named"),
    [
        ("--model.acter_lr=1", "acter_lr"),
        ("--model.actor=1", "model.actor"),
        ("--model.tau=fast", "model.tau"),
        ("--model.tau=2", "model.tau"),
        ("--model.critic_lr=-1", "model.critic_lr"),
        ("--model.algorithm.v_min=9", "model.algorithm.v_min"),
        ("--model.algorithm.atoms=1", "model.algorithm.atoms"),
        ("--model.network.hidden=[0]", "model.network.hidden"),
        ("--data.gamma=1.5", "data.gamma"),
        ("--data.batch_size=2.5", "data.batch_size"),
        ("--data.buffer_size=1e12", "data.buffer_size"),
        ("--data.updates_per_frame=1e9", "data.updates_per_frame"),
        ("--data.task.courts=0", "data.task.courts"),
        ("--data.noise.scale=[1,2,3]", "data.noise.scale"),
        ("--run.max_frames=0", "run.max_frames"),
        ("--seed_everything=-1", "seed_everything"),
        ("--trainer.precision=64", "trainer.precision"),
        ("--trainer.devices=0", "devices"),
        ("--config=absent.yaml", "absent.yaml"),
        ("--resume=nobody", "no runs"),
        ("--unity=absent", "absent"),
    ],
)
def test_a_wrong_setting_is_named_before_a_run_starts(argument, named, cli):
    assert named in cli.error("fit", "--config=d4pg", argument)
    assert not Path("mlruns/mlflow.db").exists()


@pytest.mark.parametrize(
    ("content", "named"),
    [
        (b"model:\n  tua: 0.1", "tua"),
        (b"modle:\n  tau: 0.1", "modle"),
        (b"model:\n  tau: [0.1\n", "own.yaml is not valid YAML at line"),
        (b"model:\n\ttau: 0.1", "line 2"),
        ("seed_everything:\xa00\nmodel:\n  tau: 0.1".encode(), "non-breaking spaces"),
        (b"run: {name: a}\nrun: {name: b}", "run appears twice"),
        (b"run: {name: \xe9t\xe9}", "UTF-8"),
        (b"# nothing yet", "holds no settings"),
        (b"model: !!python/object/apply:os.getcwd []", "not valid YAML"),
    ],
)
def test_a_wrong_file_is_named(content, named, cli):
    Path("own.yaml").write_bytes(content)
    assert named in cli.error("fit", "--config=own.yaml")


def test_wrong_policies_are_named(cli):
    cli.fit("--run.eval_every=null", config="td3_pendulum")
    Path("cut.ckpt").write_bytes(artifact("last.ckpt").read_bytes()[:5000])
    torch.save(checkpoint() | {"format_version": 99}, "future.ckpt")
    assert "no run nobody" in cli.error("evaluate", "nobody")
    assert "no file absent.pt" in cli.error("export", "absent.pt")
    assert "cut.ckpt is cut off" in cli.error("evaluate", "cut.ckpt")
    assert "format version 99" in cli.error("evaluate", "future.ckpt")
    assert "another task" in cli.error("watch", "latest")
    assert "another task" in cli.error("evaluate", "latest", "--task=d4pg")
    assert "another task" in cli.error("fit", "--config=td3", "--init=latest")


def test_loading_a_checkpoint_runs_no_code(cli):
    class Trap:
        def __reduce__(self):
            return os.mkdir, ("sprung",)

    torch.save({"format_version": 1, "policy": Trap()}, "trap.ckpt")
    assert "more than tensors" in cli.error("evaluate", "trap.ckpt")
    assert not Path("sprung").exists()
