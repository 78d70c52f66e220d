"""Both wire protocols, against stand-in players."""

import json
from contextlib import closing
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import psutil
import pytest
import torch
from torchrl.envs import check_env_specs

from lit_tennis.envs import TennisEnv, Unity
from lit_tennis.envs.base import Status
from lit_tennis.envs.unity.legacy import CONTINUOUS, EXTERNAL, RESET, STEP, Envelope, LegacyScene
from lit_tennis.experience import SelfPlay
from lit_tennis.policy.exporting import export
from lit_tennis.policy.multi_agent import policy_groups
from lit_tennis.runs.policies import find_policy
from tests.helpers import listening_addresses, play_episodes, stored_rows, train, train_plain


def heard():
    return json.loads(Path("heard.json").read_text())


def test_a_policy_scores_over_the_wire_exactly_as_on_the_simulator(build, protocol):
    act, simulator = find_policy("pretrained").act, TennisEnv([7])
    simulator.begin()
    simulator.play(np.zeros((1, 2, 2), np.float32))  # the roll call
    with closing(Unity(build(protocol)).make([7])) as env:
        assert (env.courts, env.agents, env.spaces, env.solved_score) == (1, 2, simulator.spaces, 0.5)
        scores = play_episodes(act, env, 2)
    assert scores == play_episodes(act, simulator, 2)
    assert max(scores) > 2


def test_areas_become_courts_with_the_layout_that_torchrl_expects(build, protocol):
    with closing(Unity(build(protocol, "--courts", 3)).make([0])) as env:
        observation = env.begin()
        assert observation.shape == (3, 2, 24)
        np.testing.assert_array_equal(observation[:, 0, 20], -observation[:, 1, 20])  # partners mirror one ball
        assert len(set(observation[:, 0, 20])) == 3
        check_env_specs(env, seed=None)
        assert listening_addresses(psutil.Process()) == {"127.0.0.1"}


@pytest.mark.parametrize(("protocol", "at_limit"), [("legacy", Status.CUT_OFF), ("modern", Status.TRUNCATED)])
def test_a_time_limit_bootstraps_only_from_a_true_last_observation(build, protocol, at_limit):
    act = find_policy("pretrained").act
    with closing(Unity(build(protocol)).make([7])) as env:
        observation = env.begin()
        while not (played := env.play(act(observation))).outcome.truncated.any():
            observation = env.carry_on(played)
        assert (played.status == at_limit).all()
        assert played.outcome.observation[..., :8].any()
        assert not env.carry_on(played)[..., :16].any()  # the next episode's stack


@pytest.mark.parametrize("respawn", [[], ["--respawn"]])
def test_agents_that_decide_and_end_at_different_times_give_only_true_transitions(build, respawn):
    task = Unity(build("modern", "--staggered", 3, *respawn))
    learner = train_plain(data={"task": task, "n_step": 1, "gamma": 0.5})
    rows = stored_rows(learner)
    agent, acted = rows["observation"].T
    assert set(agent.tolist()) == {0, 1, 2}
    assert set(acted.tolist()) == {0, 1, 2}
    assert torch.equal(rows["next_observation"], torch.stack([agent, acted + 1], 1))
    assert torch.equal(rows["reward"], rows["action"][:, 0])
    assert torch.equal(rows["discount"], torch.where((acted == 2) & (agent != 1), 0, 0.5))
    assert learner.trainer.datamodule.solved_score is None
    assert learner.trainer.datamodule.scoreboard.episodes > 50


@pytest.mark.parametrize(("scoring", "score"), [("max", 1.5), ("mean", 0.375), ("min", -0.75), ("sum", 0.75)])
def test_how_returns_make_a_score_is_a_setting(build, scoring, score):
    with closing(Unity(build("modern", "--staggered", 2), agents=2, scoring=scoring).make([0])) as env:
        assert play_episodes(lambda _: np.float32([[[0.5], [-0.25]]]), env, 3) == [score] * 3


