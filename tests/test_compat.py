import numpy as np
import pytest
from gymnasium import make
from gymnasium.utils.env_checker import check_env
from pettingzoo.test import parallel_api_test, parallel_seed_test

from lit_tennis.compat import UnityActionException, UnityEnvironment, UnityEnvironmentException
from lit_tennis.interop import TennisParallelEnv
from lit_tennis.tennis.scripted import scripted_player

ACTIONS = np.array([[0.5, 1.0], [-1.0, 0.25]])


def test_a_udacity_notebook_sees_what_the_real_build_printed(recording):
    data = recording("scripted_rallies")
    env = UnityEnvironment(file_name="Tennis_Linux/Tennis.x86_64", seed=data["seed"], worker_id=3, no_graphics=True)
    name = env.brain_names[0]
    assert (name, env.brains[name].vector_action_space_size) == ("TennisBrain", 2)
    for _ in range(data["resets_before_first_episode"]):
        env.reset(train_mode=True)
    episode = data["episodes"][0]
    infos = [env.reset(train_mode=False)[name]] + [env.step(action)[name] for action in episode["actions"]]
    np.testing.assert_allclose([info.vector_observations[:, 16:] for info in infos], episode["frames"], atol=2e-4)


def test_the_first_observation_of_seed_0_is_the_real_builds():
    first = UnityEnvironment().reset()["TennisBrain"].vector_observations[0]
    np.testing.assert_allclose(first, [0] * 16 + [-6.65278625, -1.5, 0, 0, 6.83172083, 6, 0, 0], atol=1e-6)


@pytest.mark.parametrize("form", [ACTIONS.ravel(), ACTIONS.tolist(), list(ACTIONS), {"TennisBrain": ACTIONS}])
def test_action_forms(form):
    envs = UnityEnvironment(), UnityEnvironment()
    for env in envs:
        env.reset()
    ours, plain = (env.step(action)["TennisBrain"] for env, action in zip(envs, (form, ACTIONS), strict=True))
    np.testing.assert_array_equal(ours.vector_observations, plain.vector_observations)


def test_an_episode_ends_as_in_unity_and_misuse_is_refused():
    env = UnityEnvironment()
    with pytest.raises(UnityActionException, match="reset"):
        env.step(ACTIONS)
    env.reset()
    with pytest.raises(UnityActionException, match="2 agents"):
        env.step([1, 2, 3])
    while not any((info := env.step()["TennisBrain"]).local_done):
        assert info.rewards == [0, 0]
    assert sorted(info.rewards) == pytest.approx([-0.01, 0])
    assert not info.vector_observations[:, :16].any()
    env.close()
    with pytest.raises(UnityEnvironmentException):
        env.reset()
    assert UnityEnvironment().reset()


def test_pettingzoo():
    parallel_api_test(TennisParallelEnv(), 200)
    parallel_seed_test(TennisParallelEnv)
    env = TennisParallelEnv("rgb_array")
    env.reset(seed=0)
    assert env.render().shape == (288, 640, 3)


def test_gymnasium_plays_against_the_chosen_partner():
    check_env(make("LitTennis-v0", render_mode="rgb_array").unwrapped)
    totals = []
    for partner in ("scripted", lambda _: np.zeros(2)):
        env, total, done = make("LitTennis-v0", partner=partner), 0, False
        observation, _ = env.reset(seed=1)
        while not done:
            observation, reward, terminated, truncated, _ = env.step(scripted_player(observation))
            total, done = total + reward, terminated or truncated
        totals.append(total)
    assert totals[1] < 0.2 < 1 < totals[0]
