"""What a task shows reaches the network, or the run stops and says what would be lost."""

import gymnasium
import mlflow
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict

import lit_tennis
from lit_tennis.core.errors import UserError
from tests.envs.drawn import Spot
from tests.helpers import SMALL_SETTINGS, artifact, reuse_empty_store

QUIET = {"eval_every": None, "final_episodes": 0}


class Side(gymnasium.Env):
    """A patch lies on the left or on the right, and the action should say which."""

    action_space = Box(-1, 1, (1,))

    def __init__(self, space, ground, patch):
        self.observation_space, self.ground, self.patch = space, ground, patch

    def picture(self, side):
        picture = np.full(self.observation_space.shape, self.ground)
        picture[0, 4:7, slice(1, 4) if side < 0 else slice(-4, -1)] = self.patch
        return picture

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side = self.np_random.choice([-1, 1])
        return self.picture(self.side), {}

    def step(self, action):
        return self.picture(self.side), float(action[0] * self.side), True, False, {}


@pytest.mark.parametrize(
    ("space", "ground", "patch"),
    [
        (Box(0, 65535, (1, 24, 24), np.uint16), 1100, 1000),
        (Box(-(2**15), 2**15 - 1, (1, 16, 16), np.int16), 3, 4),
        (Box(0, 1, (1, 16, 16)), 30.0, 200.0),
        (Box(0, 255, (1, 16, 16)), 1e-4, 2e-4),
        (Box(0, np.inf, (1, 16, 16)), 2.5, 2.4),
        (Box(0, 255, (1, 11, 11), np.uint8), 0, 1),
    ],
    ids=["depth", "ids", "beyond its bounds", "faint", "unbounded", "a small grid of bytes"],
)
def test_the_defaults_learn_from_a_picture_on_any_scale(space, ground, patch):
    reuse_empty_store()
    task, data = Side(space, ground, patch), {"random_frames": 64, "history": 1, "picture_size": 16}
    policy = lit_tennis.train(task, max_frames=192, data=data, run=QUIET)
    assert policy(task.picture(-1)) < -0.5 < 0.5 < policy(task.picture(1))


def test_every_cell_of_a_small_grid_is_kept_exactly(cli):
    cli.fit("--task=tests.envs.drawn:Grid", "--run.max_frames=32", config="d4pg_auto")
    stored = torch.load(artifact("last.ckpt"))["Experience"]["ranks"][0]["replay"]["steps"]["observation"]
    grids = stored["observation"].view(-1, 4, 16, 16)
    assert grids.unique().tolist() == [0, 1] and (grids[:, 0, :11, :11].sum((1, 2)) == 1).all()


class Clock(gymnasium.Env):
    action_space = Box(-1, 1, (1,))
    observation_space = Dict(place=Box(-1, 1, (1,)), time=Box(-np.inf, np.inf, (2,), np.float64))

    def __init__(self, start=1.7e9, spread=30.0):
        self.start, self.spread = start, spread

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return {"place": [0.5], "time": [1, self.start + self.spread * self.np_random.uniform(-1, 1)]}, {}

    def step(self, action):
        return self.reset()[0], 0.0, False, True, {}


@pytest.mark.parametrize(
    "task",
    [Clock, lambda: Clock(48.8584, 1e-5), lambda: gymnasium.vector.SyncVectorEnv([lambda: Clock(2.0**40, 9)] * 2)],
    ids=["a clock", "a latitude", "a counter"],
)
def test_a_reading_that_float32_would_lose_stops_the_warm_up(task):
    reuse_empty_store()
    with pytest.raises(UserError, match=r"time at index 1 goes from .* subtract its offset"):
        lit_tennis.train(task, max_frames=512, model={"compile": False}, run=QUIET)


@pytest.mark.filterwarnings("ignore:Nothing was learnt")
@pytest.mark.parametrize(("start", "spread"), [(1.7e9, 0), (101_325, 5), (0.42, 1e-8)])
def test_a_constant_or_a_simulators_own_rounding_does_not(start, spread):
    reuse_empty_store()
    assert lit_tennis.train(lambda: Clock(start, spread), max_frames=256, model={"compile": False}, run=QUIET)


def test_floats_in_a_space_of_bytes_stop_the_warm_up():
    reuse_empty_store()
    with pytest.raises(UserError, match=r"a value of 0\.1, but its space is of uint8"):
        lit_tennis.train(Side(Box(0, 255, (1, 16, 16), np.uint8), 0.1, 0.4), max_frames=64, run=QUIET)


def test_an_mlflow_model_takes_and_gives_its_state(all_artifacts):
    reuse_empty_store()
    policy = lit_tennis.train(Spot, max_frames=288, **SMALL_SETTINGS)
    model, env = mlflow.pyfunc.load_model(str(artifact("model"))), Spot()
    size = model.metadata.get_input_schema().input_dict()["state"].shape[1]
    for rows in (1, 3):
        state, own = np.zeros((rows, size), np.float32), None
        for turn in range(3):
            seen = np.stack([env.reset(seed=3 * turn + row)[0] for row in range(rows)])
            answer, (action, own) = model.predict({"observation": seen, "state": state}), policy.predict(seen, own)
            state = answer["next_state"]
            assert answer["action"] == pytest.approx(action, abs=1e-5)