def test_behaviours_and_teams_become_kinds_and_sides(build):
    data = {"task": Unity(build("modern", "--football")), "self_play": SelfPlay(), "max_frames": 160}
    learner = train_plain({"centralised": True, "policy_per": "kind"}, data)
    experience = learner.trainer.datamodule
    assert experience.spaces.teams() == {"team_0": [0, 2], "team_1": [1, 3]}
    assert policy_groups(experience.spaces, "kind") == {"Goalie": [0, 1], "Striker": [2, 3]}
    assert {"score/team_0", "score/team_1"} < set(experience.scoreboard.endings.metrics())

    rows = stored_rows(experience.trainer.lightning_module)
    assert learner.updates > 0 and len(rows["reward"]) == 2 * 160
    assert (rows["observation"][:, :8] == torch.tensor([3, 4, 1, 1, 1, 2, 2, 2])).all()
    paid = rows["action"] @ torch.block_diag(*(torch.ones(size, 1) for size in (1, 1, 2, 2)))
    torch.testing.assert_close(rows["reward"], paid.gather(1, rows["observation"][:, -1:].long())[:, 0])


@pytest.mark.parametrize("scene", ["Banana", "Soccer"])
def test_discrete_brains_get_their_options_and_never_a_masked_one(build, protocol, scene):
    is_soccer = scene == "Soccer"
    task = Unity(build(protocol, "--discrete", scene), two_sides=is_soccer and protocol == "legacy")
    learner = train(data={"task": task, "self_play": SelfPlay() if is_soccer else None, "max_frames": 160})
    spaces, steps = learner.trainer.datamodule.spaces, learner.trainer.datamodule.sampling.replay.steps
    assert spaces.teams() == ({"team_0": [0, 2], "team_1": [1, 3]} if is_soccer else {})
    played = steps.status[: len(steps)] < Status.CUT_OFF.value
    chosen = steps.action[: len(steps)].argmax(-1).numpy()
    assert learner.updates and (chosen == steps.reward[: len(steps)])[played].all()
    for row, options in enumerate([4, 4, 6, 6] if is_soccer else [4]):
        assert set(chosen[played[:, row], row]) == set(range(options - (protocol == "modern")))
    assert is_soccer or export(learner.networks.live.exported(), "mlagents")


def test_settings_reach_the_player(build, protocol):
    Unity(build(protocol), parameters={"gravity": 2.5}, time_scale=7, arguments=("--level", "2")).make([0]).close()
    assert heard()["parameters"] == {"gravity": 2.5}
    assert heard()["training"] if protocol == "legacy" else heard()["time_scale"] == 7
    assert {"--port", "--mlagents-port", "-nographics", "-batchmode", "--level"} <= set(heard()["arguments"])


def test_realtime_shows_the_game_at_its_own_speed(build, protocol, cli):
    printed = cli("evaluate", "scripted", "--unity", build(protocol), "--realtime", "--episodes", 1, "--json")
    assert json.loads(printed.out)["episodes"] == 1
    assert not heard()["training"] if protocol == "legacy" else heard()["time_scale"] == 1
    assert "-nographics" not in heard()["arguments"]


@pytest.mark.parametrize(("package", "trainer"), [("1.0.8", "0.20.0"), ("2.0.0", "0.28.0")])
def test_a_build_hears_a_version_that_it_accepts(build, package, trainer):
    Unity(build("modern", "--package", package)).make([0]).close()
    assert heard()["trainer"] == trainer


def test_one_agents_end_does_not_reset_a_udacity_scene():
    def message(*agents):
        infos = [{"id": id, "done": done, "observation": [0.0]} for id, done in agents]
        output = {"state": {"brains": [{"name": "Brain", "agents": {"each": infos}}]}}
        return Envelope(header={"status": 200}, output=output).SerializeToString()

    brain = {
        "name": "Brain",
        "brain_type": EXTERNAL,
        "action_type": CONTINUOUS,
        "action_size": 1,
        "frame_size": 1,
        "frames": 1,
    }
    hello = Envelope(header={"status": 200}, output={"greeting": {"version": "API-4", "brains": [brain]}})
    both = message((0, False), (1, False))
    player = Mock(exchange=Mock(side_effect=[message(), both, message((0, True)), message((0, True), (1, True)), both]))
    scene = LegacyScene(player, hello.SerializeToString(), seed=0, behaviour=None, parameters={}, realtime=False)
    scene.reset()
    scene.step({})
    scene.step({})
    orders = [Envelope.FromString(call.args[0]).input.order.command for call in player.exchange.call_args_list[1:]]
    assert orders == [RESET, STEP, STEP, RESET]
