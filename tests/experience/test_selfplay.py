"""Two policies on one court, self-play, and ratings."""

import json
from collections import Counter

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.optimize import minimize_scalar
from scipy.stats import binom

import lit_tennis
from lit_tennis.envs import Duel, Gymnasium, Tennis
from lit_tennis.envs.base import Rollout
from lit_tennis.experience import SelfPlay
from lit_tennis.experience.playing.evaluation import Evaluation
from lit_tennis.experience.playing.selfplay import ANCHOR, Pool, fitted_rating
from lit_tennis.interop import TennisGymEnv, TennisParallelEnv
from lit_tennis.policy import MLP
from lit_tennis.policy.saving import SavedPolicy, describe_policy
from lit_tennis.runs.policies import find_policy
from lit_tennis.runs.store import Store
from tests.envs.crowds import Match
from tests.experience.played import all_rows
from tests.helpers import (
    assert_identical,
    checkpoint,
    reuse_empty_store,
    steps_of,
    stored_rows,
    train,
    train_plain,
    training_state,
)


def test_a_rating_is_the_likeliest_one():
    assert fitted_rating([1000], [0.76], 10**9) == pytest.approx(1200, abs=1)  # Elo's own table
    opponents, wins = np.array([900, 1200, 1500]), np.array([20, 13, 2])

    def unlikelihood(own):
        chances = 1 / (1 + 10 ** ((opponents - own) / 400))
        return -binom.logpmf(wins, 20, chances).sum() - np.log(chances[-1] * (1 - chances[-1])) / 2

    likeliest = minimize_scalar(unlikelihood, bounds=(0, 3000)).x
    assert fitted_rating(opponents, wins / 20, 20) == pytest.approx(likeliest, abs=0.1)
    assert 1500 < fitted_rating([1000], [1], 20) < 1700


def test_the_opponent_is_the_latest_self_or_a_recent_snapshot():
    pool = Pool(SelfPlay(snapshot_every=10, swap_every=2, latest_chance=0.25, window=3))
    for frames in range(0, 50, 3):
        pool.opponent(frames, 0, lambda frames=frames: {"at": frames})
    assert [each["at"] for each in pool.snapshots] == [0, 12, 21, 30, 42]
    met = Counter((pool.opponent(49, seed, dict) or {"at": "latest"})["at"] for seed in range(2000))
    assert met == pytest.approx({"latest": 500, 21: 500, 30: 500, 42: 500}, rel=0.15)


@pytest.mark.parametrize(("courts", "episodes"), [(1, 6), (3, 10), (4, 4), (2, 6)])
def test_sides_are_swapped_evenly(courts, episodes):
    class Uneven(Match):
        def rewards(self, actions):
            return {"player_0": 100 + actions["player_0"].item(), "player_1": actions["player_1"].item()}

    task = Gymnasium("x", teams={"a": ["player_0"], "b": ["player_1"]}).use(Uneven)
    description = describe_policy(task.make([0]).spaces, MLP(), task)
    ours, theirs = (SavedPolicy(lambda seen, n=n: np.full_like(seen, n), description) for n in (0.5, -1))
    trial = Evaluation(task, list(range(courts)), episodes, opponent=theirs)
    assert Counter(trial.scores(ours)) == {100.5: episodes / 2, 0.5: episodes / 2}
    assert Counter(trial.results) == {1: episodes / 2, -1: episodes / 2}


def test_only_the_learners_own_agents_are_stored_and_scored():
    class Noted(Match):
        def reset(self, **options):
            self.last, infos = super().reset(**options)
            return self.last, infos

        def step(self, actions):
            played.append((self.last, actions))
            return super().step(actions)

    played = []
    data = {"task": Gymnasium("x", 4).use(Noted), "self_play": SelfPlay(latest_chance=0), "random_frames": 0}
    learner = train_plain(data=data | {"updates_per_frame": 1e-6, "max_frames": 96})
    experience = learner.trainer.datamodule
    rows = stored_rows(learner)
    assert len(rows["reward"]) == 96
    everyones = {(seen[agent].item(), actions[agent].item()) for seen, actions in played for agent in actions}
    stored = list(zip(rows["observation"].flatten().tolist(), rows["action"].flatten().tolist(), strict=True))
    assert set(stored) < everyones
    for seen, actions in played:  # one agent of each game, and the agent whose reward it is
        [agent] = [agent for agent in actions if (seen[agent].item(), actions[agent].item()) in stored]
        row = stored.index((seen[agent].item(), actions[agent].item()))
        assert rows["reward"][row] == pytest.approx((2 * actions[agent] - sum(actions.values())).item(), abs=1e-6)
    assert sorted(experience.scoreboard.window) == pytest.approx(sorted(rows["reward"].tolist()))


