"""`evaluate`, `export` and `watch`."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from lit_tennis.core.seeds import Stream, derive_seeds
from lit_tennis.envs import TennisEnv
from lit_tennis.experience.playing.evaluation import fresh_seeds, selection_seeds
from lit_tennis.runs.policies import PRETRAINED
from lit_tennis.tennis.scripted import scripted_player
from tests.helpers import artifact, play_episodes


def score(cli, *arguments):
    return json.loads(cli("evaluate", *arguments, "--json").out)


def test_the_scripted_player_scores_two(cli):
    result = score(cli, "scripted")
    assert result["episodes"] == 100
    assert result["score"] >= 2


def test_the_pretrained_policy_almost_never_misses(cli):
    assert PRETRAINED.stat().st_size < 1_000_000
    assert score(cli, "pretrained", "--episodes=1e3", "--courts=25")["score"] > 2.61


def test_every_way_to_name_a_policy_gives_the_same_score(cli):
    cli.fit("--run.name=mine", "--run.eval_every=null", config="td3_pendulum")
    for format in ("torchscript", "onnx", "pt2"):
        cli("export", "mine", "--format", format)
    names = ["latest", artifact("last.ckpt"), "policy.pt", "policy.onnx", "policy.pt2"]
    expected = score(cli, "mine", "--episodes=2")["score"]
    assert [score(cli, name, "--episodes=2")["score"] for name in names] == pytest.approx([expected] * 5, rel=1e-3)
    assert score(cli, "mine", "--episodes=2", "--seed=1")["score"] != expected


def test_each_court_plays_its_share_however_long_its_rallies():
    def only_the_first_court_plays(observation):
        return scripted_player(observation) * np.float32([1, 0])[:, None, None]

    scores = play_episodes(only_the_first_court_plays, TennisEnv([0, 1]), 6)
    assert scores[3:] == play_episodes(scripted_player, TennisEnv([0]), 3)
    assert max(scores[:3]) < 0.2 < min(scores[3:])


def test_evaluation_seeds_are_never_training_seeds():
    streams = [derive_seeds(0, Stream.TRAINING, count=100_000), selection_seeds(0, 0, 10**5), fresh_seeds(0, 10**6)]
    assert len(set().union(*streams)) == sum(map(len, streams))


def test_watch_draws_a_moving_ball(cli):
    cli("watch", "pretrained", "--output", "my rally.gif", "--steps=30")
    gif, places = Image.open(Path("my rally.gif")), set()
    for frame in range(gif.n_frames):
        gif.seek(frame)
        ball = np.abs(np.array(gif.convert("RGB"), int) - [0xD9, 0xB6, 0]).sum(-1) < 30
        assert ball.sum() > 100
        places.add(tuple(np.argwhere(ball).mean(0).round()))
    assert len(places) > 25
