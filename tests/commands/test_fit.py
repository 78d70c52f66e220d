import json
import warnings
from pathlib import Path

import mlflow.pyfunc
import numpy as np
import pytest
import torch
from PIL import Image
from pytorch_lightning import Callback

from lit_tennis.cli.arguments import build_from
from lit_tennis.core.yaml_files import read_settings
from lit_tennis.experience.playing.evaluation import Evaluation
from lit_tennis.learning import Learner
from lit_tennis.runs import Run
from lit_tennis.runs.config.presets import PRESETS
from lit_tennis.runs.store import Store
from tests.envs.toys import EchoTask
from tests.helpers import (
    BRIEF,
    artifact,
    assert_identical,
    checkpoint,
    python,
    reuse_empty_store,
    steps_of,
    stored_rows,
    train,
    training_state,
)


def test_a_run_in_an_empty_folder_leaves_everything_in_mlflow(cli, all_artifacts):
    warnings.simplefilter("ignore", DeprecationWarning)  # as outside pytest
    note = "long " * 1400
    printed = cli("fit", "--config=d4pg", *BRIEF, "--run.name=first", "--run.tags", json.dumps({"note": note}))
    assert [path.name for path in Path().iterdir()] == ["mlruns"]
    assert all(word in printed.err for word in ("1,024/1,024 frames", "episodes", "mean", "eval", "frames/s"))
    assert all(word in printed.out for word in ("Not solved", "scores", str(artifact("policy.pt")), "mlflow ui"))
    assert "warning" not in printed.err

    run = Store().find("first")
    assert run.info.status == "FINISHED"
    assert run.data.params["model.algorithm"] == "lit_tennis.learning.D4PG"
    assert run.data.tags["version.torch"] == torch.__version__
    expected = {"train/score", "train/score_100", "eval/score", "loss/critic", "q/mean", "speed/frames_per_second"}
    assert expected <= set(run.data.metrics)
    assert read_settings(artifact("config.yaml"))["run"]["tags"]["note"] == note
    assert Image.open(artifact("learning_curve.png")).width > 500
    assert Image.open(artifact("rally.gif")).n_frames > 50

    rows = np.random.default_rng(0).normal(size=(3, 24)).astype(np.float32)
    model = mlflow.pyfunc.load_model(str(artifact("model")))
    assert model.metadata.signature.outputs.inputs[0].shape == (-1, 2)
    np.testing.assert_allclose(model.predict(rows), torch.jit.load(artifact("policy.pt"))(torch.from_numpy(rows)))


@pytest.mark.parametrize("preset", sorted({path.stem for path in PRESETS.glob("*.yaml")} - {"d4pg_unity"}))
def test_every_preset_trains(preset, cli):
    """As it stands, but shorter and on this machine. Its courts, batches and pace are its own."""
    stated = build_from([f"--config={preset}", "--trainer.accelerator=cpu"]).config
    data, task = stated["data"], stated["data"]["task"]["init_args"]
    warm_up = 256 if data["batch_size"] == "auto" else max(256, data["batch_size"] * 2)
    frames = warm_up + 2 * task["courts"] * data["actors"] * data["steps_per_round"] + 4 / data["updates_per_frame"]
    short = [f"--run.max_frames={int(frames)}", f"--data.random_frames={warm_up}", "--run.final_episodes=0"]
    here = [
        "--trainer.accelerator=cpu",
        "--trainer.precision=32-true",
        "--model.compile=false",
        "--run.eval_every=null",
    ]
    here += ["--model.network.hidden=[8]", "--model.network.actor_hidden=[8]"] * (preset == "d4pg_gpu")
    reuse_empty_store()
    cli("fit", f"--config={preset}", *short, *here)
    saved = checkpoint()
    assert saved["updates"] >= 4
    assert saved["Experience"]["settings"]["task"]["init_args"] == task
    courts = saved["Experience"]["layout"][1]
    assert len(saved["Experience"]["ranks"][0]["chains"]["age"]) == courts * data["actors"]
    assert all(weight.isfinite().all() for weight in saved["policy"].values())


def test_a_seed_gives_one_run_however_it_is_watched(cli):
    cli.fit("--run.name=a")
    cli.fit("--run.name=b", "--run.eval_every=128", "--run.eval_episodes=5", "--run.checkpoint_every=256")
    cli.fit("--run.name=c", "--seed_everything=1")
    assert_identical(training_state(checkpoint("a")), training_state(checkpoint("b")))
    assert not torch.equal(*(checkpoint(name)["policy"]["actor.1.output.bias"] for name in "ac"))


