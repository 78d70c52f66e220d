"""A network's definition is the only one: it explores, is judged and is exported as it learns."""

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from lit_tennis.experience import Gaussian
from lit_tennis.policy import MLP
from lit_tennis.policy.networks import Dense
from lit_tennis.runs import Run
from tests.envs.toys import EchoTask
from tests.helpers import artifact, reuse_empty_store, stored_rows, train


def test_an_edit_to_a_layer_reaches_exploring_and_judging(monkeypatch):
    monkeypatch.setattr(Dense, "forward", lambda self, x, forward=Dense.forward: 0 * forward(self, x) + 0.5)
    learner = train(data={"task": EchoTask(), "random_frames": 0, "noise": Gaussian(0)})
    actions = stored_rows(learner)["action"]
    assert_close(actions, torch.full_like(actions, 0.5).tanh())
    assert learner.networks.live.player().act(torch.zeros(1).numpy()) == pytest.approx(3 + 2 * actions[0].item())


class Spectral(MLP):
    def __init__(self, parametrised):
        super().__init__((8,))
        self.parametrised = parametrised

    def actor(self, spaces):
        actor = super().actor(spaces)
        (nn.utils.parametrizations if self.parametrised else nn.utils).spectral_norm(actor.hidden[0])
        return actor


@pytest.mark.parametrize("parametrised", [False, True])
def test_spectral_norm_gets_a_gradient_and_is_exported(parametrised):
    reuse_empty_store()
    learner = train({"network": Spectral(parametrised)}, callbacks=[Run(eval_episodes=2, final_episodes=0)])
    weights = learner.networks.actor_weights
    assert all(gradient.any() for gradient in weights.gradient.split([weight.numel() for weight in weights.parameters]))
    rows = torch.randn(5, 24)
    assert_close(torch.jit.load(artifact("policy.pt"))(rows), learner.policy.eval()(rows))
