"""Each section of the manual's page, run as it is printed but with a brief budget."""

import csv
import json
import re
import shlex
import sys
from pathlib import Path

import gymnasium
import minari
import numpy as np
import pandas as pd
import pytest
import torch
from stable_baselines3 import DQN

import lit_tennis
from lit_tennis.core.errors import UserError
from lit_tennis.envs import Gymnasium
from lit_tennis.envs.base import Status
from lit_tennis.evaluate import evaluate
from lit_tennis.experience import PolicyGuidance
from lit_tennis.interop import TennisGymEnv
from lit_tennis.policy.exporting import export
from lit_tennis.policy.player import Player
from lit_tennis.sweep import _grid
from tests.envs.unity import stand_in
from tests.helpers import BRIEF, ROOT, checkpoint, reuse_empty_store, saved_steps, steps_of, train

SECTIONS = dict(re.findall(r"^## (.*)\n((?:(?!## ).*\n)*)", (ROOT / "docs/bring-your-own.md").read_text(), re.M))
SHORT = [*BRIEF, "--run.max_frames=512", "--run.eval_every=null", "--data.steps_per_round=8"]
SHORT += ["--data.updates_per_frame=0.125", "--model.network.hidden=[16,16]"]


@pytest.fixture
def follow(cli, replays):
    """Saves a section's files, and runs its commands and programs. Returns what they printed, and their names."""

    def follow(title):
        reuse_empty_store()
        printed, names = [], {}
        for language, text in re.findall(r"```(\w+)\n(.*?)```", SECTIONS[title], re.DOTALL):
            if file := re.match(r"# (\S+)\n", text):
                Path(file[1]).write_text(text)
            elif language == "python":
                exec(text.replace("5_000", "300"), names)
            else:
                for _, command, *words in map(shlex.split, text.splitlines()):
                    printed.append(cli(command, *words, *SHORT * (command in ("fit", "sweep"))).out)
        return printed, names

    yield follow
    for name in [name for name in sys.modules if name.startswith("my_")]:
        del sys.modules[name]


def test_a_controller_is_compared_on_the_same_seeds(follow):
    [table], names = follow("A controller")
    assert re.search(r"my_rules:lean +\d{3}\S* ± \S+ .*\nrandom +\d\d\.?\d* ± \S+ +-\d{3}\S* ± ", table), table
    assert names["chance"]["difference"] == pytest.approx(names["chance"]["score"] - names["rule"]["score"])
    rule = sys.modules["my_rules"].lean
    [first, same] = evaluate(rule, rule, task="CartPole-v1", episodes=12, courts=3)
    assert (same["score"], same["difference_error"]) == (first["score"], 0)


def test_a_model_of_stable_baselines3_is_recorded_and_compared(follow):
    DQN("MlpPolicy", "CartPole-v1", buffer_size=10, seed=0).save("dqn.zip")
    printed, _ = follow("A Stable-Baselines3 model")
    assert re.search(r"my_model:model .*\nlatest ", printed[-1]), printed[-1]

    [episode, *_] = minari.MinariDataset("played/data")
    chosen, _ = DQN.load("dqn.zip").predict(episode.observations[:-1], deterministic=True)
    assert (chosen == episode.actions).all()


def test_options_change_the_task_that_is_played(follow, cli, all_artifacts):
    printed, _ = follow("A changed task")
    assert printed[1] != cli("evaluate", "latest", "--episodes=10").out
    assert (
        printed[1] == cli("evaluate", "latest", "--episodes=10", "--task=Pendulum-v1", "--data.task.options.g=12").out
    )
    assert f"{evaluate('latest', options={'g': 12}, episodes=10)[0]['score']:.3f}" in printed[1]
    cli("record", "latest", "--episodes=1", "--output=few", "--data.task.options.max_episode_steps=7")
    assert json.loads(Path("few/data/metadata.json").read_text())["total_steps"] == 7
    assert "gravity" in cli.error("watch", "latest", "--data.task.options.gravity=1")


