"""The scales follow the task, whatever its units, offsets, time limit and stray values."""

from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from torch.testing import assert_close

from lit_tennis.cli.arguments import build_from
from lit_tennis.core.describe import arguments_of
from lit_tennis.experience import Experience
from lit_tennis.learning import Learner
from lit_tennis.policy import MLP, RunningStatistics
from lit_tennis.policy.layouts import flattened
from lit_tennis.policy.normaliser import Normaliser
from lit_tennis.runs import Run
from tests.envs.own import Reach
from tests.helpers import BRIEF, train, trainer


def learnt(preset, frames, *further, **units):
    """The actions for 50 goals, and the best ones."""
    small = [f"--run.max_frames={frames}", "--model.network.hidden=[32,32]", "--model.network.actor_hidden=null"]
    options = [f"--data.task.options.{key}={value}" for key, value in units.items()]
    cli = build_from([f"--config={preset}", "--task=tests.envs.own:Reach", *BRIEF, *small, *options, *further])
    cli.trainer.callbacks.clear()
    cli.trainer.fit(cli.model, cli.datamodule)
    env, seen, best = Reach(**units), [], []
    for seed in range(50):
        seen.append(env.reset(seed=seed)[0])
        best.append((1 - 2 * env.sign) * env.goal.ravel())
    return cli.model.networks.live.player().act(flattened(cli.datamodule.spaces.observation_layout, seen)), np.array(
        best
    )


@pytest.mark.parametrize("preset", ["d4pg_auto", "td3_auto"])
def test_learning_is_the_same_in_any_units(preset):
    plain, _ = learnt(preset, 352)
    untrained, _ = learnt(preset, 256)
    assert np.abs(plain - untrained).mean() > 0.05
    for units in ({"reward_unit": 1000, "shift": 100}, {"reward_unit": 1e-6, "observation_unit": 1e-6}):
        assert np.abs(learnt(preset, 352, **units)[0] - plain).mean() < 0.005


def test_it_learns_in_strange_units():
    actions, best = learnt("d4pg_auto", 2000, "--data.gamma=0.5", reward_unit=1000, shift=1000)
    assert np.abs(actions - best).mean() < 0.5 * np.abs(best).mean()


class Slider(gymnasium.Env):
    """Push a point to its goal. Its summed distance over 20 steps is 1.6 once learnt, and 12.2 at rest."""

    observation_space, action_space = Box(-np.inf, np.inf, (2,)), Box(-0.2, 0.2, (1,))

    def __init__(self, pay, length=20, stray=None):
        self.pay, self.length, self.stray, self.total = pay, length, stray, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seen, self.steps = self.np_random.uniform(-1, 1, 2).astype(np.float32), 0
        return self.seen.copy(), {}

    def step(self, action):
        self.seen[0], self.steps, self.total = np.clip(self.seen[0] + action[0], -2, 2), self.steps + 1, self.total + 1
        stray = self.stray if self.total == 501 else None
        seen, reward = (
            self.seen + np.float32([1e9 * (stray == "observation"), 0]),
            self.pay(abs(np.diff(self.seen).item())),
        )
        return seen, 1e6 * (1 + abs(reward)) if stray == "reward" else reward, False, self.steps == self.length, {}


def generated(seed):
    """Every sign, offset and size of reward has the same best policy here, since no episode terminates."""
    rng = np.random.default_rng(seed)
    shape = [lambda distance: np.exp(-distance), lambda distance: -distance][seed % 2]
    unit, offset = 10 ** rng.uniform(-4, 4), [0, 100, -100][seed % 3]
    stray = [None, None, "reward", "observation"][seed % 4]
    return partial(Slider, lambda distance: unit * (shape(distance) + offset), int(rng.choice([10, 20, 50])), stray)


@pytest.mark.parametrize("seed", [*(pytest.param(seed, marks=pytest.mark.slow) for seed in (0, 1)), 2, 3])
def test_the_last_policy_is_good_on_any_generated_task(seed):
    """With the defaults, but for a shorter warm-up. All share one compiled update."""
    torch.manual_seed(seed)
    learner, env = Learner(), Slider(lambda distance: distance)
    trainer().fit(learner, Experience(generated(seed), max_frames=7_000, random_frames=1_000))
    metrics, act, distance = learner.metrics(), learner.networks.live.player().act, 0
    for episode in range(50):
        seen, _ = env.reset(seed=episode)
        for _ in range(20):
            seen, cost, *_ = env.step(act(seen))
            distance += cost / 50
    assert distance < 3
    assert metrics["q/mass_at_v_min"] + metrics["q/mass_at_v_max"] < 0.1


class Ledger(gymnasium.Env):
    """It pays the rewards that it is given, in episodes of ten steps."""

    observation_space, action_space = Box(0, 1, (1,)), Box(-1, 1, (1,))

    def __init__(self, rewards, terminates=False):
        self.rewards, self.terminates, self.total = rewards, terminates, 0

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.total += 1
        ends = self.total % 10 == 0
        return np.zeros(1, np.float32), self.rewards(self.total), ends and self.terminates, ends, {}


def range_after(task, frames, **settings):
    """Of the returns, with a discount of 0 unless another is given."""
    few = {"random_frames": 200, "steps_per_round": 100, "batch_size": 2, "gamma": 0.0}
    data = Experience(task, max_frames=frames, **few | settings)
    trainer().fit(Learner(network=MLP((4,)), precondition=False), data)
    return data.sampling.returns.ends


