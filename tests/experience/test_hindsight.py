from functools import partial

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

import lit_tennis
from lit_tennis.core.errors import UserError
from lit_tennis.envs import Gymnasium
from lit_tennis.experience import Potential, Priorities, ScaledReward
from lit_tennis.experience.playing.scoreboard import Endings
from lit_tennis.experience.replay.new_goals import IDLE_KEEP_CHANCE, SHARE
from lit_tennis.runs.store import Store
from tests.envs import goals
from tests.envs.goals import Crashing, Halved, OneRow, ReadsInfo, Seek, SeldomReadsInfo, Stuck, seek_together
from tests.envs.own import Bonus, Reach
from tests.helpers import assert_identical, checkpoint, reuse_empty_store, train


def replay_of(task, **settings):
    small = {"task": task, "max_frames": 480, "random_frames": 440, "steps_per_round": 24, "n_step": "auto"}
    return train(data=small | settings).trainer.datamodule.sampling.replay


def drawn(replay, rows=2000):
    """As arrays, with each row's episode and time."""
    sample = replay.sample(1, rows, seed=0, updates=0)
    before, after = (
        {name: each[:, 0, 0].numpy() for name, each in sample[key].items()}
        for key in ("observation", "next_observation")
    )
    steps = {name: each[:, 0].numpy() for name, each in replay.steps.observation.items()}
    return {
        "episode": before["observation"][:, 0],
        "time": before["observation"][:, 1],
        "span": after["observation"][:, 1] - before["observation"][:, 1],
        "goal": before["desired_goal"],
        "is_new": (before["desired_goal"] != steps["desired_goal"][sample["slot"]]).any(1),
        "is_met": Seek.is_met(after["achieved_goal"], after["desired_goal"]),
        "before": before,
        "after": after,
        "steps": steps,
        "sample": sample,
        "reward": sample["reward"].numpy(),
        "discount": sample["discount"].numpy(),
    }


@pytest.mark.parametrize(
    ("task", "settings"),
    [
        (Seek, {}),
        (OneRow, {}),
        (goals.Pen, {}),
        (Seek, {"priorities": Priorities(), "history": 2, "buffer_size": 200}),
        (Gymnasium("tests.envs.goals:Seek", courts=3, wrappers=["RecordEpisodeStatistics"]), {}),
        (seek_together, {}),
        (partial(seek_together, AsyncVectorEnv), {}),
        pytest.param(Gymnasium("tests.envs.goals:Seek"), {"actors": 2}, marks=pytest.mark.slow),
    ],
)
def test_a_new_goal_was_achieved_later_in_the_same_episode_and_is_paid_for(task, settings, capsys):
    rows = drawn(replay_of(task, **settings))
    assert capsys.readouterr().err.count("hindsight replay is on") == 1
    assert 0.4 < rows["is_new"].mean() < SHARE + 0.05
    assert (rows["reward"] == rows["is_met"] - 1).all()
    assert 0.1 < rows["is_met"].mean() < 0.5
    for key in ("observation", "next_observation"):  # on every frame of a history
        assert (rows["sample"][key]["desired_goal"][:, 0].numpy() == rows["goal"][:, None]).all()

    stored = rows["steps"]
    for row in np.flatnonzero(rows["is_new"])[:300]:
        [[episode, time]] = stored["observation"][(stored["achieved_goal"] == rows["goal"][row]).all(1)]
        assert episode == rows["episode"][row] and time > rows["time"][row]


def test_a_row_with_a_new_goal_spans_one_step_and_the_others_span_n():
    rows = drawn(replay_of(Seek, n_step=3, gamma=0.5))
    assert (rows["span"] == np.where(rows["is_new"], 1, np.minimum(3, Seek.length - rows["time"]))).all()
    assert (rows["discount"] == 0.5 ** rows["span"]).all()


def test_the_horizon_is_half_an_episode():
    long = type("Long", (Seek,), {"length": 80})
    assert set(drawn(replay_of(long))["discount"]) == {np.float32(1 - 2 / 80)}


def test_the_horizon_follows_the_mean_episode_and_not_the_longest():
    class Uneven(Seek):
        length = 20

        def reset(self, **options):
            self.length = 120 - self.length
            return super().reset(**options)

    assert 2 / (1 - replay_of(Uneven).gamma) == pytest.approx(60, abs=15)


def test_the_goal_ends_an_episode_anew_while_a_crash_and_its_cost_stay():
    rows = drawn(replay_of(Crashing))
    has_crashed = rows["time"] == 8
    assert (rows["is_new"] & has_crashed).any() and (rows["is_met"] & ~has_crashed).any()
    assert (rows["reward"] == rows["is_met"] - 1 - 5 * has_crashed).all()
    assert ((rows["discount"] == 0) == (rows["is_met"] | has_crashed)).all()


@pytest.mark.parametrize("task", [goals.Parking, goals.DenseParking])
def test_play_shows_that_success_ends_an_episode(task):
    rows = drawn(replay_of(task))
    is_met = task.is_met(rows["after"]["achieved_goal"], rows["goal"])
    assert (rows["is_new"] & is_met).mean() > 0.2 and (rows["is_new"] & ~is_met).any()
    assert ((rows["discount"] == 0) == is_met).all()


def test_a_cost_that_ignores_the_goal_stays():
    rows = drawn(replay_of(goals.WithEffort))
    assert rows["is_new"].mean() > 0.4
    assert rows["reward"] == pytest.approx(
        rows["is_met"] - 1 - rows["sample"]["action"][:, 0, 0].numpy() ** 2, abs=3e-4
    )


