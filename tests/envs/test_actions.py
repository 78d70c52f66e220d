"""Actions that are repeated, and actions that have named parts."""

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Text, Tuple
from gymnasium.vector import SyncVectorEnv

import lit_tennis
from lit_tennis.core.errors import UserError
from lit_tennis.envs import Gymnasium
from lit_tennis.envs.base import Status
from lit_tennis.envs.naming import as_task
from tests.envs.crowds import Patrol
from tests.envs.walks import Walk, assert_plays_as_singly
from tests.helpers import SMALL_SETTINGS, reuse_empty_store

PARTS = [("wheel", Box(10, 11, (2, 1), np.float64)), ("arm", Tuple([Box(-1, 0, ()), Box(4, 5, (1,))]))]


class Crane(gymnasium.Env):
    observation_space = Box(-1, 1, (2,))

    def __init__(self, parts=PARTS):
        self.action_space = Dict(parts)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.uniform(-1, 1, 2).astype(np.float32), {}

    def step(self, action):
        self.action = action
        return self.reset()[0], float(action["arm"][0]), True, False, {}


class Latecomer(Patrol):
    """The second scout joins after the first step."""

    def reset(self, seed=None, options=None):
        super().reset(seed, options)
        self.agents.remove("scout_1")
        return self.observe(), {}

    def step(self, actions):
        _, *rest = super().step(actions)
        self.agents += ["scout_1"] * (self.time == 1)
        return self.observe(), *rest


@pytest.mark.parametrize("repeat", [1, 3, 9])
def test_an_action_is_repeated_until_its_episode_ends(repeat):
    assert_plays_as_singly(Gymnasium("x", action_repeat=repeat).use(Walk).make([1, 2]), Walk, [1, 2], repeat)


def test_each_agent_repeats_its_action_while_it_is_in_play():
    env, action = Gymnasium("x", action_repeat=3).use(Patrol).make([0]), np.float32([[[1, 0], [10, 10], [0.5, 0]]])
    env.begin()
    first, second = env.play(action), env.play(action)
    assert first.outcome.reward.tolist() == [[3, 30, 1]]  # the second scout falls after two steps
    assert first.outcome.observation[0, [0, 2], 0].tolist() == [3, 2]
    assert first.status.tolist() == [[Status.GOES_ON, Status.GOES_ON, Status.TERMINATED]]
    assert second.outcome.reward.tolist() == [[1, 10, 0]]
    assert second.status.tolist() == [[Status.TRUNCATED, Status.TRUNCATED, Status.CUT_OFF]]
    assert second.done.all() and second.ending.tolist() == [[2, -1, 4, 40, 1]]


def test_a_newcomer_ends_the_repeat_so_that_it_can_act():
    env = Gymnasium("x", action_repeat=3).use(Latecomer).make([0])
    env.begin()
    played = env.play(np.ones((1, 3, 2), np.float32))
    assert played.outcome.reward.tolist() == [[1, 10, 0]] and not played.done.any()


@pytest.mark.parametrize("parts", [PARTS, PARTS[::-1]])
@pytest.mark.parametrize("is_vector", [False, True])
def test_the_parts_of_an_action_go_by_name(parts, is_vector):
    crane = Crane(parts)
    env = as_task(SyncVectorEnv([lambda: crane]) if is_vector else crane).make([0])
    assert (env.spaces.action_low, env.spaces.action_high) == ((-1, 4, 10, 10), (0, 5, 11, 11))
    env.begin()
    env.play(np.float32([[[-0.5, 4.5, 10.25, 10.75]]]))
    np.testing.assert_equal(crane.action, {"arm": (-0.5, [4.5]), "wheel": [[10.25], [10.75]]})


@pytest.mark.parametrize("parts", [[*PARTS, ("horn", Text(2))], []])
def test_every_part_must_be_numbers(parts):
    with pytest.raises(UserError, match="an action must be a Box"):
        as_task(Crane(parts)).make([0])


def test_a_loaded_policy_gives_the_parts_that_its_task_takes():
    reuse_empty_store()
    lit_tennis.train(Crane, max_frames=320, **SMALL_SETTINGS).save("crane.pt")
    crane, cranes = Crane(PARTS[::-1]), SyncVectorEnv([Crane] * 3)
    for policy in map(lit_tennis.load, ("latest", "crane.pt")):
        assert crane.action_space.contains(policy(crane.reset(seed=0)[0]))
        assert cranes.action_space.contains(policy(cranes.reset(seed=0)[0]))
