import math

import pytest
import torch
from torch import tensor
from torch.testing import assert_close

from lit_tennis.learning import D4PG, maths
from lit_tennis.learning.optimisers import FlatAdam
from lit_tennis.learning.weights import FlatWeights

ATOMS = tensor([-1.0, 0.0, 1.0])


def test_target_noise_is_clipped_and_then_the_action():
    noisy = maths.smoothed_action(
        action=tensor([0.0, 0.0, 0.9, -0.9]), white_noise=tensor([1.0, -9.0, 9.0, -1.0]), scale=0.2, clip=0.5
    )
    assert_close(noisy, tensor([0.2, -0.5, 1.0, -1.0]))


def test_the_smaller_critic_gives_the_target():
    values = tensor([[4.0, 1.0, 7.0], [2.0, 3.0, 7.0]])
    target = maths.clipped_double_q_target(reward=ATOMS, discount=tensor([0.5, 0.9, 0.0]), next_values=values)
    assert_close(target, tensor([0.0, 0.9, 1.0]))


def test_a_stray_axis_is_refused():
    with pytest.raises(ValueError, match="one value for each row"):
        maths.clipped_double_q_target(reward=ATOMS[:, None], discount=ATOMS, next_values=ATOMS[None])


@pytest.mark.parametrize(
    ("reward", "discount", "expected"),
    [
        (0.25, 0.5, [0.05, 0.45, 0.5]),  # the atoms move to -0.25, 0.25 and 0.75
        (0.0, 1.0, [0.2, 0.2, 0.6]),  # each stays on its atom
        (0.0, 0.0, [0.0, 1.0, 0.0]),  # a terminal state, with the reward on an atom
        (1.0, 0.0, [0.0, 0.0, 1.0]),
        (1.0, 1.0, [0.0, 0.2, 0.8]),  # partly beyond the support
        (-9.0, 1.0, [1.0, 0.0, 0.0]),
    ],
)
def test_worked_projections(reward, discount, expected):
    target = maths.categorical_target(
        reward=tensor([reward]), discount=tensor([discount]), next_probabilities=tensor([[0.2, 0.2, 0.6]]), atoms=ATOMS
    )
    assert_close(target, tensor([expected]))


@pytest.mark.parametrize("count", [2, 51, 101])
def test_the_projection_keeps_mass_and_the_clipped_mean(count):
    atoms, probabilities = torch.linspace(-0.1, 0.3, count), torch.randn(300, count).softmax(1)
    values = torch.cat([torch.randn(200, count) * 0.3, atoms[torch.randint(count, (100, count))]])
    projected, clipped = maths.project(values=values, probabilities=probabilities, atoms=atoms), values.clamp(-0.1, 0.3)
    triangles = (1 - (clipped[..., None] - atoms).abs() / (atoms[1] - atoms[0])).clamp(min=0)  # the paper's form
    assert_close(projected, (probabilities[..., None] * triangles).sum(1))
    assert_close(projected.sum(1), torch.ones(300))
    assert_close(projected @ atoms, (probabilities * clipped).sum(1))
    assert projected.min() >= 0


def test_cross_entropy_and_expectation():
    logits = tensor([0.25, 0.25, 0.5]).log() + 3
    assert maths.cross_entropy(logits=logits, target=tensor([0.5, 0, 0.5])) == pytest.approx(1.5 * math.log(2))
    assert maths.expectation(logits=logits, atoms=ATOMS) == pytest.approx(0.25)


def test_twin_categorical_critics_learn_from_the_one_with_the_lower_mean():
    low, high = [0.7, 0.2, 0.1], [0.1, 0.1, 0.8]
    outputs = tensor([[low, high], [high, low]]).log()
    target = D4PG(-1, 1, 3, critics=2).target(reward=torch.zeros(2), discount=torch.ones(2), next_outputs=outputs)
    assert_close(target, tensor([low, low]))


def test_tau_weighs_the_online_network():
    targets = [tensor([1.0, 2.0])]
    maths.soft_update(targets=targets, sources=[tensor([11.0, 2.0])], tau=0.1)
    assert_close(targets[0], tensor([2.0, 2.0]))


@pytest.mark.parametrize("decay", [0, 0.5])
def test_flat_adam_equals_torchs(decay):
    ours, theirs = torch.nn.Linear(3, 2), torch.nn.Linear(3, 2)
    theirs.load_state_dict(ours.state_dict())
    flat = FlatAdam(FlatWeights(ours.parameters()), "ours", 0.01, decay)
    plain = torch.optim.AdamW(theirs.parameters(), 0.01, weight_decay=decay)
    for rows in torch.randn(30, 8, 3):
        plain.zero_grad()
        flat.zero_grad()
        for network in (ours, theirs):
            network(rows).square().mean().backward()
        flat.step()
        plain.step()
    assert_close(ours.state_dict(), theirs.state_dict())
