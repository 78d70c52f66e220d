import pytest
import torch
from torch.testing import assert_close

from lit_tennis.experience import Priorities
from lit_tennis.learning import D4PG, TD3
from lit_tennis.learning.compiled import CompiledUpdate
from tests.helpers import checkpoint, train

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")]


@pytest.mark.parametrize("algorithm", [TD3, D4PG])
@pytest.mark.parametrize(("graphs", "compile"), [(True, False), (False, True), (True, True)])
@pytest.mark.filterwarnings("error:model.compile")
def test_a_captured_or_compiled_update_equals_an_eager_one(algorithm, graphs, compile):
    eager, captured = (
        train({"algorithm": algorithm(), "lr_half_life": 10} | options, accelerator="cuda")
        for options in ({}, {"cuda_graphs": graphs, "compile": compile})
    )
    assert_close(captured.state_dict(), eager.state_dict(), atol=1e-3, rtol=0)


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


def test_a_gpu_run_resumes_on_the_cpu(cli):
    cli.fit("--trainer.accelerator=cuda", "--model.cuda_graphs=true")
    cli("fit", "--resume=latest", "--trainer.accelerator=cpu", "--run.max_frames=2048")
    assert checkpoint()["Experience"]["frames"] == 2048
