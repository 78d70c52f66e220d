"""The device path, with no GPU. It runs in a process of its own, since the pretend device changes torch."""

import pytest
import torch
from pytorch_lightning.callbacks import LambdaCallback
from torch.testing import assert_close

from lit_tennis.envs import Duel, Gymnasium
from lit_tennis.experience import Experience, Priorities, SelfPlay
from lit_tennis.learning import TD3, Learner
from lit_tennis.policy import MLP
from lit_tennis.runs import Run
from tests.envs.drawn import Cockpit
from tests.envs.goals import Seek
from tests.envs.own import Reach
from tests.envs.walks import episodes_of
from tests.helpers import python, reuse_empty_store, trainer


def cases():
    shown = episodes_of(Reach(), lambda _: torch.zeros(2, 2).double().numpy(), 4)
    yield {}, {"task": Reach, "history": 2, "demonstrations": shown}
    yield {"algorithm": TD3()}, {"task": Seek, "priorities": Priorities()}
    yield {}, {"task": Cockpit, "picture_size": 8}
    yield {"centralised": True}, {"task": Gymnasium("tests.envs.crowds:Patrol", state=True)}
    yield {}, {"task": Duel(), "self_play": SelfPlay(snapshot_every=16)}


def fitted(model, data, frames=32, ckpt_path=None, **flags):
    torch.manual_seed(0)
    learner = Learner(**{"network": MLP((8,)), "compile": False} | model)
    small = {"random_frames": 24, "steps_per_round": 4, "batch_size": 8, "updates_per_frame": 0.5}
    trainer(**flags).fit(learner, Experience(max_frames=frames, **small | data), ckpt_path=ckpt_path)
    return learner


def check():
    from tests.learning import pretend_device

    with pytest.raises(RuntimeError, match="same device"):
        torch.ones(2).to(pretend_device.DEVICE) + torch.ones(2)
    for model, data in cases():
        devices, run = set(), Run(eval_every=16, eval_episodes=1, final_episodes=0, log_every=8)
        noting = LambdaCallback(
            on_train_batch_end=lambda _, own, *__, seen=devices: seen.update(p.device for p in own.parameters())
        )
        there, here = fitted(model, data, callbacks=[run, noting], **pretend_device.flags()), fitted(model, data)
        assert devices == {pretend_device.DEVICE} and there.updates == here.updates > 0
        assert_close(there.cpu().state_dict(), here.state_dict(), atol=5e-3, rtol=1e-3)
        here.trainer.save_checkpoint("last.ckpt")
        assert fitted(model, data, 36, "last.ckpt", **pretend_device.flags()).updates == here.updates + 2


def test_a_run_on_another_device_learns_what_it_does_on_the_cpu_and_resumes_there():
    reuse_empty_store()
    assert python("-c", f"import tests.warm, {__name__} as test; test.check()").wait() == 0
