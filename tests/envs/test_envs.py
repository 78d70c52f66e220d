import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Text
from tensordict.nn import TensorDictModule
from torchrl.collectors import Collector
from torchrl.envs import EnvBase, check_env_specs

from lit_tennis.core.errors import UserError
from lit_tennis.envs import Gymnasium, Tennis, TennisEnv
from lit_tennis.experience import Gaussian
from lit_tennis.experience.playing.collectors import LocalCollector
from lit_tennis.experience.playing.explorer import Explorer, Worker
from lit_tennis.policy import MLP, Policy
from lit_tennis.tennis import Courts
from tests.envs.toys import EchoTask


@pytest.mark.parametrize("task", [Tennis(), Gymnasium("Pendulum-v1"), EchoTask()])
def test_specs(task):
    check_env_specs(task.make([0, 1, 2]), seed=None)


def test_tennis_is_the_loop_that_people_write_in_unity():
    env, court, rng = TennisEnv([4]), Courts([4]), np.random.default_rng(0)
    current = env.reset()
    for _ in range(20):
        observation, returns, done = court.reset(), np.zeros(2), False
        while not done:
            np.testing.assert_array_equal(current["observation"], observation)
            action = rng.uniform(-1, 1, (1, 2, 2)).astype(np.float32)
            played, current = env.step_and_maybe_reset(current.set("action", torch.from_numpy(action)))
            step = court.step(action)
            observation, returns, done = step.observation, returns + step.reward[0], step.terminated[0]
            np.testing.assert_array_equal(played["next", "observation"], step.final_observation)
        assert played["next", "score"].item() == returns.max()


def test_the_quick_step_equals_torchrls_own():
    quick, plain = TennisEnv(range(4)), TennisEnv(range(4))
    ours, theirs = quick.reset(), plain.reset()
    for action in torch.rand(100, 4, 2, 2) * 2 - 1:
        our_step, ours = quick.step_and_maybe_reset(ours.set("action", action))
        their_step, theirs = EnvBase.step_and_maybe_reset(plain, theirs.set("action", action))
        assert (our_step["next"] == their_step["next"]).all()
        assert torch.equal(ours["observation"], theirs["observation"])
        assert torch.equal(ours["is_init"], theirs["is_init"])


@pytest.mark.parametrize("task", [Tennis(3), Gymnasium("Pendulum-v1", options={"max_episode_steps": 9})])
def test_our_collector_gives_the_rollout_of_torchrls_own(task):
    ours, stock = task.make([0, 1, 2]), task.make([0, 1, 2])
    policy = Policy(ours.spaces, MLP((8,)))
    explorer, worker = Explorer(policy, ours.spaces, Gaussian(0), None), Worker(0, [], 0, 1.0)
    [rollout] = LocalCollector(ours, explorer, worker, frames_per_batch=120).collect()
    batch = Collector(stock, TensorDictModule(policy, "observation", "action"), frames_per_batch=120).next()
    assert rollout.done.any()
    for name in ("observation", "action"):
        np.testing.assert_array_equal(getattr(rollout, name), batch[name])
    for own, name in ((rollout.next_observation, "observation"), (rollout.reward, "reward"), (rollout.done, "done")):
        np.testing.assert_array_equal(own, batch["next", name].reshape(own.shape))


def test_a_gymnasium_task_keeps_its_bounds_rewards_and_time_limit():
    env, plain = Gymnasium("Pendulum-v1").make([3]), gymnasium.make("Pendulum-v1")
    assert (env.spaces.action_low, env.spaces.action_high) == ((-2,), (2,))
    np.testing.assert_array_equal(env.begin()[0, 0], plain.reset(seed=3)[0])
    played = [env.play(np.full((1, 1, 1), 1.5, np.float32)) for _ in range(200)]
    assert played[-1].score[0] == pytest.approx(sum(plain.step(np.float32([1.5]))[1] for _ in range(200)))
    assert [step.outcome.truncated[0] for step in played] == [False] * 199 + [True]
    assert not played[-1].outcome.terminated[0]


def test_a_gymnasium_task_has_its_own_solved_score_or_none():
    assert Gymnasium("MountainCarContinuous-v0").make([0]).solved_score == 90
    assert Gymnasium("MountainCarContinuous-v0", solved_score=None).make([0]).solved_score is None
    assert Gymnasium("Pendulum-v1").make([0]).solved_score is None
    assert Gymnasium("Pendulum-v1", solved_score=-200).make([0]).solved_score == -200


@pytest.mark.parametrize(
    ("seen", "acted", "message"),
    [
        (Box(0, 1, (3,)), Text(2), "an action must be a Box"),
        (Text(5), Box(0, 1, (1,)), "no fixed set of numbers"),
        (Box(0, 1, (3,)), Box(0, np.inf, (1,)), "finite range"),
    ],
)
def test_other_spaces_are_refused(seen, acted, message):
    with pytest.raises(UserError, match=message):
        Gymnasium("Shaped-v0", options={"observation_space": seen, "action_space": acted}).make([0])
