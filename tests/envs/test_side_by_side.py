"""Slow courts on threads. No test here reads a clock: each environment notes where it ran."""

import sqlite3
import threading
import time
from contextlib import closing

import numpy as np
import pytest

from lit_tennis.core.errors import UserError
from lit_tennis.envs import Gymnasium
from tests.envs.crowds import Patrol
from tests.envs.walks import Walk, assert_plays_as_singly, played_together

SEEDS = [1, 2, 3]
SCRATCH = {}


class Slow(Walk):
    used_a_thread = False

    def step(self, action):
        self.used_a_thread |= threading.current_thread() is not threading.main_thread()
        return super().step(self.wait(action))

    def wait(self, action):
        time.sleep(0.002)
        return action


class ThroughAGlobal(Slow):
    def wait(self, action):
        SCRATCH["action"] = action
        time.sleep(0.002)
        return SCRATCH["action"]


class BoundToItsThread(Slow):
    def __init__(self):
        self.database = sqlite3.connect(":memory:")

    def step(self, action):
        result = super().step(action)
        self.database.execute("select 1")  # on another thread it fails, with the step already taken
        return result

    def close(self):
        self.database.close()


def used_threads(env):
    return [each.unwrapped.used_a_thread for each in env.envs]


@pytest.mark.parametrize("choice", [True, False])
def test_slow_courts_play_the_same_on_threads(choice):
    env = Gymnasium("x", side_by_side=choice, wrappers=["OrderEnforcing"]).use(Slow).make(SEEDS)
    assert_plays_as_singly(env, Walk, SEEDS, frames=40)
    assert used_threads(env) == [choice] * 3
    assert "court" not in [thread.name for thread in threading.enumerate()]


def test_the_courts_do_wait_at_the_same_time():
    class Meeting(Slow):
        def wait(self, action):
            everyone.wait(timeout=60)
            return action

    everyone = threading.Barrier(3)
    assert_plays_as_singly(Gymnasium("x", side_by_side=True).use(Meeting).make(SEEDS), Walk, SEEDS)


def test_slow_courts_take_turns_unless_threads_are_asked_for():
    env = Gymnasium("x").use(ThroughAGlobal).make(SEEDS)
    assert_plays_as_singly(env, Walk, SEEDS, frames=40)
    assert not any(used_threads(env))


def test_an_error_on_a_thread_reaches_the_caller_with_its_cure():
    env = Gymnasium("x", side_by_side=True).use(BoundToItsThread).make(SEEDS)
    with closing(env), pytest.raises(sqlite3.ProgrammingError, match="side_by_side to false"):
        played_together(env, 1)


def test_pettingzoo_courts_play_the_same_on_threads():
    def played(choice):
        with closing(Gymnasium("x", side_by_side=choice, state=True).use(Patrol).make(SEEDS)) as env:
            env.begin()
            actions = np.random.default_rng(0).random((4, 3, 4, 2), np.float32)
            return [(*step.outcome, *step[1:]) for step in map(env.play, actions)]

    np.testing.assert_equal(played(True), played(False))


def test_a_wrong_choice_is_refused():
    with pytest.raises(UserError, match="true or false"):
        Gymnasium("x", side_by_side="threads")
