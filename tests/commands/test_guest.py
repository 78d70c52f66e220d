"""The user's program is left as we found it, and a task behaves the same wherever it is made."""

import logging
import multiprocessing
import os
import random
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch

import lit_tennis
from lit_tennis.core.jit import jit
from lit_tennis.core.processes import python_command
from lit_tennis.core.seeds import Stream, one_seed
from lit_tennis.envs import Gymnasium
from lit_tennis.runs import Run
from lit_tennis.runs.store import Store
from tests.envs.own import Reach
from tests.helpers import SMALL_SETTINGS, python, reuse_empty_store, train


class Untidy(Reach):
    def __init__(self, layout=None):
        super().__init__(length=(layout or {}).pop("length", 5))
        Path("scratch").mkdir(exist_ok=True)
        os.chdir("scratch")


def shared_state():
    generators = random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
    levels = [logging.getLogger(name).level for name in ("mlflow", "pytorch_lightning", "torchrl", "torch.onnx")]
    process = Path.cwd(), dict(os.environ), list(sys.path), multiprocessing.get_start_method(allow_none=True)
    return generators, levels, process, list(warnings.filters), torch.get_num_threads(), sys.float_info.min / 2


def test_train_and_load_leave_the_callers_state_alone_whatever_the_task_does(all_artifacts):
    reuse_empty_store()
    torch.set_num_threads(2)
    data = SMALL_SETTINGS["data"] | {"task": {"options": {"layout": {"length": 3}}}}
    lit_tennis.train(Reach, max_frames=32, **SMALL_SETTINGS)  # a library's first import may add to the filters
    before = shared_state()
    lit_tennis.train(Untidy, max_frames=320, **SMALL_SETTINGS | {"data": data})
    lit_tennis.load("latest")
    assert shared_state() == before
    assert Store().find("latest").data.metrics["eval/fresh_episode_length"] == 3
    assert not list(Path("scratch").rglob("mlruns"))


def test_a_plain_trainers_store_stays_where_the_fit_began(tmp_path):
    reuse_empty_store()
    train(data={"task": Untidy, "max_frames": 16}, callbacks=[Run(final_episodes=0, threads=2)])
    assert len(Store(folder=tmp_path).runs()) == 1
    assert torch.get_num_threads() == 1


def test_each_copy_has_its_own_options():
    task = Gymnasium("x", options={"layout": {"length": 3}}).use(Untidy)
    assert [env.length for env in task.make([0, 1]).envs] == [3, 3]


SCRIPT = """
import multiprocessing, pathlib
import gymnasium, numpy as np
import lit_tennis.envs
assert multiprocessing.get_start_method(allow_none=True) is None
from lit_tennis.policy import MLP
from lit_tennis.policy.networks import Dense
from tests.envs.own import Reach
from tests.helpers import train

with open("starts", "a") as file:
    file.write("once")
pathlib.Path("random.py").write_text("raise ImportError('the wrong one')")

class Own(Reach):
    def step(self, action):
        with open(f"draws{self.np_random_seed}", "a") as file:
            print(np.random.random(), file=file)
        return super().step(action)

class Layers(Dense): ...

class Network(MLP):
    def actor(self, spaces):
        return Layers([spaces.observation_size, 4, spaces.action_size], None)

gymnasium.register("Own-v0", "__main__:Own")
multiprocessing.set_start_method("fork")
assert train({"network": Network()}, {"task": "Own-v0", "actors": 2, "max_frames": 160}).updates
assert multiprocessing.get_start_method() == "fork"
"""


def test_a_script_with_no_guard_and_its_own_id_trains_in_workers():
    Path("scripts").mkdir()
    Path("scripts/mine.py").write_text(SCRIPT)
    assert python("scripts/mine.py").wait() == 0
    assert Path("starts").read_text() == "once"
    seeds = [one_seed(0, Stream.EXPLORATION, 0, worker, 0) for worker in range(2)]
    firsts = {float(path.read_text().split()[0]) for path in Path().glob("draws*")}
    assert firsts == {np.random.RandomState(seed).random() for seed in seeds}


@pytest.mark.parametrize("command", [[sys.executable, "-m", "lit_tennis.fit"], python_command("lit_tennis.fit")])
def test_a_file_in_the_working_folder_shadows_no_library(command):
    for name in ("random", "socket", "yaml"):
        Path(f"{name}.py").write_text("raise ImportError('the wrong one')")
    assert python(*command[1:], "--help", stdout=-3).wait() == 0


def test_numba_works_where_it_can_keep_no_cache():
    namespace = {}
    exec("def double(x): return 2 * x", namespace)  # with no file, it has no folder either
    assert jit(namespace["double"])(2) == 4
