"""What lets one setting serve many bodies: preconditioning, and values that do not gamble."""

import gymnasium
import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

from lit_tennis.core.ranks import Ranks
from lit_tennis.experience import Experience
from lit_tennis.learning import D4PG, Learner, maths
from lit_tennis.learning.optimisers import FlatAdam
from lit_tennis.learning.weights import FlatWeights
from tests.helpers import train, trainer


def fitted_line(precondition, inputs, targets, rounds=250):
    """The loss of a linear regression, after rounds of four steps."""
    nn.init.zeros_((layer := nn.Linear(inputs.shape[1], targets.shape[1], bias=False)).weight)
    optimiser = FlatAdam(weights := FlatWeights(layer.parameters()), "line", 0.01, precondition=precondition)
    ranks = Ranks(trainer().strategy)
    for update in range(1, 4 * rounds + 1):
        weights.gradient.zero_()
        weights.gather_gradients()
        (loss := (layer(inputs) - targets).square().mean()).backward()
        optimiser.step()
        if update % 4 == 0:
            optimiser.preconditioner.update(new_updates=4, updates=update, ranks=ranks)
    return loss.item()


def test_preconditioning_finds_the_small_directions_of_inputs_that_move_together():
    torch.manual_seed(0)
    inputs = torch.randn(256, 1) + 0.03 * torch.randn(256, 12)
    targets = inputs.diff() @ torch.randn(11, 16)
    assert fitted_line(True, inputs, targets) < 0.1 * fitted_line(False, inputs, targets)


def test_a_preconditioned_step_is_torchs_adamw_on_the_turned_weights():
    torch.manual_seed(0)
    layer, axes = nn.Linear(5, 3), torch.linalg.qr(torch.randn(5, 5)).Q
    turned, bias = nn.Parameter(layer.weight.detach() @ axes), nn.Parameter(layer.bias.detach().clone())
    theirs = torch.optim.AdamW([turned, bias], lr=0.01, betas=(0.9, 0.99), weight_decay=0.1)
    ours = FlatAdam(weights := FlatWeights(layer.parameters()), "layer", 0.01, 0.1, precondition=True)
    ours.preconditioner.layers[0].axes.copy_(axes)
    for inputs in torch.randn(10, 8, 5):
        theirs.zero_grad()
        weights.gradient.zero_()
        weights.gather_gradients()
        (layer(inputs).sin().sum() + nn.functional.linear(inputs, turned @ axes.T, bias).sin().sum()).backward()
        ours.step()
        theirs.step()
    assert_close((layer.weight, layer.bias), (turned @ axes.T, bias))


def test_a_constant_bias_is_found_whole_from_returns_that_are_cut_short():
    """Each step pays 1 for ever with a gamma of 0.9, so the true value is 10."""
    discount, values = 0.9 ** torch.tensor([1.0, 3, 20]), torch.full((3,), 12.5)
    bias = maths.value_bias(values=values, reward=10 * (1 - discount), discount=discount, next_values=values)
    assert bias.item() == pytest.approx(2.5, abs=1e-4)


class Wager(gymnasium.Env):
    """The action is a stake. What is kept pays 1, and what is staked pays 4 or nothing, as the next state shows."""

    observation_space, action_space = gymnasium.spaces.Box(0, 1, (3,)), gymnasium.spaces.Box(0, 1, (1,))

    def __init__(self, chance):
        self.chance = chance

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = np.zeros(3, np.float32)
        return self.state, {}

    def step(self, action):
        is_placed, stake, has_won = self.state
        if is_placed:
            return self.state, float(1 - stake + 4 * stake * has_won), True, False, {}
        self.state = np.array([1, action[0], self.np_random.random() < self.chance], np.float32)
        return self.state, 0.0, False, False, {}


@pytest.mark.parametrize(("chance", "best_stake"), [(0.15, 0), (0.35, 1)])
def test_the_defaults_take_a_risk_only_if_it_pays_on_average(chance, best_stake, whole_rounds):
    """It takes the median of five seeds, since the critics' fit to noisy wins leaves some on a lesser stake."""
    stakes = []
    for seed in range(5):
        torch.manual_seed(seed)
        data = Experience(lambda: Wager(chance), max_frames=22_000, random_frames=20_000, updates_per_frame=0.5)
        trainer().fit(learner := Learner(), data)
        stakes.append(learner(torch.zeros(3)).item())
        assert abs(learner.metrics()["q/bias"]) < 0.4
    assert sum(whole_rounds) == 5 * learner.updates  # the defaults stay compiled
    assert np.median(stakes) == pytest.approx(best_stake, abs=0.2)
    assert stakes == pytest.approx([best_stake] * 5, abs=0.5)


def test_the_logged_return_is_in_the_unit_of_the_rewards():
    data = {"task": lambda: gymnasium.wrappers.TransformReward(Wager(0), lambda _: 100), "gamma": 0.5}
    metrics = train({"algorithm": D4PG(), "scale_rewards": True}, data).metrics()
    assert metrics["q/return"] == pytest.approx((150 + 100) / 2, abs=3)