def test_a_log_without_final_observations_trains_offline(follow):
    level = np.random.default_rng(0).uniform(0, 10, 200)
    log = {"day": np.arange(200) // 20, "level": level, "valve": 1 - level / 10, "reward": -abs(level - 5)}
    pd.DataFrame(log).to_csv("tank.csv")
    policy = follow("Logs, and no simulator")[1]["policy"]
    assert policy(np.float32([2])) > 0.6 > 0.4 > policy(np.float32([8]))


def test_a_value_of_info_reaches_a_loss_with_its_own_step(follow):
    follow("Values from info")
    assert steps_of("objective/CostModel")
    steps = saved_steps()
    torch.testing.assert_close(steps["info"][..., 0], -1e-3 * steps["action"].square().sum(-1))
    sampling = train(data={"task": Gymnasium("Hopper-v5", info_keys=["reward_ctrl"])}).trainer.datamodule.sampling
    rows = sampling.replay.storage.get(sampling.replay.storage.drawable())
    torch.testing.assert_close(rows["info/reward_ctrl"], -1e-3 * rows["action"].square().sum((1, 2)))
    with pytest.raises(UserError, match=r"has no info\['cost'\]"):
        train(data={"task": Gymnasium("Hopper-v5", info_keys=["cost"])})


def test_a_grid_runs_each_combination_and_names_its_groups(follow, cli, monkeypatch):
    monkeypatch.setitem(SECTIONS, "A grid", SECTIONS["A grid"].replace("--seeds 1 2 3", "--seeds 4 --jobs 2"))
    printed, _ = follow("A grid")
    assert printed[0].startswith("The grid has 2 runs")
    rows = list(csv.DictReader(Path("scores.csv").read_text("utf-8-sig").splitlines()))
    assert sorted((row["model.tau"], row["seed"]) for row in rows) == [("0.01", "4"), ("0.05", "4")]
    assert all(row["model.tau"] in row["name"] and float(row["score"]) < 0 for row in rows)
    cli("compare", "taus", "--output=curves.csv", "--rows=curves")
    assert "train/score_100" in set(pd.read_csv("curves.csv").metric)
    assert "0/2" not in cli("sweep", "--resume=latest").out
    Path("grid.yaml").write_text("model: {tua: [1, 2]}")
    assert "tua" in cli.error("sweep", "--task=Pendulum-v1", "--grid=grid.yaml")
    Path("grid.yaml").write_text("data.task.options.gravity: [1, 2]")
    assert "gravity" in cli.error("sweep", "--task=Pendulum-v1", "--grid=grid.yaml")


@pytest.mark.parametrize(("body", "protocol"), [("Reacher", "legacy"), ("Crawler", "modern")])
def test_any_unity_scene_trains_with_the_defaults(follow, body, protocol):
    stand_in.build(Path("Reacher.x86_64").absolute(), protocol, "--body", body)
    follow("A Unity scene")
    assert checkpoint()["updates"]
    size, actions = {"Reacher": (33, 4), "Crawler": (129, 20)}[body]
    assert lit_tennis.load("latest")(np.zeros(size)).shape == (actions,)


class Counting:
    steps = 0

    def reset(self):
        self.steps = 0

    def __call__(self, observation):
        self.steps += 1
        return [self.steps / 10]


def test_an_object_with_a_state_guides_each_court_from_its_start():
    task = Gymnasium("Pendulum-v1", courts=2, options={"max_episode_steps": 4})
    guidance = PolicyGuidance(Counting(), until_episode=1000)
    steps = train(data={"task": task, "guidance": guidance, "max_frames": 32}).trainer.datamodule.sampling.replay.steps
    played = steps.action[: len(steps)][steps.status[: len(steps), 0] < Status.CUT_OFF].flatten()
    torch.testing.assert_close(played.sort().values, torch.tensor([0.1, 0.2, 0.3, 0.4]).repeat_interleave(8))


def test_a_policy_with_a_history_guides_as_it_plays():
    task = Gymnasium("Pendulum-v1", options={"max_episode_steps": 8})
    guide = train(data={"task": task, "history": 3, "max_frames": 160}).networks.live.exported()
    Path("guide.pt").write_bytes(export(guide, "torchscript"))
    data = {"task": task, "guidance": PolicyGuidance("guide.pt", until_episode=1000), "max_frames": 16}
    steps, policy = train(data=data).trainer.datamodule.sampling.replay.steps, lit_tennis.load("guide.pt")
    [seen] = steps.observation.values()
    for first in (0, 9):
        policy.reset()
        for slot in range(first, first + 8):
            np.testing.assert_allclose(policy(seen[slot, 0]), steps.action[slot + 1, 0], atol=1e-5)


@pytest.mark.parametrize("name", ["plain.pt", "plain.onnx"])
def test_a_plain_model_file_plays_a_task_that_it_fits(cli, name):
    model = torch.nn.Sequential(torch.nn.Linear(3, 1), torch.nn.Tanh()).requires_grad_(False)
    torch.jit.trace(model, torch.zeros(1, 3)).save("plain.pt")
    torch.onnx.export(model, (torch.zeros(1, 3),), "plain.onnx", dynamo=False)
    [own, file] = evaluate(lambda seen: model(torch.tensor(seen)), name, task="Pendulum-v1", episodes=2)
    assert file["score"] == pytest.approx(own["score"], rel=1e-3)
    assert "--task" in cli.error("evaluate", name)
    assert name in cli.error("evaluate", name, "--task=MountainCarContinuous-v0")


def test_a_function_gets_the_tasks_own_observation_and_mask():
    def first_allowed(observation, action_masks):
        assert (action_masks == gymnasium.make("Taxi-v4").unwrapped.action_mask(observation)).all()
        return action_masks.argmax()

    task = Gymnasium("Taxi-v4", options={"max_episode_steps": 3})
    assert evaluate(first_allowed, task=task, episodes=2)[0]["score"] == -3


@pytest.mark.parametrize(
    ("module", "body", "message"),
    [
        ("raises", "1 / 0", "ZeroDivisionError at raises.py:1"),
        ("wide", "[0, 0]", "wide:act"),
        ("odd", "[1e999 * 0]", "not finite"),
    ],
)
def test_a_wrong_function_is_named_before_the_others_play(cli, module, body, message):
    Path(f"{module}.py").write_text(f"act = lambda observation: {body}")
    assert message in cli.error("evaluate", "random", f"{module}:act", "--task=Pendulum-v1", "--episodes=1000000")


@pytest.mark.parametrize("offset", [-50, 50])
def test_a_model_of_q_values_plays_its_best_option(offset):
    def lean(state):
        return int(state[2] + state[3] > 0)

    model = torch.nn.Linear(4, 2).requires_grad_(False)
    model.weight[:], model.bias[:] = torch.tensor([[0, 0, 0, 0], [0, 0, 100, 100]]), offset
    torch.jit.trace(model, torch.zeros(1, 4)).save("q.pt")
    task = Gymnasium("CartPole-v1", options={"max_episode_steps": 60})
    assert [each["score"] for each in evaluate(lean, "q.pt", task=task, episodes=2)] == [60, 60]


def test_each_compared_policy_keeps_its_own_action_repeat():
    tasks = [Gymnasium("Pendulum-v1", action_repeat=repeat) for repeat in (4, 8)]
    policies = [Player(train(data={"task": task, "max_frames": 8}).networks.live.exported()) for task in tasks]
    assert [each["episode_length"] for each in evaluate(*policies, episodes=1)] == [50, 25]


def test_a_partner_with_a_state_is_reset_once_an_episode():
    class Rising:
        def predict(self, observation, state=None):
            states.append(state)
            return [0, 0], (state or 0) + 1

    states, env = [], TennisGymEnv(Rising())
    for _ in range(2):
        env.reset(seed=0)
        for _ in range(3):
            env.step(np.zeros(2))
    assert states == [None, 1, 2] * 2


def test_a_grid_may_list_whole_sets_of_options():
    Path("grid.yaml").write_text("data.task.options: [{g: 5}, {g: 12}]\ndata: {eval_task: {options: {g: [9]}}}")
    assert _grid(Path("grid.yaml")) == {"data.task.options": [{"g": 5}, {"g": 12}], "data.eval_task.options.g": [9]}


@pytest.mark.parametrize(
    "arguments",
    [
        {"options": {"partner": "marker:act"}, "init_args": {"options": None}},
        {"options": {"partner": "marker:act", "init_args": {"partner": None}}},
    ],
)
def test_a_file_cannot_hide_a_name_to_import(arguments):
    policy = lit_tennis.load("pretrained").saved
    policy.description["task"] = {
        "class_path": "lit_tennis.envs.Gymnasium",
        "init_args": {"id": "LitTennis-v0"} | arguments,
    }
    with pytest.raises(UserError, match="partner"):
        evaluate(Player(policy), episodes=1)


def test_recorded_values_of_info_reach_the_batches(cli):
    cli("record", "random", "--task=Hopper-v5", "--episodes=2", "--output=hops", "--data.task.info_keys=[reward_ctrl]")
    data = {"task": Gymnasium("Hopper-v5", info_keys=["reward_ctrl"]), "demonstrations": "hops", "max_frames": 8}
    storage = train(data=data).trainer.datamodule.sampling.demonstrations.replay.storage
    rows = storage.get(storage.drawable())
    torch.testing.assert_close(rows["info/reward_ctrl"], -1e-3 * rows["action"].square().sum((1, 2)))
