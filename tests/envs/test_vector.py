"""A VectorEnv as a task, against the same environments stepped singly."""

from functools import partial

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv, VectorWrapper
from gymnasium.wrappers import NormalizeObservation, vector

import lit_tennis
from lit_tennis.core.errors import UserError
from lit_tennis.core.seeds import BAND
from lit_tennis.envs import Gymnasium
from lit_tennis.envs.naming import as_task
from tests.envs.walks import SameWalk, Walk, act, assert_plays_as_singly, played_singly, played_together
from tests.helpers import SMALL_SETTINGS, play_episodes, reuse_empty_store

each_mode = pytest.mark.parametrize("mode", AutoresetMode)


def walks(mode=AutoresetMode.NEXT_STEP, kind=Walk, render_mode=None):
    return SyncVectorEnv([partial(kind, render_mode)] * 3, autoreset_mode=mode)


class Simulator(VectorWrapper):
    """As those on a GPU: it gives and takes tensors, its `final_obs` is a batch, and it resets all or nothing."""

    def reset(self, *, seed=None, options=None):
        return self.tensors(self.env.reset(seed=seed)[0]), {}

    def step(self, actions):
        observation, *numbers, info = self.env.step(actions.numpy())
        if "final_obs" in info:
            rows = [each or {"place": [0], "left": [0]} for each in info["final_obs"]]
            info["final_obs"] = self.tensors({key: np.float32([row[key] for row in rows]) for key in observation})
        return self.tensors(observation), *map(torch.tensor, numbers), info

    def tensors(self, observation):
        return {key: torch.tensor(part) for key, part in observation.items()}


@each_mode
def test_each_mode_plays_as_single_environments_do(mode):
    assert_plays_as_singly(as_task(vector.RecordEpisodeStatistics(walks(mode))).make([5]), Walk, [5, 6, 7])


@each_mode
@pytest.mark.parametrize("repeat", [2, 3, 9])
def test_each_mode_repeats_actions_as_single_environments_do(mode, repeat):
    env = Gymnasium("x", action_repeat=repeat).use(partial(walks, mode, SameWalk)).make([3])
    assert_plays_as_singly(env, SameWalk, [3, 4, 5], repeat)


@each_mode
def test_an_evaluation_scores_whole_episodes(mode):
    singly = [played_singly(Walk(), seed, 14) for seed in (5, 6, 7)]
    expected = [score for rows in singly for score in rows[rows[:, -3] > 0][:2, -1]]
    scores = play_episodes(act, as_task(partial(walks, mode)).make([5]), 6)
    assert sorted(scores) == pytest.approx(sorted(expected), abs=1e-5)


def test_environments_in_other_processes():
    task = Gymnasium("x", action_repeat=2)
    assert_plays_as_singly(task.use(lambda: AsyncVectorEnv([SameWalk] * 2)).make([3]), SameWalk, [3, 4], 2)
    with pytest.raises(UserError, match="shared_memory"):
        task.use(lambda: AsyncVectorEnv([SameWalk], shared_memory=False)).make([3])


def test_a_simulator_of_tensors_that_cannot_reset_one_court():
    simulator = Simulator(walks(AutoresetMode.SAME_STEP))
    assert_plays_as_singly(as_task(simulator).make([5]), Walk, [5, 6, 7])
    with pytest.raises(UserError, match=r"action_repeat needs .* options\['reset_mask'\]"):
        played_together(Gymnasium("x", action_repeat=2).use(simulator).make([5]), 20)


@pytest.mark.parametrize("name", ["final_obs", "final_observation", None])
def test_with_no_mode_declared_the_first_ending_decides(name):
    class Undeclared(VectorEnv):
        def __init__(self):
            self.own, self.metadata = walks(AutoresetMode.SAME_STEP if name else AutoresetMode.NEXT_STEP), {}
            for key in ("num_envs", "single_observation_space", "single_action_space", "reset"):
                setattr(self, key, getattr(self.own, key))

        def step(self, actions):
            *rest, info = self.own.step(actions)
            return *rest, {name if key == "final_obs" else key: each for key, each in info.items()}

    assert_plays_as_singly(as_task(Undeclared).make([5]), Walk, [5, 6, 7])


def test_its_size_is_its_own():
    assert as_task(walks).make(range(8)).courts == Gymnasium("x", courts=3).use(walks()).make([0]).courts == 3
    with pytest.raises(UserError, match="courts is 8, but this VectorEnv has 3"):
        Gymnasium("x", courts=8).use(walks).make(range(8))


def test_its_seeds_stay_apart_from_those_of_evaluations():
    as_task(env := walks()).make([BAND - 1]).begin()
    assert max(env.np_random_seed) == BAND - 1


def test_it_has_its_own_solved_score():
    assert as_task(gymnasium.make_vec("MountainCarContinuous-v0", 2)).make([0]).solved_score == 90


@pytest.mark.parametrize(
    "make", [lambda: vector.NormalizeReward(walks()), lambda: SyncVectorEnv([lambda: NormalizeObservation(pendulum())])]
)
def test_its_own_statistics_are_refused(make):
    with pytest.raises(UserError, match="Remove the wrapper Normalize"):
        as_task(make).make([0])


def pendulum():
    return gymnasium.make("Pendulum-v1")


def test_a_mode_that_it_does_not_follow_is_refused():
    env = walks(AutoresetMode.SAME_STEP)
    env.step = lambda actions: (*SyncVectorEnv.step(env, actions)[:4], {})
    with pytest.raises(UserError, match="SAME_STEP, which its `step` does not follow"):
        played_together(as_task(env).make([0]), 20)


def test_training_on_an_instance_leaves_it_open_and_gives_a_policy_for_it():
    reuse_empty_store()
    env = walks()
    trained = lit_tennis.train(env, "d4pg_pendulum", max_frames=400, **SMALL_SETTINGS)
    observation, _ = env.reset(seed=0)
    action = lit_tennis.load("latest")(observation)
    assert not env.closed and env.action_space.contains(action)
    np.testing.assert_array_equal(action, trained(observation))
