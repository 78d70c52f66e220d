"""Unity's cameras, and the files that engines load. `check_with_mlagents.py` gave the facts about Unity's."""

import json
import subprocess
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

import gymnasium
import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from gymnasium.spaces import Box, Dict
from torch import nn

from lit_tennis.core.errors import UserError
from lit_tennis.core.spaces import AgentSpec
from lit_tennis.envs import Gymnasium, Spaces, Task, TennisEnv, Unity
from lit_tennis.envs.tennis import SPACES
from lit_tennis.experience.playing.evaluation import Evaluation
from lit_tennis.policy import MLP
from lit_tennis.policy.exporting import export
from lit_tennis.policy.player import Player
from lit_tennis.runs.policies import find_policy
from tests.envs.drawn import Cockpit, Spot, draw
from tests.envs.own import Reach
from tests.helpers import train

FLOAT = "tensor(float)"
OUTPUTS = {
    "version_number": [1],
    "memory_size": [1],
    "continuous_actions": ["batch", 2],
    "continuous_action_output_shape": [1],
    "deterministic_continuous_actions": ["batch", 2],
}


def opened(content, opset):
    """Every operator must exist in that opset."""
    model = onnx.load_from_string(content)
    onnx.checker.check_model(model, full_check=True)
    assert [(each.domain, each.version) for each in model.opset_import] == [("", opset)]
    assert all(onnx.defs.get_schema(node.op_type, opset) for node in model.graph.node)
    assert not {node.op_type for node in model.graph.node} & {"If", "Loop", "Scan", "SequenceConstruct"}
    session = onnxruntime.InferenceSession(content)
    assert {each.type for each in (*session.get_inputs(), *session.get_outputs())} == {FLOAT}
    return session, *(
        {each.name: each.shape for each in side} for side in (session.get_inputs(), session.get_outputs())
    )


def constants(session):
    """As Unity's loader reads them: from one run on zeros."""
    zeros = {each.name: np.zeros([1, *each.shape[1:]], np.float32) for each in session.get_inputs()}
    return [
        each.tolist()
        for each in session.run(["version_number", "memory_size", "continuous_action_output_shape"], zeros)
    ]


def briefly(task, model=None, **data):
    return train(
        model, {"task": task, "max_frames": 48, "random_frames": 24, "batch_size": 8} | data
    ).networks.live.exported()


def own_score(path, model, episodes):
    """The stand-in plays by itself with the file, as a build does whose behaviour has a model."""
    printed = subprocess.run([path, "--model", model, "--episodes", str(episodes)], capture_output=True, check=True)
    return json.loads(printed.stdout)


def test_the_tennis_policy_has_the_inputs_and_outputs_of_unitys_own_files(cli):
    cli("export", "pretrained", "--format=mlagents")
    session, inputs, outputs = opened(Path("policy.onnx").read_bytes(), 13)
    assert (inputs, outputs) == ({"obs_0": ["batch", 24]}, OUTPUTS)
    assert constants(session) == [[3], [0], [2]]
    seen = np.random.default_rng(0).normal(size=(5, 24)).astype(np.float32)
    seen[0, :16] = 0  # an episode's first
    for action in session.run(["continuous_actions", "deterministic_continuous_actions"], {"obs_0": seen}):
        assert action == pytest.approx(find_policy("pretrained").act(seen), abs=1e-5)
    assert "is for Unity alone" in cli.error("evaluate", "policy.onnx")


@pytest.mark.parametrize(
    ("package", "compression"), [("2.0.0", "png"), ("3.0.0", "png"), ("3.0.0", "none"), ("2.0.0", "none")]
)
def test_cameras_are_read_from_any_release_with_the_graphics_on(build, package, compression):
    with closing(Unity(build("modern", "--camera", compression, "--package", package)).make([3])) as env:
        seen = env.begin()[0, 0]
        [layout] = env.spaces.pictures.values()
    picture = seen[:-2].reshape(layout["shape"]) * 255
    picture = picture if layout["picture"]["channels_last"] else picture.transpose(1, 2, 0)
    assert picture == pytest.approx(draw(seen[-2:]), abs=1e-4)
    assert env.spaces.sensors == ((3, 24, 40), (2,))
    assert "-nographics" not in json.loads(Path("heard.json").read_text())["arguments"]


def test_a_policy_with_a_camera_and_a_history_gets_its_own_score_within_the_player(build):
    task = Unity(build("modern", "--camera", "png", "--package", "3.0.0"))
    saved = briefly(task)
    Path("spot.onnx").write_bytes(content := export(saved, "mlagents"))
    session, inputs, outputs = opened(content, 13)
    memory = ["batch", 1, 2 * (3 * 24 * 40 + 2) + 1]
    assert inputs == {"obs_0": ["batch", 3, 24, 40], "obs_1": ["batch", 2], "recurrent_in": memory}
    assert outputs == OUTPUTS | {"recurrent_out": memory}
    assert constants(session) == [[3], [memory[2]], [2]]
    assert own_score(task.path, "spot.onnx", 3) == pytest.approx(Evaluation(task, [0], 3).scores(saved), abs=1e-4)


def test_a_team_gives_a_file_for_each_behaviour(build, cli):
    Player(briefly(Unity(build("modern", "--football")), {"policy_per": "kind"})).save("team.pt")
    cli("export", "team.pt", "--format=mlagents", "--output=team.onnx")
    for name, size, actions in (("Striker", 3, 2), ("Goalie", 1, 1)):
        session, inputs, _ = opened(Path(f"team.{name}.onnx").read_bytes(), 13)
        assert inputs == {"obs_0": ["batch", size]} and constants(session)[2] == [actions]


