import numpy as np
import pytest
from lit_tennis.experience.nstep import NStep, Steps

from lit_tennis.core.spaces import Spaces
from lit_tennis.envs.base import Status

ON, END, LIMIT, HIDDEN, WAIT = Status


def rows_of(rewards, statuses, n, gamma, chunk):
    """(state, return, discount, next state) for lanes of steps, in which step t leads from state t to t + 0.5."""
    rewards, statuses = np.atleast_2d(np.float32(rewards)), np.atleast_2d(np.int8(statuses))
    states = np.arange(rewards.size, dtype=np.float32).reshape(*rewards.shape, 1)
    columns, found = (states, -states, rewards, states + 0.5, statuses), []
    pending = NStep(len(rewards), Spaces(1, (-1,), (1,)), n, gamma)
    for start in range(0, rewards.shape[1], chunk):
        rows = pending.feed(Steps(*(column[:, start : start + chunk] for column in columns)))
        np.testing.assert_array_equal(rows.action, -rows.observation)
        found += zip(rows.observation[:, 0], rows.reward, rows.discount, rows.next_observation[:, 0], strict=True)
    return sorted(found)


@pytest.mark.parametrize("chunk", [1, 2, 3, 100])
def test_worked_returns_across_a_fault_a_time_limit_and_batch_edges(chunk):
    assert rows_of([1, 2, 4, 8, 16, 32, 64], [ON, ON, ON, END, ON, LIMIT, ON], n=3, gamma=0.5, chunk=chunk) == [
        (0, 1 + 1 + 1, 0.125, 2.5),
        (1, 2 + 2 + 2, 0, 3.5),
        (2, 4 + 4, 0, 3.5),
        (3, 8, 0, 3.5),
        (4, 16 + 16, 0.25, 5.5),
        (5, 32, 0.5, 5.5),
    ]


def test_a_hidden_last_observation_is_never_bootstrapped_from():
    assert rows_of([1, 2, 4], [ON, ON, HIDDEN], n=3, gamma=0.5, chunk=1) == [(0, 2, 0.25, 1.5), (1, 2, 0.5, 1.5)]


def test_waiting_takes_no_time():
    assert rows_of([1, 9, 2], [ON, WAIT, ON], n=2, gamma=0.5, chunk=1) == [(0, 2, 0.25, 2.5)]


@pytest.mark.parametrize("n", [1, 2, 5, 8])
def test_random_episodes_match_the_definition(n):
    rng = np.random.default_rng(n)
    rewards, statuses = rng.normal(size=(3, 60)), rng.choice([ON, END, LIMIT], (3, 60), p=[0.8, 0.1, 0.1])
    statuses[:, -1] = LIMIT
    expected, flat = [], statuses.ravel()
    for t in range(180):
        last = next(k for k in range(t, t + n) if flat[k] != ON or k == t + n - 1)
        total = sum(0.9 ** (k - t) * rewards.flat[k] for k in range(t, last + 1))
        expected.append((t, total, 0.9 ** (last - t + 1) * (flat[last] != END), last + 0.5))
    np.testing.assert_allclose(rows_of(rewards, statuses, n, 0.9, chunk=7), expected, atol=1e-5)
