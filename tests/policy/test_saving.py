from pathlib import Path

import numpy as np
import pytest
import torch

from lit_tennis.core.errors import UserError
from lit_tennis.envs import Gymnasium
from lit_tennis.policy import MLP, FrameConvolution, RunningStatistics
from lit_tennis.policy.exporting import export, load_exported
from lit_tennis.policy.saving import rebuild
from tests.helpers import python, train

CASES = {
    "batch norm": ({"network": FrameConvolution(4, (8,)), "wait_for_frames": True}, {}),
    "frame changes": ({"network": MLP((8,), change_gains=(1, 1, 0, 0, 6, 4, 0, 0)), "fill_frames": True}, {}),
    "other bounds": ({"network": MLP((128, 128), layer_norm=True)}, {"task": Gymnasium("Pendulum-v1")}),
}


@pytest.mark.parametrize("case", CASES)
def test_every_format_matches_the_trained_actor_at_any_batch_size(case):
    model, data = CASES[case]
    learner = train(model | {"normalise": RunningStatistics()}, data)
    rows = learner.trainer.datamodule.sampling.replay.steps.observation["observation"][:64, 0].clone()
    rows[1, :8] = 0
    expected = learner.policy.eval()(rows).detach().numpy()
    for format in ("torchscript", "onnx", "pt2"):
        Path(format).write_bytes(export(learner.networks.live.exported(), format))
        loaded = load_exported(Path(format))
        assert loaded.spaces == learner.networks.spaces
        assert loaded.description["network"] == learner.networks.live.description["network"]
        if format != "onnx":  # the others can be exported again
            torch.testing.assert_close(rebuild(loaded.description, loaded.weights)(rows), torch.from_numpy(expected))
        for shape in [(64,), (1,), (), (8, 2), (64,)]:
            count = int(np.prod(shape))
            actions = loaded.act(rows[:count].view(*shape, -1).numpy())
            np.testing.assert_allclose(actions, expected[:count].reshape(*shape, -1), atol=1e-5, rtol=0)

        Path(format).write_bytes(Path(format).read_bytes()[:-200])
        with pytest.raises(UserError, match="cut off"):
            load_exported(Path(format))


def test_torchscript_runs_with_torch_alone(cli):
    cli("export", "pretrained")
    rows = torch.randn(5, 24)
    torch.save([rows, torch.from_numpy(load_exported(Path("policy.pt")).act(rows.numpy()))], "example.pt")
    program = (
        "import sys; sys.modules.update(dict.fromkeys(['lit_tennis', 'torchrl', 'tensordict', 'pytorch_lightning']));"
        "import torch; rows, actions = torch.load('example.pt');"
        "torch.testing.assert_close(torch.jit.load('policy.pt')(rows), actions)"
    )
    assert python("-c", program).wait() == 0