def test_runs_of_one_seed_get_names_that_tell_them_apart(cli):
    for _ in range(2):
        cli.fit("--run.max_frames=128", "--run.eval_every=null", "--run.final_episodes=0")
    assert len({run.info.run_name for run in Store().runs()}) == 2


@pytest.mark.parametrize("delay", [1, 2, 3])
def test_schedules_follow_frames_whatever_the_delay(delay, cli):
    cli.fit(f"--model.policy_delay={delay}")
    assert steps_of("eval/score") == [512, 1024]
    assert steps_of("train/updates") == [256, 512, 768, 1024]


def test_it_can_stop_when_solved(cli):
    printed = cli.fit("--data.task.solved_score=0.001", "--run.stop_when_solved=true", "--run.max_frames=1e6")
    metrics = Store().find("latest").data.metrics
    assert f"Solved after {metrics['solved/episodes']:.0f} episodes" in printed.out
    assert 100 <= metrics["solved/episodes"] < 116
    assert 0 <= checkpoint()["Experience"]["frames"] - metrics["solved/frames"] < 128
    assert metrics["solved/seconds"] > 0


def test_the_best_policy_is_kept_and_the_final_weights_compete(cli, monkeypatch):
    def scoring(self, policy, on_step=None, original=Evaluation.scores):
        original(self, policy)
        played.append(policy.act(probe.numpy()))
        return [next(scores)] * 10

    probe = torch.randn(16, 24, generator=torch.Generator().manual_seed(0))
    monkeypatch.setattr(Evaluation, "scores", scoring)
    # Three evaluations come first. Then the best and the last are compared, unless they are the same.
    for best, values in ((1, [1, 3, 2, 3, 2, 0]), (2, [1, 2, 3, 0])):
        played, scores = [], iter([*values, 0])  # random play comes last
        cli.fit("--run.max_frames=1280")
        exported = torch.jit.load(artifact("policy.pt"))
        matches = [np.allclose(actions, exported(probe).detach(), atol=1e-5) for actions in played]
        assert matches[:3] == [best == 0, best == 1, best == 2]
        assert matches[len(values) - 1]  # the fresh evaluation


def test_a_crowded_support_gets_one_warning_that_names_the_setting(cli, recwarn):
    pendulum = ["--model.algorithm.v_min=-1", "--data.updates_per_frame=2", "--model.network.hidden=[8]"]
    printed = cli.fit(*pendulum, "--run.eval_every=null", config="d4pg_pendulum")
    assert printed.err.count("lower model.algorithm.v_min") == 1
    assert "v_max" not in printed.err


def test_users_rewards_and_shaping_are_named_by_class_path(cli, monkeypatch):
    own = ["--data.reward=tests.envs.toys.One", "--data.shaping=tests.envs.toys.Effort", "--data.n_step=1"]
    learners = []
    monkeypatch.setattr(Learner, "on_train_end", lambda self: learners.append(self))
    cli.fit(*own)
    rows = stored_rows(learners[0])
    torch.testing.assert_close(rows["reward"], 1 - rows["action"].abs().sum(1))


def test_a_plain_trainer_takes_a_users_environment_and_callbacks():
    class Own(Callback):
        def on_train_batch_end(self, trainer, learner, *_):
            learner.log("own/number", 7.0)

    reuse_empty_store()
    learner = train(data={"task": EchoTask()}, callbacks=[Own(), Run(log_every=100)])
    assert Store().find("latest").data.metrics["own/number"] == 7
    rows = torch.linspace(-1, 1, 9)[:, None]
    torch.testing.assert_close(torch.jit.load(artifact("policy.pt"))(rows), learner.policy(rows))

    train(data={"task": EchoTask(), "max_frames": 960}, callbacks=[Run()], ckpt_path=artifact("last.ckpt"))
    assert len(Store().runs()) == 1
    assert checkpoint()["Experience"]["frames"] == 960


def test_help_and_the_simulator_need_no_torch_and_telemetry_is_off():
    program = (
        "import os, sys; os.environ.pop('MLFLOW_DISABLE_TELEMETRY'); sys.modules['torch'] = None;"
        "import lit_tennis.compat, lit_tennis.interop, lit_tennis.__main__;"
        "assert os.environ['MLFLOW_DISABLE_TELEMETRY'] == 'true';"
        "lit_tennis.__main__.main()"
    )
    assert python("-c", program, "--help").wait() == 0
