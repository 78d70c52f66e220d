"""Which policy a run delivers, and what its last lines say."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from pytorch_lightning.callbacks import LambdaCallback

import lit_tennis
from lit_tennis.core.errors import UserError
from lit_tennis.runs.store import Store
from tests.envs.own import Reach
from tests.helpers import BRIEF, artifact, reuse_empty_store, steps_of

HERE = "tests.runs.test_delivery"


class Dial(gymnasium.Env):
    """An episode is one step, and pays whatever `pay` makes of the action."""

    observation_space, action_space = Box(0, 1, (1,)), Box(0, 1, (1,))

    def __init__(self, pay=lambda action, rng: action, bonus=0.0):
        self.pay, self.bonus = pay, bonus

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), self.bonus + self.pay(action.item(), self.np_random), True, False, {}


def delivered(task, actions, frames=640, each_round=lambda frames: None, **data):
    """The run plays one of these actions in each of as many stretches, and is evaluated at the end of each."""

    def set_action(trainer, learner, *_):
        played = trainer.datamodule.scoreboard.frames
        each_round(played)
        learner.policy.actor.output.weight.data.zero_()
        unit = 2 * actions[(played - 1) * len(actions) // frames] - 1
        learner.policy.actor.output.bias.data.fill_(np.arctanh(0.999 * unit))

    reuse_empty_store()
    policy = lit_tennis.train(
        task,
        max_frames=frames,
        model={"compile": False},
        data={"random_frames": frames, "steps_per_round": frames // 20} | data,
        run={"eval_every": frames // len(actions)},
        trainer={"callbacks": [LambdaCallback(on_train_batch_end=set_action)]},
    )
    assert torch.jit.load(artifact("policy.pt"))(torch.zeros(1)).item() == pytest.approx(policy([0]).item())
    return policy([0]).item()


pytestmark = pytest.mark.filterwarnings("ignore:Nothing was learnt")


def test_an_earlier_policy_wins_only_if_it_is_better_and_a_collapse_is_named(capsys):
    assert delivered(Dial, [0.9, 0.2]) == pytest.approx(0.9, abs=0.01)
    printed = capsys.readouterr().out
    assert "is an earlier one. It scores 0.90" in printed and "The last policy scores 0.20" in printed
    assert "The run collapsed" in printed and "not shown to be better" not in printed
    metrics = Store().find("latest").data.metrics
    assert (metrics["eval/last_score"], metrics["eval/random_score"]) == pytest.approx((0.2, 0.5), abs=0.15)


def test_a_difference_within_chance_leaves_the_last(capsys):
    assert delivered(lambda: Dial(lambda action, rng: rng.normal()), [0.9, 0.8, 0.7, 0.6, 0.2]) < 0.3
    printed = capsys.readouterr()
    assert "is the last one" in printed.out and "not shown to be better than random play" in printed.out
    assert "end almost at once" not in printed.out  # they always do


def test_lucky_episodes_never_decide():
    stake = lambda: Dial(lambda stake, rng: stake - 500 * (rng.random() < stake / 100))  # noqa: E731
    assert delivered(stake, [0.6, 0.1], frames=8000) < 0.2


def test_a_score_from_an_easier_stage_never_decides():
    def harden(frames):
        stage[0] = 100 * (frames <= 320)

    stage = [100]
    task = lambda: Dial(lambda action, rng: stage[0] + action)  # noqa: E731
    assert delivered(task, [0.2, 0.9], each_round=harden) > 0.8


def test_evaluations_play_the_eval_task_and_training_does_not():
    assert delivered(Dial, [0.2, 0.9], eval_task=lambda: Dial(lambda action, rng: -action)) < 0.3
    metrics = Store().find("latest").data.metrics
    assert metrics["eval/score"] < 0 < metrics["train/score_100"] and metrics["eval/fresh_score"] < 0
    with pytest.raises(UserError, match=r"data\.eval_task has 6 observations"):
        delivered(Dial, [0.5], eval_task=Reach)


@pytest.mark.parametrize("naming", [[], [f"--data.eval_task={HERE}:Dial"]])
def test_an_eval_task_may_say_only_how_it_differs_and_is_kept_on_a_resume(naming, cli):
    options = ["--data.task.options.bonus=10", *naming, "--data.eval_task.options.bonus=100", "--run.eval_every=32"]
    cli("fit", f"--task={HERE}:Dial", *BRIEF, "--run.max_frames=32", *options)
    assert "eval 100" in cli("fit", "--resume=latest", "--run.max_frames=64").err.replace("eval 101", "eval 100")
    assert steps_of("eval/score") == [32, 64] and 10 < Store().find("latest").data.metrics["train/score"] < 11


def test_episodes_that_end_at_once_are_named_and_the_bar_names_a_success_rate(capsys):
    class Motor(Dial):
        def step(self, action):
            trips = action.item() > 0.7
            return np.zeros(1, np.float32), -10.0 if trips else -0.3, trips, False, {"is_success": False}

    delivered(Motor, [0.9])
    printed = capsys.readouterr()
    assert "episodes of 1 steps" in printed.out and "end almost at once" in printed.out
    assert "success rate 0%" in printed.err
