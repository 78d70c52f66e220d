"""Names decide, and only agents in play count."""

import json
import os

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict

import lit_tennis
from lit_tennis.core.errors import UserError
from lit_tennis.envs import Gymnasium
from lit_tennis.policy import RunningStatistics
from tests.envs import crowds
from tests.envs.crowds import Toy
from tests.envs.own import Reach
from tests.helpers import BRIEF, assert_identical, checkpoint, play_episodes, reuse_empty_store, train, training_state

HERE = "tests.envs.test_names"


def shuffled(items):
    """As a set is in another process."""
    return list(items)[:: -1 if os.environ.get("REVERSED") else 1]


class Shuffled(Toy):
    """Two agents of two kinds, each paid its own action with its own sign."""

    def __init__(self):
        self.possible_agents, self.lives, self.length = shuffled(["up", "down"]), {}, 4
        parts = [("near", Box(0, 1, (1,))), ("far", Box(100, 101, (1,)))]
        self.seen, self.acted = (
            dict.fromkeys(self.possible_agents, each) for each in (Dict(shuffled(parts)), Box(-1, 1))
        )

    def observe(self):
        near, far = self.rng.random((2, 1), np.float32)
        return {agent: {"near": near, "far": far + 100} for agent in self.agents}

    def rewards(self, actions):
        return {"up": actions["up"].item(), "down": -actions["down"].item()}


class ShuffledReach(Reach):
    def __init__(self):
        super().__init__()
        self.observation_space = Dict(shuffled(self.observation_space.items()))


@pytest.mark.parametrize("task", ["Shuffled", "ShuffledReach"])
def test_another_order_of_agents_or_keys_changes_nothing(task, cli, monkeypatch):
    def outcomes(name):
        score = json.loads(cli("evaluate", name, "--json", "--episodes=4").out)["score"]
        cli("fit", *options, f"--init={name}")
        started = training_state(checkpoint())
        cli("fit", f"--resume={name}", "--run.max_frames=352")
        return [score, started, training_state(checkpoint(name))]

    reuse_empty_store()
    options = [f"--task={HERE}:{task}", *BRIEF, "--run.max_frames=320", "--run.final_episodes=0"]
    for name in "ab":
        cli("fit", *options, f"--run.name={name}")
    plain = outcomes("a")
    monkeypatch.setenv("REVERSED", "1")
    assert_identical(outcomes("b"), plain)


def test_init_refuses_weights_that_would_mean_something_else(cli):
    class Renamed(Reach):
        def __init__(self):
            super().__init__()
            self.observation_space = Dict(sign=self.observation_space["sign"], speed=self.observation_space["goal"])

    cli.fit("--run.max_frames=128", "--run.final_episodes=0")
    for change in ("activation=silu", "change_gains=[1,1,1,1,1,1,1,1]"):
        message = cli.fit("--init=latest", f"--model.network.{change}", status=1).err
        assert f"model.network.{change.partition('=')[0]}" in message

    lit_tennis.train(Reach, max_frames=32, model={"compile": False}, run={"final_episodes": 0}).save("reach.pt")
    with pytest.raises(UserError, match=r"keys sign, goal.* keys sign, speed"):
        lit_tennis.train(Renamed, init="reach.pt")


def test_init_measures_the_unit_of_rewards_anew(cli):
    def unit(*options):
        cli("fit", "--task=tests.envs.own:Reach", *BRIEF, "--run.max_frames=320", "--run.final_episodes=0", *options)
        return checkpoint()["state_dict"]["networks.return_scale.unit"]

    reuse_empty_store()
    assert 300 < unit("--data.task.options.reward_unit=1000") / unit("--init=latest") < 3000


class Sparse(Toy):
    """Two of ten listed agents play. Each reads 1013 ± 1, and earns 5 in an episode."""

    def __init__(self):
        self.possible_agents, self.lives, self.length = [f"agent_{n}" for n in range(10)], {}, 5
        self.seen, self.acted = (dict.fromkeys(self.possible_agents, each) for each in (Box(0, 2000), Box(-1, 1)))

    def reset(self, seed=None, options=None):
        super().reset(seed)
        self.agents = self.possible_agents[3:5]
        return self.observe(), {}

    def observe(self):
        return {agent: self.rng.normal(1013, 1, 1).astype(np.float32) for agent in self.agents}

    def rewards(self, actions):
        return dict.fromkeys(actions, 1.0)


def test_empty_agents_count_in_no_statistic():
    learner = train({"normalise": RunningStatistics(), "scale_rewards": True}, {"task": Sparse, "max_frames": 200})
    normaliser, board = learner.policy.normaliser, learner.trainer.datamodule.scoreboard
    assert (normaliser.mean.item(), normaliser.scale.item()) == pytest.approx((1013, 1), abs=0.2)
    assert board.mean == board.endings.metrics()["score/agent"] == 5
    assert learner.trainer.datamodule.sampling.returns.ends == pytest.approx([100, 100], rel=1e-4)  # 1 / (1 - gamma)
    assert play_episodes(np.zeros_like, Gymnasium("x").use(Sparse).make([0]), 2) == [5, 5]


@pytest.mark.parametrize("first", [False, True])
def test_an_agent_that_left_early_counts_in_the_success(first):
    class Judged(crowds.Patrol):
        def step(self, actions):
            *rest, infos = super().step(actions)
            return *rest, {agent: {"is_success": first if agent == "scout_1" else self.time == 4} for agent in infos}

    env = Gymnasium("x").use(Judged).make([0])
    env.begin()
    assert [env.play(np.zeros((1, 3, 2), np.float32)) for _ in range(4)][-1].ending[0, 1] == first
