"""Noise, guidance and shaping, and that none of them bends a score."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from torch.testing import assert_close

from lit_tennis.core.errors import UserError
from lit_tennis.envs import Gymnasium, Tennis, TennisEnv
from lit_tennis.envs.tennis import SPACES
from lit_tennis.experience import (
    BallTracking,
    Gaussian,
    GroundedReward,
    OrnsteinUhlenbeck,
    PolicyGuidance,
    ScaledReward,
    ScriptedGuidance,
)
from lit_tennis.experience.playing.explorer import Explorer, Worker
from lit_tennis.experience.playing.scoreboard import Scoreboard
from lit_tennis.policy import MLP, FixedStatistics, Policy
from lit_tennis.runs.policies import PRETRAINED, find_policy
from lit_tennis.tennis.scripted import scripted_player
from tests.envs.toys import EchoTask
from tests.helpers import stored_rows, train, train_plain

COURTS = 4000


def silent_explorer(noise, guidance=None):
    explorer = Explorer(Policy(SPACES, MLP((4,))), SPACES, noise, guidance)
    for weight in explorer.parameters():
        weight.zero_()
    explorer.start(COURTS, 2, Worker(0, [], 0, 1.0))
    return explorer


def act(explorer, starting):
    action = explorer.exploring()(np.ones((COURTS, 2, 24), np.float32), np.broadcast_to(starting, COURTS))
    return {"action": torch.from_numpy(action), "guided": torch.from_numpy(explorer.guided)}


def test_gaussian_noise_has_its_scale_for_each_action():
    noise = act(silent_explorer(Gaussian([0.1, 0.2])), True)["action"]
    assert_close(noise.std((0, 1)), torch.tensor([0.1, 0.2]), rtol=0.03, atol=0)


def test_ornstein_uhlenbeck_noise_restarts_only_on_courts_that_do():
    explorer, restarting = silent_explorer(OrnsteinUhlenbeck(scale=0.1, pull=0.2)), torch.arange(COURTS) % 2 == 0
    for _ in range(30):
        act(explorer, False)
    noise = act(explorer, restarting)["action"]
    assert noise[restarting].std() == pytest.approx(0.1, rel=0.03)
    assert noise[~restarting].std() == pytest.approx(0.1 / np.sqrt(1 - 0.8**2), rel=0.03)  # the stationary spread


def test_random_actions_are_uniform_and_are_held_within_an_episode():
    explorer = silent_explorer(Gaussian())
    explorer.random_hold, explorer.warming_up = torch.tensor(4.0), torch.tensor(True)
    first, second, third = (act(explorer, starting)["action"] for starting in (True, False, True))
    assert (first == second).all(-1).float().mean() == pytest.approx(3 / 4, abs=0.02)
    assert (second != third).all()
    assert second.var() == pytest.approx(1 / 3, abs=0.01)


@pytest.mark.parametrize(("task", "hold"), [("MountainCarContinuous-v0", 8), ("HalfCheetah-v5", 1)])
def test_a_slow_system_gets_held_actions_for_half_of_the_warm_up(task, hold):
    data = {"task": task, "random_hold": "auto", "max_frames": 1280, "random_frames": 1280}
    first, second = stored_rows(train(data=data))["action"].chunk(2)
    assert len(first.unique(dim=0)) / len(first) == pytest.approx(1 / hold, abs=0.07)
    assert len(second.unique(dim=0)) == len(second)


def test_automatic_returns_are_short_unless_episodes_terminate():
    def discounts(task):
        return stored_rows(train(data={"task": task, "gamma": 0.99, "n_step": "auto", "max_frames": 320}))["discount"]

    assert_close(discounts("Pendulum-v1").unique(), torch.tensor([0.99]))
    assert_close(discounts(Tennis(1)).unique()[:2], torch.tensor([0, 0.99**3]))


def test_the_noise_halves_over_its_half_life():
    def noise_by_round(half_life):
        data = {"task": Tennis(100), "steps_per_round": 1, "n_step": 1, "random_frames": 0, "max_frames": 400}
        data |= {"noise": Gaussian(0.1), "noise_half_life": half_life, "updates_per_frame": 1e-6}
        learner = train_plain(data=data)
        rows = stored_rows(learner)
        return (rows["action"] - learner.policy(rows["observation"])).view(4, -1).std(1)

    assert_close(noise_by_round(100) / noise_by_round(None), 1 / torch.arange(1.0, 5), rtol=1e-3, atol=0)


def test_a_guide_hands_over_at_once_or_gradually():
    assert [ScriptedGuidance(10).probability(n) for n in (0, 9, 10, 20)] == [1, 1, 0, 0]
    assert [ScriptedGuidance(10, fade=True).probability(n) for n in (0, 5, 10, 20)] == [1, 0.5, 0, 0]


def test_guidance_is_decided_for_a_whole_episode():
    explorer = silent_explorer(Gaussian(0), ScriptedGuidance(1))
    explorer.guide_chance.fill_(0.3)
    guided = act(explorer, True)["guided"]
    assert guided.float().mean() == pytest.approx(0.3, abs=0.03)
    explorer.guide_chance.fill_(0)
    assert torch.equal(act(explorer, False)["action"].any(-1).all(-1), guided)
    assert not act(explorer, True)["guided"].any()


@pytest.mark.parametrize("exported", [False, True])
def test_a_guide_plays_the_early_episodes(exported):
    guidance = PolicyGuidance(str(PRETRAINED), 1000) if exported else ScriptedGuidance(1000)
    experience = train_plain(data={"guidance": guidance}).trainer.datamodule
    rows, guide = (
        stored_rows(experience.trainer.lightning_module),
        find_policy("pretrained").act if exported else scripted_player,
    )
    np.testing.assert_allclose(rows["action"], guide(rows["observation"].numpy()), atol=1e-4)
    assert not experience.scoreboard.window


def test_a_guide_for_another_task_is_refused():
    for guidance in (ScriptedGuidance(1), PolicyGuidance(str(PRETRAINED), 1)):
        with pytest.raises(UserError, match=r"data\.guidance"):
            train(data={"task": EchoTask(), "guidance": guidance})


def test_only_faults_get_the_fault_factor():
    reward = ScaledReward(scale=2, fault_factor=10)(reward=np.array([0.1, 0, -0.01]), next_observation=None)
    np.testing.assert_allclose(reward, [0.2, 0, -0.2])


def test_only_a_racket_in_the_air_pays_the_air_cost():
    env, reward = TennisEnv([0]), GroundedReward(scale=2, air_cost=0.25)
    env.begin()
    for _ in range(4):  # rackets are dropped from a height
        outcome = env.advance(np.zeros((1, 2, 2)))
    assert not reward(reward=np.zeros((1, 2)), next_observation=outcome.observation).any()
    outcome = env.advance(np.array([[[0, 1], [0, 0]]]))
    np.testing.assert_allclose(reward(reward=np.full((1, 2), 0.1), next_observation=outcome.observation), [[-0.3, 0.2]])


@pytest.mark.parametrize("seed", range(4))
def test_a_miss_costs_its_distance_from_the_ball(seed):
    env, reward = TennisEnv([seed]), GroundedReward(scale=2, air_cost=0, miss_cost=0.25)
    observation, to_the_net = env.begin(), np.array([[[1.0, 0], [1, 0]]])
    while not (outcome := env.advance(to_the_net)).reward.any():
        assert not reward(reward=outcome.reward, next_observation=outcome.observation).any()
        observation = outcome.observation

    side = outcome.reward[0].argmin()
    racket_x, ball_x = observation[0, side, [16, 20]]
    assert racket_x - ball_x > 4  # the serve fell untouched, far behind the racket
    learnt = reward(reward=outcome.reward, next_observation=outcome.observation)[0]
    np.testing.assert_allclose(learnt[[side, 1 - side]], [2 * (-0.01 - 0.25 * (racket_x - ball_x)), 0], rtol=1e-6)


@pytest.mark.parametrize("costs", [{"air_cost": 0.001}, {"air_cost": 0, "miss_cost": 0.02}])
@pytest.mark.parametrize(("task", "pays"), [(Tennis(), True), (EchoTask(), False)])
def test_only_tennis_pays_the_rackets_costs(task, pays, costs):
    def total(reward):
        learner = train(data={"task": task, "reward": reward, "random_frames": 10_000})
        return float(stored_rows(learner)["reward"].sum())

    assert (total(GroundedReward(2, 3, **costs)) != total(ScaledReward(2, 3))) == pays


@pytest.mark.parametrize("gamma", [0.5, 0.97, 1.0])
def test_shaping_telescopes_over_the_episodes_that_replay_holds(gamma):
    def stored(shaping):
        data = {"task": Tennis(1), "n_step": 1, "gamma": gamma, "shaping": shaping, "random_frames": 10_000}
        return {k: v[::2].numpy() for k, v in stored_rows(train(data=data)).items()}

    shaping = BallTracking(reach=9)
    plain, shaped = stored(None), stored(shaping)
    ends, start = np.flatnonzero(plain["discount"] == 0) + 1, 0
    assert len(ends) > 20
    assert shaping.potential(plain["observation"]).max() > 0.4
    for end in ends:
        total = (shaped["reward"] - plain["reward"])[start:end] @ gamma ** np.arange(end - start)
        assert total == pytest.approx(-shaping.potential(plain["observation"][start]), abs=1e-5)
        start = end


def test_scores_come_from_raw_rewards():
    shaped = {"reward": ScaledReward(100, 10), "shaping": BallTracking()}
    plain, changed = (
        train(data={"random_frames": 10_000} | data).trainer.datamodule.scoreboard for data in ({}, shaped)
    )
    assert plain.window == changed.window
    assert max(plain.window) > 0


def test_nothing_is_stored_or_done_while_the_stack_fills():
    learner = train({"wait_for_frames": True})
    assert stored_rows(learner)["observation"][:, :8].any(1).all()
    assert not learner.policy(torch.from_numpy(TennisEnv([0]).begin())).any()


def test_a_filling_policy_acts_as_if_all_had_stood_still_and_stores_nothing():
    learner = train({"fill_frames": True})
    assert stored_rows(learner)["observation"][:, :8].any(1).all()
    empty, first, second = torch.zeros(8), torch.arange(8.0), -torch.arange(8.0)
    for stack, meant in (
        ([empty, empty, first], [first, first, first]),
        ([empty, first, second], [first, first, second]),
    ):
        assert torch.equal(learner.policy(torch.cat(stack)), learner.policy(torch.cat(meant)))
    assert not torch.equal(*(learner.policy(torch.cat([oldest, first, second])) for oldest in (first, second)))


def test_solving_needs_a_hundred_unguided_episodes_and_counts_them_all():
    board, scores = Scoreboard(), np.full((2, 400), np.nan)
    scores[0, :30] = 2.6  # guided
    scores[1, 100:300] = [0.0] * 120 + [1.0] * 80
    board.record(scores, np.array([[True], [False]]).repeat(400, 1), solved_score=0.5, updates=7)
    assert (board.solved["episodes"], board.solved["frames"], board.solved["updates"]) == (30 + 170, 2 * 270, 7)
    assert (board.episodes, board.frames, board.mean) == (230, 800, 0.8)

    board = Scoreboard()
    board.record(np.full((1, 99), 2.6), np.zeros((1, 99), bool), solved_score=0.5, updates=0)
    assert board.solved is None


@pytest.mark.parametrize(
    ("model", "data", "named"),
    [
        ({}, {"shaping": BallTracking()}, "data.shaping"),
        ({}, {"guidance": ScriptedGuidance(1)}, "data.guidance"),
        ({"normalise": FixedStatistics([0] * 8, [1] * 8, game="tennis")}, {}, "model.normalise"),
    ],
)
def test_tennis_is_known_by_what_a_task_says_and_not_by_its_sizes(model, data, named):
    lookalike = {"observation_space": Box(-1, 1, (24,)), "action_space": Box(-1, 1, (2,))}
    with pytest.raises(UserError, match=named):
        train(model, data | {"task": Gymnasium("Shaped-v0", options=lookalike)})
    assert train(model, data | {"task": Gymnasium("lit_tennis.interop:LitTennis-v0")}).updates


@pytest.mark.parametrize(("paid_from", "first_update"), [(0, 5_000), (7_000, 7_000), (99_999, 10_000)])
def test_the_warm_up_goes_on_until_it_has_met_some_rewards(paid_from, first_update):
    class Late(gymnasium.Env):
        observation_space = action_space = gymnasium.spaces.Box(-1, 1, (1,))
        steps = 0

        def reset(self, *, seed=None, options=None):
            return np.zeros(1, np.float32), {}

        def step(self, action):
            self.steps += 1
            return action, action.item() * (self.steps > paid_from), False, self.steps % 50 == 0, {}

    data = {"task": Late, "random_frames": "auto", "steps_per_round": 100, "updates_per_frame": 0.01}
    learner = train(data=data | {"max_frames": first_update + 300, "buffer_size": 20_000})
    assert learner.updates == (2 if paid_from == 7_000 else 3)  # its first rewards come in the round after 7,000
