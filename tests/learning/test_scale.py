"""The units of rewards and observations do not matter."""

import numpy as np
import pytest
import torch

from lit_tennis.cli.parser import FitCLI
from lit_tennis.envs import Gymnasium
from lit_tennis.learning import Learner
from lit_tennis.learning.scale import ReturnScale
from lit_tennis.policy.layouts import flattened
from tests.envs.own import Reach
from tests.helpers import BRIEF, train


def learnt(preset, frames, **units):
    """The actions for 50 goals, and the best ones."""
    small = [f"--run.max_frames={frames}", "--model.network.hidden=[32,32]", "--model.network.actor_hidden=null"]
    options = [f"--data.task.options.{key}={value}" for key, value in units.items()]
    cli = FitCLI([f"--config={preset}", "--task=tests.envs.own:Reach", *BRIEF, *small, *options, "--data.gamma=0.5"])
    cli.trainer.callbacks.clear()
    cli.trainer.fit(cli.model, cli.datamodule)
    env, seen, best = Reach(**units), [], []
    for seed in range(50):
        seen.append(env.reset(seed=seed)[0])
        best.append((1 - 2 * env.sign) * env.goal.ravel())
    return cli.model.agent.player().act(flattened(cli.datamodule.spaces.observation_layout, seen)), np.array(best)


@pytest.mark.parametrize("preset", ["d4pg_auto", "td3_auto"])
def test_learning_is_the_same_in_any_units(preset):
    plain, _ = learnt(preset, 352)
    untrained, _ = learnt(preset, 256)
    assert np.abs(plain - untrained).mean() > 0.05
    for units in ({"reward_unit": 1000, "shift": 100}, {"reward_unit": 1e-6, "observation_unit": 1e-6}):
        assert np.abs(learnt(preset, 352, **units)[0] - plain).mean() < 0.005


def test_it_learns_in_strange_units():
    actions, best = learnt("d4pg_auto", 2000, reward_unit=1000, shift=1000)
    assert np.abs(actions - best).mean() < 0.5 * np.abs(best).mean()


def test_the_unit_is_the_deviation_or_a_fifth_of_the_largest_return():
    scale = ReturnScale()
    for returns, unit in (([0, 0], 1), ([-4, 4], 8**0.5), ([0] * 96, 0.8)):
        scale.update(torch.tensor(returns, dtype=torch.float64), lambda own: own)
        assert scale(torch.tensor(1.0)) == pytest.approx(1 / unit)


def test_returns_start_again_with_each_episode_and_are_saved():
    task = Gymnasium("tests.envs.toys:Quirky-v0", courts=2)  # ten steps of -1
    learner = train({"scale_rewards": True}, {"task": task, "gamma": 0.5, "max_frames": 160})
    returns = -np.cumsum(0.5 ** np.arange(10))
    assert learner.return_scale.moments.tolist() == pytest.approx([160, 16 * returns.sum(), 16 * (returns**2).sum()])
    learner.trainer.save_checkpoint("saved.ckpt")
    assert Learner.load_from_checkpoint("saved.ckpt").return_scale.unit == pytest.approx(-returns[-1] / 5)
