"""`record` and `watch` hand over what was played, or say why they cannot."""

import resource
import signal
import sys
from pathlib import Path

import gymnasium
import minari
import numpy as np
import pygame
import pytest
from gymnasium.spaces import Box, Dict
from PIL import Image

from tests.helpers import checkpoint, start

HERE = "tests.commands.test_recording"


class Brittle(gymnasium.Env):
    """One episode in five fails at once."""

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012
    observation_space, action_space = Box(0, 1, (1,)), Box(-1, 1, (1,))

    def __init__(self, render_mode=None):
        self.render_mode = render_mode

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = 2 if self.np_random.random() < 0.2 else 30
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.left -= 1
        return np.zeros(1, np.float32), 1.0, not self.left, False, {}

    def render(self):
        return np.zeros((8, 8, 3), np.uint8)


class Windowed(Brittle):
    """Like highway-env, it draws nothing under SDL's dummy driver."""

    def render(self):
        pygame.display.init()
        driver = pygame.display.get_driver()
        pygame.display.quit()
        return np.full((8, 8, 3), 200 * (driver != "dummy"), np.uint8)


def many():
    return gymnasium.vector.SyncVectorEnv([Brittle] * 64)


def slashed():
    return gymnasium.wrappers.TransformObservation(
        Brittle(), lambda each: {"arm/angle": each}, Dict({"arm/angle": Brittle.observation_space})
    )


@pytest.fixture
def brittle(cli):
    cli.fit(f"--task={HERE}:Brittle", "--run.max_frames=32", config="d4pg_auto")


@pytest.mark.parametrize("size", ["--episodes=20", "--frames=500"])
def test_the_episodes_are_a_fair_sample(size, brittle, cli):
    cli("record", "latest", f"--task={HERE}:many", size)
    assert np.mean([len(each) == 2 for each in minari.MinariDataset("demonstrations/data")]) < 0.45


def test_a_key_that_minari_could_not_read_is_refused(brittle, cli):
    assert "cannot store the key 'arm/angle'" in cli.error("record", "latest", f"--task={HERE}:slashed")
    assert not Path("demonstrations").exists()


def fill_the_disk():
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, 1_000_000))
    sys.stderr = Path("errors").open("w", buffering=1)  # noqa: SIM115


def test_a_full_disk_gets_one_line():
    (process := start("record", "scripted", "--episodes=20", prepare=fill_the_disk)).join()
    assert process.exitcode == 1
    [line] = Path("errors").read_text().splitlines()
    assert line.startswith("error: cannot write") and [path.name for path in Path().iterdir()] == ["errors"]


def test_a_film_shows_the_task_or_is_refused(brittle, cli, monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)
    assert "only black pictures" in cli.error("watch", "latest", "--steps=4")
    cli("watch", "latest", "--steps=4", f"--task={HERE}:Windowed")
    assert Image.open("episode.gif").convert("L").getextrema() == (200, 200)


def test_a_dataset_that_states_no_repeat_takes_the_users(brittle, cli, monkeypatch, tmp_path):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    for name in ("one-v0", "two-v0"):
        cli("record", "latest", "--episodes=2", f"--output={name}")
    minari.combine_datasets([minari.load_dataset(name) for name in ("one-v0", "two-v0")], "both-v0")
    given = ["--data.demonstrations=both-v0", "--data.task.action_repeat=4", "--run.offline_updates=2"]
    for task in (["--run.max_frames=32", f"--task={HERE}:Brittle"], ["--run.max_frames=0"]):
        cli.fit(*given, *task, config="d4pg_auto")
        assert checkpoint()["policy_description"]["task"]["init_args"]["action_repeat"] == 4


def test_a_task_with_nothing_to_see_is_not_said_to_ignore_its_seed(brittle, cli):
    assert "seed" not in cli("evaluate", "latest", "--episodes=20").out
