"""The simulator against what the real build printed, and against policies trained in it."""

import runpy
from collections import Counter

import numpy as np
import pytest

from lit_tennis.tennis import Courts


def launch(seed, resets):
    court = Courts([seed])
    for _ in range(resets):
        court.reset()
    return court


def test_scripted_rallies_replay_from_the_seed(recording):
    data = recording("scripted_rallies")
    court = launch(data["seed"], data["resets_before_first_episode"])
    errors = []
    for episode in data["episodes"]:
        seen = [court.reset()] + [court.step([action]).observation for action in episode["actions"]]
        errors += list(np.abs(np.concatenate(seen)[..., 16:] - episode["frames"]).max((1, 2)))
    print(f"{len(errors)} frames, worst error {max(errors):.1e}")
    assert len(errors) >= 193
    assert max(errors) < 2e-4


def test_random_action_episodes_have_exact_lengths_and_returns(recording):
    episodes = 0
    for data in recording("random_action_launches")["launches"]:
        if not data["exact_start"]:
            continue
        court = launch(data["seed"], resets=1)
        for episode in data["episodes"]:
            court.reset()
            steps = [court.step([action]) for action in episode["actions"]]
            assert [step.terminated[0] for step in steps] == [False] * (len(steps) - 1) + [True]
            assert sum(step.reward[0].astype(float) for step in steps).mean() == pytest.approx(
                episode["mean_score"], abs=1e-8
            )
            episodes += 1
        if closing := data.get("observation_after_repeating_last_action"):
            np.testing.assert_allclose(court.step([episode["actions"][-1]]).observation[0], closing, atol=1e-5)
    assert episodes == 40


def test_players_trained_in_unity_rally_from_a_fresh_serve(unity_data):
    players = runpy.run_path(str(unity_data / "players" / "players.py"))
    means = {}
    for name in players["manifest"]():
        act, courts = players["load"](name), Courts(range(40))
        observation, returns, playing = courts.reset(), np.zeros((40, 2)), np.ones(40, bool)
        while playing.any():
            step = courts.step(act(observation))
            returns[playing] += step.reward[playing]
            observation, playing = step.observation, playing & ~step.terminated & ~step.truncated
        means[name] = returns.max(1).mean()
    rallying = sum(mean >= 0.5 for mean in means.values())
    print(f"{rallying} of {len(means)} average 0.5 or more; all average {np.mean(list(means.values())):.2f}")
    assert len(means) == 22
    assert rallying >= 18


def test_random_play_scores_as_recorded(recording):
    recorded = [s for run in recording("score_statistics")["random_policy"]["launches"] for s in run["max_scores"]]
    courts, rng, scores = Courts([0] * 1000), np.random.default_rng(0), [[] for _ in range(1000)]
    courts.reset()
    courts.reset()
    returns = np.zeros((1000, 2))
    while min(map(len, scores)) < 5:
        step = courts.step(rng.standard_normal((1000, 2, 2)))
        returns += step.reward
        for court in np.flatnonzero(step.terminated):
            scores[court].append(returns[court].max())
        returns[step.terminated] = 0
        courts.reset(step.terminated)
    ours, theirs = Counter(np.round([s[:5] for s in scores], 2).ravel()), Counter(np.round(recorded, 2))
    for score in (0.0, 0.09, 0.1):
        assert ours[score] / ours.total() == pytest.approx(theirs[score] / theirs.total(), abs=0.04)
