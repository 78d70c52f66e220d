"""A round in one call is held to the eager round, and stands aside wherever the difference could show."""

from functools import partial

import pytest
import torch
from pytorch_lightning.callbacks import LambdaCallback
from torch.testing import assert_close

from lit_tennis.envs import Gymnasium
from lit_tennis.experience import Priorities, View
from lit_tennis.learning import D4PG, TD3
from lit_tennis.policy import MLP, RunningStatistics
from tests.helpers import assert_identical, outcome, train

AUTO = {"algorithm": D4PG(), "network": MLP((40, 24)), "normalise": RunningStatistics(), "scale_rewards": True}
AUTO |= {"weight_decay": 0.1, "lr_half_life": 10, "max_grad_norm": 0.5, "policy_delay": 3}
AUTO |= {"climb_all_critics": True, "precondition": True}
pytestmark = pytest.mark.usefixtures("steady_axes")


class InDoubles(View):
    def __call__(self, rows, steps, generator):
        return {"discount": rows["discount"].double()}


CASES = {
    "td3": ({"algorithm": TD3()}, {"views": [InDoubles()]}),
    "d4pg with everything": (AUTO, {"priorities": Priorities(), "history": 2, "updates_per_frame": 0.055}),
    "a team": ({"centralised": True}, {"task": Gymnasium("tests.envs.crowds:Patrol", state=True)}),
}


@pytest.mark.parametrize("case", CASES)
def test_it_leaves_what_the_eager_round_does(case, whole_rounds):
    model, data = CASES[case]
    eager, fast = (train(model | {"compile": compile}, data | {"max_frames": 320}) for compile in (False, True))
    assert sum(whole_rounds) == eager.updates >= 10
    assert_close(outcome(fast), outcome(eager), atol=1e-4, rtol=1e-3)
    if "priorities" in data:
        assert_close(*(each.trainer.datamodule.sampling.replay.tree.mass for each in (fast, eager)), atol=1e-4, rtol=0)


def test_two_threads_repeat_exactly_and_agree_with_one(monkeypatch, tmp_path):
    def trained(threads):
        torch.set_num_threads(threads)
        return train(AUTO | {"compile": True}, {"max_frames": 320, "batch_size": 100})

    monkeypatch.setattr("lit_tennis.core.compiling.native.source.LEAST_FOR_A_THREAD", 1000)
    monkeypatch.setenv("LIT_TENNIS_CACHE", str(tmp_path))
    cold, warm = trained(2), trained(2)
    assert any(b"GOMP_parallel" in path.read_bytes() for path in tmp_path.rglob("*.so"))
    assert_identical(outcome(cold), outcome(warm))
    torch.set_num_threads(1)
    assert_close(outcome(cold), outcome(train(AUTO, {"max_frames": 320, "batch_size": 100})), atol=1e-4, rtol=1e-3)


def hook_later(steps):
    def add(trainer, learner, *_):
        if learner.updates == 10:
            trainer.optimizers[1].register_step_post_hook(lambda *_: steps.append(1))

    return {"callbacks": [LambdaCallback(on_train_batch_end=add)]}


@pytest.mark.parametrize(
    ("options", "heard", "at_once"),
    [
        (lambda steps: {"callbacks": [LambdaCallback(on_before_optimizer_step=lambda *_: steps.append(1))]}, 48, 0),
        (hook_later, 22, 10),
        (lambda _: {"model": {"optimizer": torch.optim.SGD}}, 0, 0),
        (lambda _: {"model": {"lr_scheduler": partial(torch.optim.lr_scheduler.StepLR, step_size=9)}}, 0, 0),
        (lambda _: {"profiler": "simple"}, 0, 0),
    ],
)
def test_whoever_listens_hears_every_step(options, heard, at_once, whole_rounds):
    options = options(steps := [])
    learner = train({"algorithm": TD3(), "compile": True} | options.pop("model", {}), **options)
    assert (len(steps), sum(whole_rounds), learner.trainer.global_step) == (heard, at_once, 48)
