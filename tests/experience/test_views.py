"""What is drawn from the steps, against worked examples and the definitions."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete

from lit_tennis.core.errors import UserError
from lit_tennis.envs.spaces import as_spaces
from lit_tennis.experience import Potential, View
from lit_tennis.experience.playing.match import History
from lit_tennis.learning import Objective
from lit_tennis.policy import RunningStatistics
from tests.experience.played import END, HIDDEN, LIMIT, ON, ONE, WAIT, add, all_rows, replay
from tests.helpers import assert_identical, train, train_plain


def rows_of(rewards, statuses, n, gamma, chunk):
    """(state, return, discount, next state) for courts of steps, in which step t leads from state t to t + 0.5."""
    rewards, statuses = (np.atleast_2d(each)[..., None] for each in (rewards, statuses))
    states, buffer = np.arange(rewards.size).reshape(rewards.shape), replay(n=n, gamma=gamma, courts=len(rewards))
    add(buffer, states, rewards, states + 0.5, statuses, chunk)
    rows = all_rows(buffer)
    seen, reached = (rows[key, "observation"].flatten() for key in ("observation", "next_observation"))
    torch.testing.assert_close(1000 * rows["action"].flatten(), -seen)
    return sorted(zip(*(each.tolist() for each in (seen, rows["reward"], rows["discount"], reached)), strict=True))


@pytest.mark.parametrize("chunk", [1, 2, 3, 100])
def test_worked_returns_across_a_fault_a_time_limit_and_batch_edges(chunk):
    assert rows_of([1, 2, 4, 8, 16, 32, 64], [ON, ON, ON, END, ON, LIMIT, ON], n=3, gamma=0.5, chunk=chunk) == [
        (0, 1 + 1 + 1, 0.125, 2.5),
        (1, 2 + 2 + 2, 0, 3.5),
        (2, 4 + 4, 0, 3.5),
        (3, 8, 0, 3.5),
        (4, 16 + 16, 0.25, 5.5),
        (5, 32, 0.5, 5.5),
        (6, 64, 0.5, 6.5),  # its episode is still open
    ]


def test_a_hidden_last_observation_is_never_bootstrapped_from():
    assert rows_of([1, 2, 4], [ON, ON, HIDDEN], n=3, gamma=0.5, chunk=1) == [(0, 2, 0.25, 1.5), (1, 2, 0.5, 1.5)]


def test_waiting_takes_no_time():
    assert rows_of([1, 9, 2], [ON, WAIT, ON], n=2, gamma=0.5, chunk=1) == [(0, 2, 0.25, 2.5), (2, 2, 0.5, 2.5)]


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


def staggered_play(rng, shape=(3, 80, 2)):
    """Agents that wait, end and begin at their own times, as in Unity. No two observations are alike."""
    status = rng.choice([ON, END, LIMIT, HIDDEN, WAIT], shape, p=[0.6, 0.05, 0.05, 0.05, 0.25])
    fresh = 1.0 + rng.permutation(2 * status.size).reshape(2, *shape)
    seen, reached = fresh[0].copy(), fresh[1].copy()
    for t in range(shape[1]):
        if t:
            seen[:, t] = np.where(np.isin(status[:, t - 1], (ON, WAIT)), reached[:, t - 1], seen[:, t])
        reached[:, t] = np.where(status[:, t] == WAIT, seen[:, t], reached[:, t])
    return seen, rng.normal(size=shape), reached, status


def defined_rows(seen, reward, reached, status, n, history):
    """By each row's newest observation: its history, return, discount and next history."""
    rows = {}
    for court, agent in np.ndindex(len(status), status.shape[2]):
        episode = []
        for t in (t for t in range(status.shape[1] + 1) if t == status.shape[1] or status[court, t, agent] != WAIT):
            now = status[court, t, agent] if t < status.shape[1] else HIDDEN
            episode += [(court, t, agent)] * int(now != HIDDEN)
            if now == ON:
                continue
            states = [seen[at] for at in episode] + [reached[at] for at in episode[-1:]]
            stacks = [[states[max(k - age, 0)] for age in range(history)] for k in range(len(states))]
            for k in range(len(episode)):
                steps = episode[k : k + n]
                total = sum(0.9**age * reward[at] for age, at in enumerate(steps))
                discount = 0.9 ** len(steps) * (status[steps[-1]] != END)
                rows[states[k]] = [*stacks[k], total, discount, *stacks[k + len(steps)]]
            episode = []
    return rows


def as_lists(rows):
    parts = (
        rows["observation", "observation"],
        rows["reward"],
        rows["discount"],
        rows["next_observation", "observation"],
    )
    return torch.cat([part.reshape(len(rows), -1) for part in parts], 1).tolist()


@pytest.mark.parametrize(("seed", "n", "history", "chunk"), [(0, 1, 1, 1), (1, 3, 4, 5), (2, 5, 2, 80), (3, 2, 3, 1)])
def test_staggered_agents_give_the_rows_of_the_definition_and_the_stacks_that_were_acted_on(seed, n, history, chunk):
    play = seen, _, _, status = staggered_play(np.random.default_rng(seed))
    buffer, expected = replay(n=n, gamma=0.9, history=history, courts=3, agents=2), defined_rows(*play, n, history)
    add(buffer, *play, chunk)
    found = as_lists(all_rows(buffer))
    assert len(buffer) == len(found) == len(expected)
    np.testing.assert_allclose(found, [expected[row[0]] for row in found], atol=1e-5)

    acting = History(history, 0)
    for t in range(status.shape[1]):
        stacks, acting.status = acting(np.float32(seen[:, t, :, None])), status[:, t]
        for stack in stacks[status[:, t] < HIDDEN].tolist():
            assert stack == expected[stack[0]][:history]