def test_a_row_ends_when_its_agent_passes_to_the_opponent():
    """In Unity, an agent may be in mid-episode by then."""
    data = train(data={"task": Duel(), "n_step": 3, "gamma": 0.5, "max_frames": 1}).trainer.datamodule
    data.sampling.load_replay(())
    seen = np.zeros((1, 5, 2, 24), np.float32)
    steps = {"observation": seen, "action": seen[..., :2], "next_observation": seen, "worker": np.zeros((1, 5), int)}
    steps |= {"reward": seen[..., 0] + 1, "status": np.zeros((1, 5, 2), np.int8)}
    steps["ours"] = np.array([[[True, False, True, True, True], [False] * 5]]).swapaxes(1, 2)
    data.sampling.replay.add(*data.sampling.to_learn_from(Rollout(**dict.fromkeys(Rollout._fields) | steps)))
    assert all_rows(data.sampling.replay)["reward"].tolist() == [1, 1.75, 1.5, 1]


def test_self_play_on_a_pettingzoo_task_climbs_the_ratings_and_keeps_the_best():
    reuse_empty_store()
    self_play = {"class_path": "SelfPlay", "init_args": {"snapshot_every": 64, "swap_every": 32}}
    policy = lit_tennis.train(
        Match,
        max_frames=320,
        model={"compile": False, "actor_lr": 1e-4},
        data={"self_play": self_play, "random_frames": 128},
        run={"eval_every": 64, "final_episodes": 8},
    )
    store = Store()
    ratings = [point.value for point in store.client.get_metric_history(store.find("latest").info.run_id, "eval/elo")]
    assert ratings[-1] > ANCHOR + 400 > ratings[0]
    assert checkpoint()["callbacks"]["Run"]["best_score"] == max(ratings)
    assert policy({"player_1": [0.0]})["player_1"] > 0.5


def test_a_duel_resumes_exactly_and_is_played_against_anyone(cli):
    options = ["--data.self_play.snapshot_every=256", "--data.self_play.swap_every=128"]
    cli.fit(*options, "--run.name=unbroken", config="d4pg_duel")
    cli.fit(*options, "--run.max_frames=600", config="d4pg_duel")
    cli("fit", "--resume=latest", "--run.max_frames=1024")
    assert_identical(training_state(checkpoint()), training_state(checkpoint("unbroken")))
    assert len(checkpoint()["Experience"]["pool"]["snapshots"]) == 4
    assert steps_of("eval/elo", "unbroken") == [512, 1024]

    ours, theirs, default = (
        json.loads(cli("evaluate", *names, "--episodes=20", "--json").out)
        for names in (["latest", "--opponent=pretrained"], ["pretrained", "--opponent=latest"], ["latest"])
    )
    assert ours["losses"] > 0 < theirs["wins"]
    for result in (ours, theirs, default):
        assert result["wins"] + result["losses"] + result["draws"] == 20
        assert result["score"] == pytest.approx((result["wins"] - result["losses"]) / 20)
    cli("watch", "latest", "--opponent=pretrained", "--steps=60")
    assert Image.open("rally.gif").n_frames > 50


def test_partners_share_the_games_own_score(cli):
    alone, together = (
        json.loads(cli("evaluate", "pretrained", *other, "--episodes=2", "--json").out)
        for other in ([], ["--opponent=pretrained"])
    )
    assert alone == together
    still = SavedPolicy(lambda seen: np.zeros((*seen.shape[:-1], 2), np.float32), find_policy("scripted").description)
    assert max(Evaluation(Tennis(), [0], 4, opponent=still).scores(find_policy("pretrained"))) < 0.5


def test_the_gymnasium_view_takes_any_policy_as_partner(cli):
    cli("export", "pretrained")
    module, steps = torch.jit.load("policy.pt"), []
    for partner in ("policy.pt", "pretrained", lambda seen: module(torch.from_numpy(seen)).numpy()):
        env = TennisGymEnv(partner)
        env.reset(seed=1)
        steps.append([env.step(np.zeros(2))[0] for _ in range(9)] + [env._seen["left"]])
    assert set(lit_tennis.load("pretrained")(TennisParallelEnv().reset()[0])) == {"right", "left"}
    np.testing.assert_allclose(steps[:2], [steps[2]] * 2, atol=1e-3)
