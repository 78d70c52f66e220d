"""Many agents: joint rows, centralised critics, and a policy for each."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch.testing import assert_close

import lit_tennis
from lit_tennis.envs import Gymnasium
from lit_tennis.learning import TD3, Learner
from lit_tennis.policy import MLP, RunningStatistics
from lit_tennis.policy.multi_agent import policy_groups
from lit_tennis.runs.store import Store
from tests.envs.crowds import Patrol, Relay
from tests.helpers import (
    BRIEF,
    artifact,
    assert_identical,
    checkpoint,
    reuse_empty_store,
    stored_rows,
    train,
    train_plain,
    training_state,
)

PATROL = "tests.envs.crowds:Patrol"
TEAMS = {"red": ["scout"], "blue": ["base"]}


def patrolled(model=None, **task):
    data = {"task": Gymnasium(PATROL, **task), "max_frames": 160, "n_step": 3, "gamma": 0.5}
    learner = train_plain({"algorithm": TD3(critics=1), "centralised": True} | (model or {}), data)
    return learner, stored_rows(learner)


def test_agents_share_a_policy_by_their_spaces_or_kind_or_not_at_all():
    patrol, relay = Gymnasium(PATROL).make([0]).spaces, Gymnasium("x").use(Relay).make([0]).spaces
    assert policy_groups(patrol, "kind") == policy_groups(patrol, "spaces") == {"scout": [0, 2], "base": [1]}
    assert policy_groups(patrol, "agent") == {"scout_0": [0], "base": [1], "scout_1": [2]}
    assert policy_groups(relay, "kind") == {"speaker": [0], "listener": [1]}
    assert list(policy_groups(relay, "spaces").values()) == [[0, 1]]


def test_joint_rows_follow_an_agent_that_leaves():
    _, rows = patrolled(state=True)
    first = {key: column[:10] for key, column in rows.items()}  # an episode has 4 + 4 + 2 steps

    def row(agent, time):
        [[index]] = ((first["observation"][:, -1] == agent) & (first["observation"][:, 0] == time)).nonzero().tolist()
        return {key: column[index] for key, column in first.items()}

    # scout_0, the base's time and flag, scout_1, the state, who is in play, and whose row it is
    assert row(1, 0)["observation"].tolist() == [0, 1, 0, 0, 1, 0, 2, *[0] * 5, 1, 1, 1, 1]
    assert row(1, 0)["next_observation"].tolist() == [3, 1, 3, 0, 1, 2, 2, *[30] * 5, 1, 1, 0, 1]
    assert [row(agent, 0)["discount"] for agent in range(3)] == [0.125, 0.125, 0]
    assert row(0, 3)["discount"] == 0.5  # the time limit
    assert_close(row(0, 1)["action"], row(2, 1)["action"])
    paid = [row(1, time)["action"][1] + 11 for time in range(3)]
    assert_close(row(1, 0)["reward"], paid[0] + paid[1] / 2 + paid[2] / 4)
    assert len(rows["reward"]) == 400


@pytest.mark.parametrize(
    ("model", "task", "observations", "actions"),
    [
        ({}, {}, range(7), range(4)),
        ({}, {"teams": TEAMS}, [0, 1, 5, 6], [0, 3]),
        ({}, {"teams": TEAMS, "state": True}, [0, 1, *range(7, 12)], [0, 3]),
        ({"centralised": False}, {}, [0, 1], [0]),
    ],
)
def test_what_a_critic_and_an_actor_see(model, task, observations, actions):
    learner, rows = patrolled(model, **task)
    index = int(((rows["observation"][:, -1] == 0) & rows["observation"][:, -2].bool()).nonzero()[0])
    seen, action = rows["observation"][[index]], rows["action"][[index]]

    def heeded(function, values, columns):
        return [
            n for n in range(columns) if not function(values + torch.eye(values.shape[1])[n]).equal(function(values))
        ]

    size = seen.shape[1] - 4
    assert heeded(lambda changed: learner.critics(changed, action), seen, size) == list(observations)
    assert heeded(lambda changed: learner.critics(seen, changed), action, 4) == list(actions)
    assert heeded(lambda changed: learner.actor(changed)[:, 0], seen, size) == [0, 1]
    [slope] = torch.autograd.grad(learner.critics(seen, action.requires_grad_()).sum(), action)
    assert slope[0].nonzero().flatten().tolist() == [0]  # no actor is asked to help another agent, which may be a rival

    seen[0, -2] = 0  # scout_1 has left
    assert 3 not in heeded(lambda changed: learner.critics(seen, changed), action, 4)
    assert not {5, 6} & set(heeded(lambda changed: learner.critics(changed, action), seen, size))


def test_the_actors_that_learn_are_the_policies_that_play():
    learner, rows = patrolled({"normalise": RunningStatistics()})
    steps = learner.trainer.datamodule.sampling.replay.steps
    court = torch.from_numpy(steps.joined(steps.read(np.array([0, 0, 0, 1, 1]))["observation"]))
    played = learner.policy(court)
    in_units = torch.cat([2 * played[:, 0, :1] - 1, played[:, 1] - 11, 2 * played[:, 2, :1] - 1], 1)
    assert_close(learner.actor(rows["observation"][:5]).tanh(), in_units)
    assert_close(learner.networks.live.player().act(court.numpy()), played.detach().numpy())
    assert learner.policy.members[0].normaliser.mean[1] == pytest.approx(4 / 3)  # of both scouts, while in play


@pytest.mark.parametrize("preset", ["mad4pg", "matd3"])
def test_a_speaker_and_a_listener_agree_on_a_language(preset):
    reuse_empty_store()
    policy = lit_tennis.train(
        Relay,
        preset,
        max_frames=2400,
        model={"compile": False, "network": {"init_args": {"hidden": [32, 32], "actor_hidden": [16]}}},
        data={"random_frames": 500, "updates_per_frame": 0.25, "batch_size": 64},
    )
    assert Store().find("latest").data.metrics["eval/fresh_score"] > -0.3  # a listener on its own gets -0.64
    said = policy({"speaker": np.float32([[-0.8], [0.8]])})["speaker"]
    assert np.sign(policy({"listener": said})["listener"]).tolist() == [[-1], [1]]


def test_a_pettingzoo_run_is_scored_by_team_exported_and_played(cli, all_artifacts):
    reuse_empty_store()
    task = [f"--task={PATROL}", f"--data.task.teams={json.dumps(TEAMS)}", "--data.task.state=true"]
    cli("fit", "--config=matd3", *task, *BRIEF, "--run.max_frames=512", "--data.priorities=Priorities")
    metrics = Store().find("latest").data.metrics
    assert 40 <= metrics["train/score/blue"] <= 48 and 40 <= metrics["eval/score/blue"] <= 48
    assert metrics["eval/score"] == pytest.approx(metrics["eval/score/red"])
    assert metrics["train/episode_length"] == 4
    assert Image.open(artifact("episode.gif")).n_frames > 4

    policy, env, returns = lit_tennis.load("latest"), Patrol(), dict.fromkeys(Patrol().possible_agents, 0)
    seen = first = env.reset(seed=0)[0]
    while env.agents:
        seen, rewards, *_ = env.step(policy({agent: seen[agent] for agent in env.agents}))
        returns |= {agent: returns[agent] + reward for agent, reward in rewards.items()}
    result = json.loads(cli("evaluate", "latest", "--json", "--episodes=2").out)
    assert result["score"] == pytest.approx((returns["scout_0"] + returns["scout_1"]) / 2)
    assert result["score/blue"] == pytest.approx(returns["base"])

    cli("export", "latest", "--format=pt2")
    cli("export", "latest", "--format=onnx", "--agent=scout_1")
    expected = policy(first)
    assert_close(lit_tennis.load("policy.pt2")(first | {"common": None}), expected)
    assert_close(lit_tennis.load("policy.onnx")(first["scout_1"]), expected["scout_1"])
    assert_close(lit_tennis.load(artifact("policy.base.pt"))(first["base"]), expected["base"])
    assert Learner.load_from_checkpoint(artifact("last.ckpt")).policy(torch.zeros(4, 5)).shape == (4, 2)
    assert "scout_0" in cli.error("export", "latest", "--agent=nobody")

    before = checkpoint()["policy"]
    cli("fit", "--config=mad4pg", *task, *BRIEF, "--init=latest", "--run.max_frames=128")
    weights = [key for key in before if ".actor." in key]
    assert_identical(*({key: saved[key] for key in weights} for saved in (checkpoint()["policy"], before)))


def test_tennis_with_a_policy_for_each_side_resumes_exactly_and_meets_a_stranger(cli, all_artifacts):
    options = ["--model.policy_per=agent", "--model.fill_frames=true", "--data.priorities=Priorities"]
    cli.fit(*options, "--run.name=unbroken", config="mad4pg")
    cli.fit(*options, "--run.max_frames=600", config="mad4pg")
    cli("fit", "--resume=latest", "--run.max_frames=1024")
    assert_identical(training_state(checkpoint()), training_state(checkpoint("unbroken")))
    right, left = (torch.jit.load(artifact(f"policy.{side}.pt"))(torch.ones(24)) for side in ("right", "left"))
    assert not right.equal(left)
    assert_close(torch.jit.load(artifact("policy.pt"))(torch.ones(2, 24)), torch.stack([right, left]))
    cli("evaluate", "pretrained", "--opponent=latest", "--episodes=2")
    cli("watch", "latest", "--opponent=scripted", "--steps=5")
    assert "model.centralised was True" in cli.error("fit", "--resume=latest", "--model.centralised=false")


def test_workers_play_every_policy():
    data = {"task": Gymnasium(PATROL), "max_frames": 320, "actors": 2}
    assert train({"centralised": True, "network": MLP((8,))}, data).updates > 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--task=tests.envs.crowds:turn_based"], "turn-based"),
        (["--data.task.options.speaks=true"], "base acts in Text"),
        (["--data.task.teams={red: [scout]}"], "must put base in one team"),
        (["--data.task.teams={red: [scout, base], blue: [nobody]}"], "blue has none"),
        (["--data.task.state=true"], "needs model.centralised"),
        (["--task=tests.envs.crowds:Relay", "--data.task.state=true"], "state_space"),
        (["--task=Pendulum-v1", "--data.self_play=SelfPlay"], "two sides"),
        (["--data.self_play=SelfPlay"], "the same spaces"),
    ],
)
def test_a_task_that_cannot_be_taken_gets_one_line(arguments, message, cli):
    error = cli.error("fit", f"--task={PATROL}", *arguments)
    assert message in error and error.count("\n") == 1
    assert not Path("mlruns/mlflow.db").exists()
