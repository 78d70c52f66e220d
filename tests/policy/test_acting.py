"""The compiled loops, against torch on the same policy."""

import numpy as np
import pytest
import torch

from lit_tennis.core.spaces import Spaces
from lit_tennis.envs.tennis import SPACES
from lit_tennis.policy import MLP, FrameConvolution, Policy
from lit_tennis.policy.acting import acting

GAINS = (1, 1, 0, 0, 6, 4, 0, 2)
OFF_CENTRE = Spaces(24, (-3.0, 0.0, 1.0), (1.0, 0.5, 9.0), 8)


class Squashed(MLP):
    def actor(self, spaces):
        actor = super().actor(spaces)
        actor.output = torch.nn.Sequential(torch.nn.Tanh(), actor.output)
        return actor


def stacks(*shape):
    """Some with one or two empty frames, as at the start of an episode."""
    observation = np.random.default_rng(0).normal(0, 2, (*shape, 24)).astype(np.float32)
    observation[::2, ..., :8] = observation[::4, ..., :16] = 0
    return observation


@torch.no_grad()
def scramble(policy):
    for parameter in policy.parameters():
        parameter.normal_(0, 0.2)
    policy.normaliser.mean.normal_()
    policy.normaliser.scale.uniform_(0.5, 2)
    policy.normaliser.clip.uniform_(1, 2)


@pytest.mark.parametrize(
    ("spaces", "network", "options", "compiled"),
    [
        (OFF_CENTRE, MLP((17, 9, 5)), {}, True),
        (SPACES, MLP(()), {}, True),
        (SPACES, MLP((32, 32), layer_norm=True, change_gains=GAINS), {"fill_frames": True}, True),
        (SPACES, MLP((1024, 1024)), {}, False),
        (SPACES, MLP((8,)), {"wait_for_frames": True}, True),
        (SPACES, Squashed((8,)), {}, False),
        (SPACES, FrameConvolution(hidden=(8,)), {}, False),
    ],
)
def test_it_acts_as_the_policy_does_and_follows_its_weights(spaces, network, options, compiled):
    torch.manual_seed(0)
    policy, observation, calls = Policy(spaces, network, **options).eval(), stacks(8, 2), []
    policy.register_forward_hook(lambda *_: calls.append(1))
    act = acting(policy)
    for _ in range(2):
        scramble(policy)
        expected = policy.forward(torch.from_numpy(observation)).detach().numpy()
        np.testing.assert_allclose(act(observation), expected, atol=1e-4, strict=True)
    assert bool(calls) != compiled


def test_a_wrong_size_or_type_is_refused():
    with pytest.raises(RuntimeError, match="same dtype"):
        acting(Policy(SPACES, MLP((8,))))(stacks(4).astype(float))
    with pytest.raises(ValueError, match="takes 24 values, not 23"):
        acting(Policy(SPACES, MLP((8,))))(stacks(4)[:, 1:])
