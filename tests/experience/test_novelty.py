"""The bonus for unusual states, which acts only until rewards are found."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from pytorch_lightning.callbacks import LambdaCallback
from scipy.spatial import KDTree
from torch.testing import assert_close

from lit_tennis.experience import Experience
from lit_tennis.experience.playing.scoreboard import Scoreboard
from lit_tennis.experience.replay.novelty import novelty
from lit_tennis.learning import Learner
from tests.helpers import experience, train, trainer


def test_novelty_is_the_distance_to_the_neighbours_in_any_units():
    states = torch.randn(1000, 3, generator=torch.Generator().manual_seed(0))
    standard = (states / states.std(0)).numpy()
    distance = KDTree(standard[:256]).query(standard, 4)[0][:, -1]
    in_other_units = torch.cat([states * torch.tensor([1e-6, 1, 1e20]), torch.full((1000, 1), 0.1)], 1)
    assert novelty(in_other_units).numpy() == pytest.approx((distance / distance.mean()).clip(max=4), abs=1e-3)


@pytest.mark.parametrize("rows", [2, 500])
def test_equal_states_are_equally_novel(rows):
    assert_close(novelty(torch.full((rows, 2), 0.1)), torch.ones(rows))


@pytest.mark.parametrize(
    ("scores", "weight"),
    [
        ([-200] * 300, 19 / 20),
        ([-200] * 17 + [-150, -160, -170], 16 / 20 * 0.97),
        (range(20), 0),  # a dense reward
        ([9] + [500] * 30, 0),  # a task that is solved
        ([*[0] * 9, 1] * 100, 0),  # a success that stays rare
    ],
)
def test_nothing_is_found_while_episodes_repeat_the_lowest_score(scores, weight):
    first, second = Scoreboard(), Scoreboard()
    for board, part in zip((first, second), np.hsplit(np.array([scores], float), [7]), strict=True):
        board.load_state_dict(first.state_dict())
        board.record(part, np.zeros(part.shape, bool), solved_score=None, updates=0)
    assert second.nothing_found == pytest.approx(weight)


class Corridor(gymnasium.Env):
    """Only the far end pays. A draught blows back towards the start, so random play never gets there."""

    observation_space, action_space = Box(0, 1, (1,)), Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        self.place, self.time = np.zeros(1, np.float32), 0
        return self.place, {}

    def step(self, action):
        self.place, self.time = (self.place + 0.1 * action - 0.05).clip(0, 1), self.time + 1
        return self.place, float(self.place[0] > 0.95), False, self.time == 50, {}


def test_a_policy_that_was_trained_already_gets_no_bonus():
    rewards = []
    keep = LambdaCallback(
        on_train_batch_start=lambda _, __, each, ___: each.rows and rewards.append(each.rows["reward"])
    )
    learner = train(data={"task": Corridor}, callbacks=[keep])
    assert rewards[-1].max() > 0
    rewards.clear()
    trainer(callbacks=[keep]).fit(learner, data := experience(task=Corridor))
    assert data.scoreboard.nothing_found > 0.9
    assert not torch.cat(rewards).any()


@pytest.mark.parametrize(("settings", "is_found"), [({}, True), ({"novelty_bonus": 0}, False)])
def test_the_bonus_finds_a_reward_that_random_play_does_not(settings, is_found):
    torch.manual_seed(0)
    data = Experience(Corridor, max_frames=5_000, random_frames=1_000, **settings)
    trainer().fit(Learner(), data)
    assert data.scoreboard.lowest == 0
    assert (data.scoreboard.window[-1] > 20) == is_found
