"""A history holds the actions too, and they are the same in play, in the replay and in every export."""

import gymnasium
import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium.spaces import Box
from torch.testing import assert_close

import lit_tennis
from lit_tennis.envs import Gymnasium
from lit_tennis.experience import Gaussian
from lit_tennis.experience.playing.evaluation import Evaluation
from lit_tennis.learning.batches import as_batch
from lit_tennis.policy import RunningStatistics
from lit_tennis.policy.exporting import export
from lit_tennis.policy.player import Player
from tests.helpers import train


class Echo(gymnasium.Env):
    """It shows the time and its last two actions, and pays the action."""

    observation_space, action_space = Box(-9, 9, (3,)), Box(1, 2, (1,))

    def reset(self, *, seed=None, options=None):
        self.seen = np.zeros(3, np.float32)
        return self.seen, {}

    def step(self, action):
        self.seen = np.float32([self.seen[0] + 1, action[0], self.seen[1]])
        return self.seen, action.item(), False, self.seen[0] == 5, {}


@pytest.mark.parametrize("n_step", [1, 3])
def test_the_replay_gives_each_observation_the_action_that_followed_it(n_step):
    data = {"task": Gymnasium("x", courts=2).use(Echo), "history": 3, "n_step": n_step, "max_frames": 160}
    rows = train(data=data).trainer.datamodule.sampling.replay.sample(1, 200, seed=0, updates=0)
    for parts in (rows["observation"], rows["next_observation"]):
        assert not parts["/actions"][:, 0, 0].any()
        assert parts["/actions"][:, 0, 1:, 0].equal(parts["observation"][:, 0, 0, 1:])


def test_the_policy_plays_on_what_the_networks_learn_from():
    model = {"normalise": None, "actor_lr": 1e-30}
    learner = train(model, {"task": Echo, "history": 3, "random_frames": 0, "noise": Gaussian(0.0), "max_frames": 48})
    storage = learner.trainer.datamodule.sampling.replay.storage
    batch = as_batch(storage.get(storage.drawable()).to_dict(), learner.networks.rows)
    assert_close(learner.actor(batch.observation).tanh(), batch.action)


def test_every_export_carries_them():
    def episode(act):
        env, actions = Echo(), []
        seen, _ = env.reset()
        for _ in range(5):
            actions.append(np.asarray(act(seen)).item())
            seen, *_ = env.step(np.float32(actions[-1:]))
        return actions

    saved = train(
        {"normalise": RunningStatistics()}, {"task": Echo, "history": 3, "max_frames": 160}
    ).networks.live.exported()
    expected = episode(Player(saved))
    for name in ("policy.pt", "policy.onnx", "policy.pt2"):
        Player(saved).save(name)
        assert episode(lit_tennis.load(name)) == pytest.approx(expected, abs=1e-5)
    script = torch.jit.load("policy.pt")
    assert episode(lambda seen: script(torch.from_numpy(seen)).detach()) == pytest.approx(expected, abs=1e-5)
    assert Evaluation(Gymnasium("x").use(Echo), [0], 2).scores(saved) == pytest.approx([sum(expected)] * 2, abs=1e-4)

    def in_unity(seen):
        given = {"obs_0": seen[None], "recurrent_in": memory[0]}
        action, memory[0] = session.run(["continuous_actions", "recurrent_out"], given)
        return action

    session, memory = onnxruntime.InferenceSession(export(saved, "mlagents")), [np.zeros((1, 1, 9), np.float32)]
    assert episode(in_unity) == pytest.approx(expected, abs=1e-5)
