"""These need a real GPU. `test_device.py` checks what it can of the same path without one."""

from unittest.mock import Mock

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import lit_tennis
from lit_tennis.envs import Duel, Gymnasium
from lit_tennis.experience import Priorities, SelfPlay
from lit_tennis.learning import TD3
from lit_tennis.learning.compiled import CompiledUpdate
from tests.envs.choices import Anything, Doors
from tests.envs.drawn import Cockpit
from tests.envs.goals import Seek
from tests.helpers import artifact, checkpoint, outcome, train

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")]
ONE_COURT = {"max_frames": 192, "updates_per_frame": 0.5}
CASES = {
    "d4pg": ({"lr_half_life": 10, "max_grad_norm": 0.5}, {}),
    "td3": ({"algorithm": TD3(), "lr_half_life": 10}, {"priorities": Priorities(), "history": 2}),
    "goals": ({}, ONE_COURT | {"task": Seek}),
    "pictures": ({}, ONE_COURT | {"task": Cockpit, "picture_size": 8}),
    "mixed actions": ({}, ONE_COURT | {"task": Anything}),
    "a mask": ({}, ONE_COURT | {"task": Doors}),
    "a team": ({"centralised": True}, ONE_COURT | {"task": Gymnasium("tests.envs.crowds:Patrol", state=True)}),
    "self-play": ({}, ONE_COURT | {"task": Duel(), "self_play": SelfPlay(snapshot_every=16)}),
}


@pytest.fixture
def graph_replays(monkeypatch):
    def counting(graph, replay=torch.cuda.CUDAGraph.replay):
        counter()
        replay(graph)

    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", counting)
    return (counter := Mock())


@pytest.mark.parametrize(
    ("case", "graphs", "compile"),
    [
        ("d4pg", False, True),
        ("td3", False, True),
        *((case, True, compile) for compile in (True, False) for case in CASES),
    ],
)
@pytest.mark.filterwarnings("error:model.compile", "error:model.cuda_graphs")
def test_a_captured_or_compiled_update_equals_an_eager_one(case, graphs, compile, steady_axes, graph_replays):
    model, data = CASES[case]
    eager, fast = (
        train(model | options, data, accelerator="cuda")
        for options in ({}, {"cuda_graphs": graphs, "compile": compile})
    )
    assert graph_replays.called == graphs
    assert_close(outcome(fast), outcome(eager), atol=1e-3, rtol=0)


def test_the_gpu_learns_what_the_cpu_does(steady_axes):
    gpu, cpu = (train({"algorithm": TD3(target_noise=0)}, accelerator=each) for each in ("cuda", "cpu"))
    assert_close(outcome(gpu), outcome(cpu), atol=1e-3, rtol=0, check_device=False)


@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed", "16-mixed"])
def test_the_replay_stays_on_the_device(precision):
    learner = train({"cuda_graphs": True}, {"priorities": Priorities()}, accelerator="cuda", precision=precision)
    steps = learner.trainer.datamodule.sampling.replay.steps
    assert steps.action.is_cuda and steps.observation["observation"].is_cuda
    assert all(weight.isfinite().all() for weight in learner.parameters())


def test_updates_never_wait_for_the_device(monkeypatch):
    def strictly(self, step, batch, update=CompiledUpdate.run_step):
        torch.cuda.set_sync_debug_mode("error")
        try:
            return update(self, step, batch)
        finally:
            torch.cuda.set_sync_debug_mode("default")

    monkeypatch.setattr(CompiledUpdate, "run_step", strictly)
    assert train(accelerator="cuda").updates == 32


@pytest.mark.parametrize(("first", "then"), [("cuda", "cpu"), ("cpu", "cuda"), ("cuda", "cuda")])
def test_a_run_resumes_on_either_device(cli, first, then):
    cli.fit(f"--trainer.accelerator={first}", f"--model.cuda_graphs={first == 'cuda'}")
    resumed = [f"--trainer.accelerator={then}", f"--model.cuda_graphs={then == 'cuda'}", "--run.max_frames=2048"]
    cli("fit", "--resume=latest", *resumed)
    assert checkpoint()["Experience"]["frames"] == 2048


def test_a_gpu_run_delivers_a_policy_for_the_cpu(cli, all_artifacts):
    cli.fit("--trainer.accelerator=cuda", "--trainer.precision=bf16-mixed", "--model.cuda_graphs=true")
    observation, policy = torch.randn(5, 24), torch.jit.load(artifact("policy.pt"))
    assert all(each.is_cpu and each.dtype != torch.bfloat16 for each in policy.state_dict().values())
    np.testing.assert_allclose(policy(observation), lit_tennis.load("latest")(observation.numpy()), atol=1e-6)


@pytest.mark.parametrize(
    "options", [["--data.actors=2"], ["--data.actors=2", "--data.asynchronous=true"], ["--trainer.strategy=ddp"]]
)
def test_workers_and_ddp_train_on_a_gpu(cli, options):
    cli.fit("--trainer.accelerator=cuda", *options)
    assert checkpoint()["updates"] > 0
