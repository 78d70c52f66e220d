"""What a Lightning user does by habit, from the command line."""

import json
import shutil
from pathlib import Path

import pytest

from lit_tennis.cli.arguments import build_from
from lit_tennis.learning import Learner
from lit_tennis.runs.store import Store
from tests.helpers import artifact, assert_identical, checkpoint, steps_of, training_state


def callback(name, **arguments):
    return "--trainer.callbacks+=" + json.dumps({"class_path": name, "init_args": arguments})


def test_callbacks_an_optimiser_and_a_scheduler_are_named_in_the_config(cli):
    cli.fit(
        callback("EarlyStopping", monitor="eval/score", mode="max", patience=1, min_delta=9),
        callback("ModelCheckpoint", dirpath="best", monitor="eval/score", mode="max"),
        callback("LearningRateMonitor"),
        *("--model.optimizer=SGD", "--model.optimizer.momentum=0.9", "--model.lr_half_life=null"),
        *("--model.lr_scheduler=StepLR", "--model.lr_scheduler.step_size=30"),
        *("--trainer.log_every_n_steps=1", "--run.max_frames=1e6"),
    )
    assert steps_of("eval/score") == [512, 1024]
    assert Store().find("latest").data.metrics["lr-SGD/actor"] == pytest.approx(4e-4)
    [best] = Path("best").iterdir()
    assert Learner.load_from_checkpoint(best).hparams.optimizer["init_args"]["momentum"] == 0.9


def test_ckpt_path_resumes_here_or_in_another_store(cli, tmp_path, monkeypatch):
    cli.fit("--run.max_frames=1536")
    unbroken = training_state(checkpoint())
    cli.fit()
    copy = shutil.copy(artifact("last.ckpt"), tmp_path / "copy.ckpt")
    for runs in (2, 1):
        cli("fit", "--ckpt_path", copy, "--run.max_frames=1536")
        assert_identical(training_state(checkpoint()), unbroken)
        assert len(Store().runs()) == runs
        monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite:///other/mlflow.db")


def test_fast_dev_run_and_the_profiler(cli, caplog):
    printed = cli("fit", "--config=d4pg", "--trainer.fast_dev_run=true", "--trainer.profiler=simple")
    assert "made 2 updates" in printed.out
    assert "run_training_batch" in printed.err + caplog.text
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("flag", "setting"),
    [
        ("val_check_interval=5", "run.eval_every"),
        ("val_check_interval=00:00:01:00", "run.eval_every"),
        ("check_val_every_n_epoch=2", "run.eval_every"),
        ("num_sanity_val_steps=5", "run.eval_every"),
        ("limit_val_batches=3", "run.eval_episodes"),
        ("limit_test_batches=0.5", "run.final_episodes"),
        ("limit_train_batches=5", "run.max_frames"),
        ("min_steps=5", "run.max_frames"),
        ("min_epochs=5", "run.max_frames"),
        ("max_epochs=0", "run.max_frames"),
        ("accumulate_grad_batches=2", "data.batch_size"),
        ("overfit_batches=2", "data.buffer_size"),
        ("gradient_clip_val=1", "model.max_grad_norm"),
        ("gradient_clip_algorithm=value", "model.max_grad_norm"),
    ],
)
def test_a_flag_that_cannot_apply_is_refused_with_our_settings_name(flag, setting, cli):
    assert setting in cli.error("fit", "--config=d4pg", f"--trainer.{flag}")
    assert not Path("mlruns").exists()


@pytest.mark.parametrize(("given", "rate"), [([], 4e-3), (["--model.optimizer.lr=1e-3"], 1e-3)])
def test_an_optimisers_own_rate_applies_only_if_it_is_given(given, rate, cli):
    cli.fit("--model.optimizer=Adam", "--model.lr_half_life=null", *given, "--run.max_frames=128")
    cli("fit", "--resume=latest", "--run.max_frames=512")
    assert checkpoint()["optimizer_states"][0]["param_groups"][0]["lr"] == rate


@pytest.mark.parametrize("limit", [["max_steps=20"], ["limit_train_batches=2", "max_epochs=2"]])
def test_the_trainers_limits_count_across_a_resume(limit, cli):
    cli.fit(*(f"--trainer.{flag}" for flag in limit))
    assert "fresh evaluation" in cli("fit", "--resume=latest").out
    assert checkpoint()["Experience"]["frames"] == 512


def test_a_monitor_waits_for_its_metric_and_needs_evaluations(cli):
    stopping = callback("EarlyStopping", monitor="loss/critic")
    assert "run.eval_every" in cli.fit(stopping, "--run.eval_every=null", status=1).err
    cli.fit(stopping, "--run.eval_every=256", "--run.max_frames=512")
    assert steps_of("eval/score") == [384, 512]


def test_a_section_may_be_a_file_of_its_own():
    Path("small.yaml").write_text("tau: 0.3\nnetwork: {init_args: {hidden: [7]}}")
    model = build_from(["--config=td3", "--model", "small.yaml"]).model
    assert (model.tau, model.network.hidden, model.network.activation) == (0.3, (7,), "relu")