def test_the_range_forgets_large_costs_but_not_a_rare_success():
    costs = Ledger(lambda step: -100 if step < 50 and step % 10 > 1 else -(step % 2))
    assert range_after(costs, 400) == [-100, 0]
    assert range_after(Ledger(costs.rewards), 4000) == pytest.approx([-1, 0])
    assert (
        range_after(Ledger(lambda step: -1e4 if step < 200 and step % 10 > 1 else -(step % 2)), 6000, gamma=0.9)[0]
        > -10
    )
    assert range_after(Ledger(lambda step: step % 2 * (100 if step < 50 else 1)), 4000) == [0, 100]
    assert range_after(Ledger(lambda step: 100 * (step == 50)), 4000) == [0, 100]


def test_the_range_keeps_a_rare_loss_that_struck_without_warning():
    assert range_after(Ledger(lambda step: -500 if step in (55, 95) else 0), 4000) == [-500, 0]


def test_a_lone_stray_reward_hardly_widens_the_range_and_one_that_recurs_does():
    assert range_after(Ledger(lambda step: -1e9 if step == 50 else step % 2), 400) == [-1, 1]
    assert range_after(Ledger(lambda step: -500 if step in (50, 90) else step % 2), 400) == [-500, 1]


def test_a_constant_is_left_out_where_every_episode_has_one_length():
    """Less the mean, the steps pay 0.5 and -0.5 in turn, and the last pays -0.5."""
    ends = range_after(Ledger(lambda step: 100 + step % 2, terminates=True), 400, gamma=1.0)
    assert ends == pytest.approx([-0.5, 0])


@pytest.mark.parametrize(("penalty", "gamma"), [(10, 1 - 1 / 25), (100, 0.99), (0.5, 0.99), (-10, 0.99)])
def test_the_horizon_is_too_short_for_a_failure_to_pay(penalty, gamma):
    class Tripping(Ledger):
        def step(self, action):
            self.total += 1
            trips = self.total % 7 in (0, 3)
            return np.zeros(1, np.float32), -penalty if trips else -0.2, trips, False, {}

    learner = train(data={"task": Tripping(None), "max_frames": 160})
    assert learner.trainer.datamodule.sampling.replay.gamma == pytest.approx(gamma)


def test_an_ending_that_costs_no_more_than_other_steps_do_leaves_the_horizon_alone():
    class Stumbling(Ledger):
        def step(self, action):
            self.total += 1
            phase = int(self.total) % 7
            return np.zeros(1, np.float32), [-1, 1, -1, -1, 1, -1, -0.2][phase], phase in (0, 3), False, {}

    learner = train(data={"task": Stumbling(None), "max_frames": 160})
    assert learner.trainer.datamodule.sampling.replay.gamma == pytest.approx(0.99)


def normalised_by(batches):
    normaliser = Normaliser(1)
    RunningStatistics().initialise(normaliser)
    RunningStatistics().begin(normaliser, batches[0], lambda sums: sums)
    for batch in batches:
        RunningStatistics().update(normaliser, batch, lambda sums: sums)
    return normaliser


def test_no_one_reading_moves_the_normaliser_but_a_lasting_change_does():
    rows = torch.randn(400, 32, 1)
    rows[0, 3] = rows[20, 5] = 1e9
    rows[100:] *= 1000
    normaliser = normalised_by(rows[:100])
    assert (normaliser.mean.item(), normaliser.scale.item()) == pytest.approx((0, 1), abs=0.2)
    assert normalised_by(rows).scale.item() == pytest.approx(rows[100:].std().item() * 0.75**0.5, rel=0.1)


@pytest.mark.parametrize("every", [40, 1000])
def test_a_rare_reading_keeps_its_size(every):
    rows = torch.zeros(6400 + 20 * every, 1)
    rows[6400::every, 0] = torch.linspace(20, 100, 20)[torch.randperm(20)]
    seen = normalised_by(rows.split(32))(torch.tensor([[0.0], [20], [50], [80]]))
    assert (seen.diff(dim=0) > 1).all()


def test_small_readings_stay_apart_where_random_play_blows_up_and_ordinary_ones_stay_linear():
    blown_up = (torch.randn(50, 1) * 1.1 ** torch.arange(100.0)).view(-1, 1)
    near = torch.tensor([[-1.0], [1]])
    assert normalised_by([blown_up])(near).diff(dim=0) > 50 * 2 / blown_up.std()
    ordinary = 3 + 2 * torch.randn(5000, 1)
    assert_close(normalised_by([ordinary])(ordinary), (ordinary - ordinary.mean()) / ordinary.std(), atol=0.01, rtol=0)


def test_there_is_one_set_of_defaults():
    built = {"model": Learner().settings, "data": arguments_of(Experience()), "run": arguments_of(Run())}
    for arguments in ([], ["--config=d4pg_auto"], ["--task=Tennis"], ["--config=td3_auto", "--model.algorithm=D4PG"]):
        cli = build_from(arguments)
        assert {
            "model": cli.model.settings,
            "data": arguments_of(cli.datamodule),
            "run": arguments_of(cli.run),
        } == built

    Path("own.yaml").write_text("task: Pendulum-v1\nmodel: {algorithm: {class_path: TD3}}")
    assert (
        build_from(["--config=own.yaml"]).run.config
        == build_from(["--config=td3_auto", "--task=Pendulum-v1"]).run.config
    )
    assert build_from(["--config=d4pg", "--model.algorithm=TD3"]).model.algorithm.critics == 2