def test_each_part_of_another_tasks_observation_is_a_sensor_in_the_order_of_their_names():
    saved, (seen, _) = briefly(Cockpit, history=1), Cockpit().reset(seed=0)
    session, inputs, _ = opened(export(saved, "mlagents"), 13)
    given = [seen["place"], seen["small"], seen["time"], np.float32(seen["wide"].transpose(2, 0, 1) / 255)]
    [action] = session.run(["continuous_actions"], {name: each[None] for name, each in zip(inputs, given, strict=True)})
    assert action[0] == pytest.approx(Player(saved)(seen), abs=1e-5)


def test_godot_gets_an_input_for_each_key_and_its_state_back(cli):
    cli("export", "pretrained", "--format=godot")
    _, inputs, outputs = opened(Path("policy.onnx").read_bytes(), 17)
    assert inputs == {"obs": ["batch", 24], "state_ins": ["batch"]}
    assert outputs == {"output": ["batch", 2], "state_outs": ["batch"]}

    saved, (seen, _) = briefly(Reach), Reach().reset(seed=0)
    given = {
        "goal": seen["goal"].reshape(1, 4),
        "sign": np.eye(2, dtype=np.float32)[[seen["sign"]]],
        "state_ins": np.float32([7]),
    }
    action, state = opened(export(saved, "godot"), 17)[0].run(None, given)
    assert action[0] == pytest.approx(Player(saved)(seen).ravel(), abs=1e-5) and state == [7]


class Nudged(nn.Linear):
    def forward(self, x):
        return torch.nextafter(nn.functional.linear(x, self.weight, self.bias).detach(), x[:, :1]) + self.bias


@dataclass
class Exotic(MLP):
    def actor(self, spaces):
        return Nudged(spaces.observation_size, spaces.action_size)


@pytest.mark.parametrize(
    ("task", "model", "data", "format", "reason"),
    [
        (Spot, {}, {"history": 1}, "godot", "takes pictures"),
        (Reach, {}, {"history": 2}, "godot", "keeps no memory"),
        (Gymnasium("Pendulum-v1"), {}, {}, "godot", r"clamps actions to \[-1, 1\]"),
        (
            Reach,
            {"network": Exotic()},
            {"max_frames": 8},
            "mlagents",
            "opset 13, which cannot hold this network.*nextafter",
        ),
    ],
)
def test_what_an_engine_cannot_carry_is_refused_with_the_reason(task, model, data, format, reason):
    with pytest.raises(UserError, match=reason):
        export(briefly(task, model, **data), format)


def test_a_refusal_prints_nothing(capfd):
    saved = briefly(Reach, {"network": Exotic()}, max_frames=8)
    capfd.readouterr()
    with pytest.raises(UserError):
        export(saved, "mlagents")
    assert capfd.readouterr() == ("", "")


class Rover(gymnasium.Env):
    """Its keys are in no sorted order, with or without regard to case."""

    observation_space = Dict(
        [(key, Box(-1, 1, (size,))) for key, size in {"Radar": 4, "a1": 2, "a_1": 1, "écho": 3}.items()]
    )
    action_space = Dict([("turn", Box(-1, 1, (1,))), ("move", Box(0, 1, (2,))), ("brake", Box(-1, 0, (1,)))])

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), 0.0, False, False, {}


def test_each_engine_gets_its_own_order():
    saved, (seen, _) = briefly(Rover), Rover().reset()
    assert [shape[1] for shape in opened(export(saved, "mlagents"), 13)[1].values()] == [1, 2, 3, 4]
    given = {key: each[None] for key, each in seen.items()} | {"state_ins": np.float32([0])}
    [[found], _], action = opened(export(saved, "godot"), 17)[0].run(None, given), Player(saved)(seen)
    assert found == pytest.approx([*action["turn"], *action["move"], *action["brake"]], abs=1e-5)

    del saved.description["declared_columns"]  # as in format 3
    with pytest.raises(UserError, match="does not record the order"):
        export(saved, "godot")


def test_behaviours_of_one_size_whose_sensors_differ_get_a_file_each(cli):
    class Scene(TennisEnv):
        _court_spaces = Spaces.of_court(
            [
                AgentSpec(kind, kind, "", replace(SPACES, sensors=own))
                for kind, own in (("A", ((24,),)), ("B", ((20,), (4,))))
            ]
        )

    task = type("Own", (Task,), {"make": lambda _, seeds: Scene(seeds)})()
    Player(briefly(task, {"policy_per": "spaces"})).save("team.pt")
    cli("export", "team.pt", "--format=mlagents", "--output=team.onnx")
    assert [len(opened(Path(f"team.{kind}.onnx").read_bytes(), 13)[1]) for kind in "AB"] == [1, 2]


@pytest.mark.parametrize("names", [["左", "右"], ["a/b", "a:b"], ["Red", "red"]])
def test_names_that_differ_never_share_a_file(names, cli):
    class Scene(TennisEnv):
        _court_spaces = Spaces.of_court([AgentSpec(name, name, "", SPACES) for name in names])

    task = type("Own", (Task,), {"make": lambda _, seeds: Scene(seeds)})()
    Player(briefly(task, {"policy_per": "kind"})).save("team.pt")
    cli("export", "team.pt", "--format=godot", "--output=team.onnx")
    assert len({path.name.lower() for path in Path().glob("team.*.onnx")}) == 2