@pytest.mark.parametrize(("rows", "chunk"), [(4, 1), (16, 80), (40, 3), (200, 7)])
def test_a_ring_that_wraps_gives_only_true_rows_and_counts_them(rows, chunk):
    play = staggered_play(np.random.default_rng(rows))
    play[3][:, -1] = ON
    play[2][:, -1] += 0.5
    buffer, expected = replay(rows, n=3, gamma=0.9, courts=3, agents=2), defined_rows(*play, 3, 1)
    add(buffer, *play, chunk)
    found = as_lists(all_rows(buffer))
    assert rows / 4 <= len(buffer) == len(found) <= rows
    np.testing.assert_allclose(found, [expected[row[0]] for row in found], atol=1e-5)
    assert set(buffer.sample(1, 5000, seed=0, updates=0)["index"].tolist()) == set(buffer.storage.drawable().tolist())


class Height(Potential):
    def potential(self, observation):
        return observation[..., 0] / 100


def test_saved_steps_give_the_rows_of_any_gamma_n_and_shaping():
    play, settings = staggered_play(np.random.default_rng(0)), {"courts": 3, "agents": 2}
    other = {"n": 4, "gamma": 0.7, "shaping": Height()} | settings
    saved, direct = replay(**settings), replay(**other)
    for buffer in (saved, direct):
        add(buffer, *play, chunk=6)
    loaded = replay(saved=[saved.state_dict()], **other)
    assert_identical(all_rows(loaded).to_dict(), all_rows(direct).to_dict())
    assert not all_rows(saved)["reward"].allclose(all_rows(loaded)["reward"])


def test_each_part_keeps_its_name_and_its_own_type_while_its_values_fit():
    parts = {
        "count": Box(0, 9, (2,), np.uint8),
        "arm": Dict({"angle": Box(-1, 1, (1,), np.float64)}),
        "on": Discrete(2),
    }
    spaces = as_spaces(Dict(list(parts.items())), Box(-1, 1, (1,)), None)
    buffer, step = replay(spaces=spaces), ([[[0]]], [[[[3, 4, 0.5, 0, 1]]]], [[[ON]]])
    add(buffer, [[[[1, 2, 0.25, 1, 0]]]], *step)
    seen = all_rows(buffer)["observation"]
    assert {name: (part.dtype, part.flatten().tolist()) for name, part in seen.items()} == {
        "count": (torch.uint8, [1, 2]),
        "arm/angle": (torch.float32, [0.25]),
        "on": (torch.bool, [True, False]),
    }
    add(buffer, [[[[-1.5, 2, 0.25, 1, 0]]]], *step)
    loaded = replay(spaces=spaces, saved=[buffer.state_dict()])
    assert all_rows(loaded)["observation", "count"].flatten().tolist() == [1, 2, -1.5, 2]


def test_a_step_is_stored_once():
    buffer, numbers = replay(n=5, history=4, spaces=replace(ONE, observation_size=3)), np.arange(50).reshape(1, -1, 1)
    add(buffer, numbers.repeat(3, -1), numbers, numbers.repeat(3, -1) + 1, 0 * numbers, chunk=7)
    assert buffer.state_dict()["steps"]["observation"]["observation"].shape == (51, 1, 3)


def test_a_users_view_changes_a_column_and_gives_an_objective_one_of_its_own():
    class FirstReward(View):
        def __call__(self, rows, steps, generator):
            first = torch.from_numpy(steps.reward[rows["slot"], rows["seat"]])
            return {"first_reward": first, "reward": first + 1}

    class Witness(Objective):
        adds_to = "critics"

        def loss(self, learner, batch):
            seen.append(batch)
            return 0 * batch.reward.sum()

    seen = []
    train_plain({"objectives": [Witness()]}, {"views": [FirstReward()]})
    assert all(batch.reward.equal(batch.extra["first_reward"] + 1) for batch in seen)
    assert torch.cat([batch.extra["first_reward"] for batch in seen]).min() == pytest.approx(-0.01)


class Blur(View):
    def __init__(self, scale: float = 0.1, name: str = "observation"):
        self.sigma, self.column = scale, name

    def __call__(self, rows, steps, generator):
        parts = rows["observation"].items()
        return {self.column: {name: x + self.sigma * torch.randn(x.shape, generator=generator) for name, x in parts}}


def test_a_random_view_teaches_no_normaliser_and_keeps_its_arguments():
    plain, blurred = (
        train(
            {"normalise": RunningStatistics()},
            {"views": views, "max_frames": 160, "random_frames": 80, "steps_per_round": 20},
        )
        for views in ([], [Blur(3)])
    )
    assert plain.policy.normaliser.variance.equal(blurred.policy.normaliser.variance)
    assert not plain.policy.actor.output.weight.equal(blurred.policy.actor.output.weight)
    assert blurred.trainer.datamodule.state_dict()["settings"]["views"][0]["init_args"] == {"scale": 3}
    with pytest.raises(UserError, match="Blur gives a column `weight`"):
        train(data={"views": [Blur(name="weight")]})


def test_a_buffer_smaller_than_a_round_holds_the_newest_steps_of_every_court():
    buffer, numbers = replay(24, courts=4), np.arange(4 * 32).reshape(4, 32, 1)
    add(buffer, numbers, numbers, numbers + 1, 0 * numbers)
    assert {31, 63, 95, 127} < set(all_rows(buffer)["reward"].tolist())