def test_a_bonus_that_the_warm_up_never_met_is_not_paid_for_a_miss():
    class Late(Seek):
        steps = 0

        def move(self, action):
            self.steps += 1
            self.place = self.goal if self.steps > 450 and self.time == 5 else self.goal + 1 + action / 9

        def pay(self, info):
            return super().pay(info) + 10 * info["is_success"]

    rows = drawn(replay_of(Late, max_frames=720))
    assert rows["is_new"].any() and (rows["reward"] == 10).any()
    assert (rows["reward"][~rows["is_met"]] == -1).all()


@pytest.mark.parametrize("make", [lambda: goals.Maze, goals.Maze, lambda: SyncVectorEnv([goals.Maze] * 2)])
def test_replay_never_calls_a_copy_that_is_in_play(make):
    rows = drawn(replay_of(make(), max_frames=960))
    assert rows["is_new"].any() and np.abs(rows["steps"]["desired_goal"]).max() <= 1


def test_reward_wrappers_scaling_and_shaping_apply_to_new_goals():
    class Height(Potential):
        def potential(self, observation):
            return observation[..., 3]  # the goal's first value, since Gymnasium sorts the keys

    space = gymnasium.spaces.Dict(dict(Seek.observation_space))
    sorted_seek = type("Sorted", (Seek,), {"observation_space": space})
    rows = drawn(replay_of(lambda: Bonus(sorted_seek(), 3), reward=ScaledReward(2), shaping=Height(), gamma=0.5))
    assert rows["reward"] == pytest.approx(2 * (rows["is_met"] + 2) - 0.5 * rows["goal"][:, 0], abs=1e-5)


def test_steps_after_which_nothing_moves_are_drawn_less():
    replay = replay_of(Stuck, max_frames=2400, random_frames=2400)
    episodes = replay.steps.observation["observation"][: len(replay.steps), 0, 0]
    moving = (episodes % 4 == 0).float().mean().item()
    expected = moving / (moving + IDLE_KEEP_CHANCE * (1 - moving))
    assert replay.new_goals.idleness == pytest.approx(0.75, abs=0.1)
    assert (drawn(replay)["episode"] % 4 == 0).mean() == pytest.approx(expected, abs=0.04)


@pytest.mark.parametrize(
    ("task", "reason"),
    [
        (ReadsInfo, "compute_reward reads `info`"),
        (SeldomReadsInfo, "compute_reward reads `info`"),
        (lambda: Halved(Seek()), "paid -0.5 where compute_reward gives -1"),
        (goals.Progress, "depends on more than its arguments"),
        (goals.WithABonus, "may depend on the goal"),
        (goals.WithOneGoal, "may depend on the goal"),
        (goals.Shaped, "may depend on the goal"),
        (goals.Tethered, "end by a rule about the goal"),
        (Gymnasium("tests.envs.goals:Seek", action_repeat=2), "repeated action"),
    ],
)
def test_where_rewards_cannot_be_known_hindsight_is_refused(task, reason):
    with pytest.warns(UserWarning, match=f"Hindsight replay is off, since .*{reason}"):
        assert not drawn(replay_of(task))["is_new"].any()
    with pytest.raises(UserError, match=reason):
        replay_of(task, hindsight=True)


def test_it_can_be_turned_off_and_needs_goals(capsys):
    assert not drawn(replay_of(Seek, hindsight=False))["is_new"].any()
    assert "hindsight" not in capsys.readouterr().err
    with pytest.raises(UserError, match="needs a Gymnasium task with compute_reward"):
        replay_of(Reach, hindsight=True)


def test_a_resumed_replay_draws_the_same_rows(cli):
    cli.fit("--task=tests.envs.goals:Stuck", "--data.buffer_size=700", config="d4pg_auto")
    saved = checkpoint()
    cli("fit", "--resume=latest", "--run.max_frames=1100")
    assert checkpoint()["updates"] > saved["updates"]

    first = train(data={"task": Stuck, "buffer_size": 300, "gamma": 0.9})
    first.trainer.save_checkpoint("first.ckpt")
    second = train(data={"task": Stuck, "buffer_size": 300, "gamma": 0.9}, ckpt_path="first.ckpt")
    samples = [each.trainer.datamodule.sampling.replay.sample(1, 500, seed=0, updates=0) for each in (first, second)]
    assert_identical(*({key: each[key] for key in ("observation", "reward", "discount")} for each in samples))


def test_a_task_that_reports_only_its_successes_has_failed_in_the_others():
    endings = Endings()
    endings.add(np.array([[5, 1, 0], [5, -1, 0], [5, -1, 0], [5, -1, 0]]))
    assert endings.metrics()["success_rate"] == 0.25


class Blind(Seek):
    observation_space = gymnasium.spaces.Dict(
        {key: Seek.observation_space[key] for key in ("achieved_goal", "desired_goal")}
    )

    def observe(self):
        return {"achieved_goal": self.place, "desired_goal": self.goal}


def test_the_defaults_learn_a_task_that_random_play_hardly_meets_and_keep_the_most_successful_policy():
    reuse_empty_store()
    policy = lit_tennis.train(Blind, max_frames=4_000, data={"random_frames": 1000}, run={"eval_every": 500})
    store = Store()
    rates = [
        point.value for point in store.client.get_metric_history(store.find("latest").info.run_id, "eval/success_rate")
    ]
    assert rates[0] < 0.1
    assert checkpoint()["callbacks"]["Run"]["best_score"] == max(rates)
    assert store.find("latest").data.metrics["eval/fresh_success_rate"] > 0.8
    place = torch.zeros(3)
    assert policy({"achieved_goal": place, "desired_goal": place + 1}).min() > 0.5
