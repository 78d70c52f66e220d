"""What comes from an environment is finite and of the right shape, and what goes to it lies in its own space."""

import json
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch

from lit_tennis.core.errors import UserError
from lit_tennis.envs import Gymnasium
from lit_tennis.policy import MLP, Policy
from lit_tennis.policy.saving import scripted
from tests.envs.toys import Quirky
from tests.helpers import checkpoint, saved_steps, steps_of, train


def quirky(courts=2, **options):
    task = {"id": "tests.envs.toys:Quirky-v0", "courts": courts, "options": options}
    data = {"task": {"class_path": "Gymnasium", "init_args": task}, "steps_per_round": 8, "updates_per_frame": 0.0625}
    Path("own.yaml").write_text(json.dumps({"data": data}))
    return "own.yaml"


@pytest.mark.parametrize(
    ("quirk", "message"),
    [
        ("nan reward", "a reward of nan, on court 0 at frame 101"),
        ("infinite observation", "inf at index 1, on court 0 at frame 101"),
        ("huge observation", "inf at index 0, on court 0 at frame 101"),
        ("scalar", "on court 0 after frame 100, the task's observation has the shape ()"),
        ("no reward", "a reward of None after frame 100"),
    ],
)
def test_a_bad_value_is_named_and_never_stored(quirk, message, cli):
    assert message in cli.fit(config=quirky(quirk=quirk, after=50), status=1).err
    saved = checkpoint()["Experience"]
    assert saved["frames"] == 96
    assert all(column.isfinite().all() for column in saved_steps().values(True, True))
    if quirk == "nan reward":
        Path("mended").touch()
        cli("fit", "--resume=latest")
        Path("mended").unlink()
        assert "in an evaluation, the task gave a reward of nan" in cli.error("evaluate", "latest", "--task=own.yaml")


def test_a_reward_may_be_an_array_on_some_steps():
    learner = train(data={"task": Gymnasium("Quirky-v0", 2, options={"quirk": "array"})})
    assert learner.trainer.datamodule.scoreboard.mean == -10


def test_a_task_with_room_for_one_copy_is_trained_and_evaluated(cli, monkeypatch, all_artifacts):
    monkeypatch.setattr(Quirky, "open_copies", 0)
    printed = cli.fit("--run.eval_episodes=20", config=quirky(courts=1, quirk="lock"))
    assert "the device is busy" in printed.err
    assert "scores -10.00" in printed.out
    assert steps_of("eval/score") == [512, 1024]
    assert len(saved_steps()) == 1024
    assert Quirky.open_copies == 0


@pytest.mark.parametrize("wrapper", ["NormalizeObservation", "NormalizeReward"])
def test_a_wrapper_with_statistics_of_its_own_is_refused_under_any_name(wrapper):
    disguised = type("Tidy", (getattr(gymnasium.wrappers, wrapper),), {})
    hidden = gymnasium.wrappers.RecordEpisodeStatistics(disguised(Quirky()))
    for task in (Gymnasium("Quirky-v0", wrappers=[wrapper, "ClipAction"]), Gymnasium("x").use(hidden)):
        with pytest.raises(UserError, match="Remove the wrapper"):
            task.make([0])
    hidden.env.update_running_mean = False  # it is then a fixed part of the task
    assert Gymnasium("x").use(hidden).make([0]).courts == 1


@pytest.mark.parametrize("largest", [np.inf, np.finfo(np.float32).max])
def test_endless_action_bounds_are_refused(largest):
    with pytest.raises(UserError, match="finite range"):
        Gymnasium("Quirky-v0", options={"bounds": (-largest, largest)}).make([0])


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_every_action_lies_in_the_tasks_own_space(dtype):
    rng = np.random.default_rng(0)
    for trial in range(40):
        size = 10 ** rng.uniform(-2, 3, 8)
        low = rng.normal(size=8) * size
        bounds = (low, low + size * rng.uniform(0.1, 3, 8)) if trial else (np.full(8, -np.pi), np.full(8, np.pi))
        env = Gymnasium("Quirky-v0", options={"bounds": bounds, "dtype": dtype}).make([0])
        env.begin()
        policy, space = Policy(env.spaces, MLP(())), env.envs[0].action_space
        exported = policy if trial % 10 else scripted(policy)
        for sign in (-1, 1):
            env.play(np.full((1, 1, 8), sign * 1e9, np.float32))  # the task itself checks what it is sent
            policy.actor.output.bias.data.fill_(sign * 99)
            action = exported(torch.zeros(3)).detach().numpy().astype(np.float64)
            assert ((space.low <= action) & (action <= space.high)).all()
            assert (abs(action - (space.high if sign > 0 else space.low)) < 1e-5 * (size + abs(space.low))).all()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_locked_joint_stays_where_it_is(dtype):
    task = Gymnasium("Quirky-v0", options={"bounds": ([-1, 0.1], [1, 0.1]), "dtype": dtype})  # it checks each action
    learner = train(data={"task": task, "max_frames": 200})
    assert learner.updates and learner.is_finite()
    assert learner.policy(torch.zeros(3))[1] == 0.1


def test_success_is_read_under_either_name():
    class Maze(Quirky):
        def step(self, action):
            return *super().step(action)[:4], {"success": self.steps % 20 == 0}

    board = train(data={"task": Maze, "max_frames": 40}).trainer.datamodule.scoreboard
    assert board.endings.metrics()["success_rate"] == 0.5


def test_a_non_finite_action_is_never_sent():
    env = Gymnasium("Quirky-v0").make([0])
    env.begin()
    with pytest.raises(UserError, match="the policy gave an action of nan"):
        env.play(np.full((1, 1, 1), np.nan, np.float32))
    assert env.envs[0].unwrapped.steps == 0


def test_init_keeps_this_tasks_action_bounds(cli):
    cli.fit("--run.max_frames=32", config=quirky(bounds=(-10, 10)))
    cli.fit("--run.max_frames=32", "--init=latest", "--model.algorithm=TD3", config=quirky())
    assert checkpoint()["policy"]["action_radius"] == 1
