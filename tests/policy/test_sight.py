"""What a policy sees: its last few observations, and not the parts that are for the critics alone."""

import json
from pathlib import Path

import gymnasium
import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium.spaces import Box, Dict
from numpy.testing import assert_allclose

import lit_tennis
from lit_tennis.core.ranks import Ranks
from lit_tennis.core.spaces import AgentSpec, Spaces
from lit_tennis.envs import Gymnasium
from lit_tennis.envs.spaces import as_spaces
from lit_tennis.learning import Learner
from lit_tennis.policy import Exporter, RunningStatistics
from lit_tennis.policy.player import Player
from lit_tennis.runs.store import Store
from tests.envs.crowds import Patrol
from tests.helpers import (
    artifact,
    assert_identical,
    checkpoint,
    reuse_empty_store,
    stored_rows,
    train,
    train_plain,
    trainer,
    training_state,
)

SMALL = {"compile": False, "network": {"init_args": {"hidden": [32, 32]}}}


class Recall(gymnasium.Env):
    """Each action should be the observation before last, or the first one. `answer` gives that away."""

    observation_space = Dict({"answer": Box(-1, 1, (1,)), "cue": Box(-1, 1, (1,))})
    action_space = Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cues = []
        return self._observe(), {}

    def step(self, action):
        reward = -abs(action[0] - self.answer[0])
        return self._observe(), reward, len(self.cues) == 5, False, {}

    def _observe(self):
        self.cues.append(self.np_random.uniform(-0.8, 0.8, 1).astype(np.float32))
        self.answer = self.cues[-2:][0]
        return {"answer": self.answer, "cue": self.cues[-1]}


def test_a_policy_learns_from_its_history_what_only_the_critics_are_shown_and_every_export_remembers(
    cli, all_artifacts
):
    reuse_empty_store()
    policy = lit_tennis.train(
        f"{__name__}:Recall",
        max_frames=1200,
        model=SMALL | {"critic_only": ["answer"], "actor_lr": 3e-3},
        data={"history": 2, "random_frames": 400, "gamma": 0.0, "batch_size": 64},
    )
    assert Store().find("latest").data.metrics["eval/fresh_score"] > -0.6  # without a history, -1.2 is the best
    cues = np.float32([[0.5], [-0.6], [0.1], [0.7]])
    expected = [policy({"cue": cue}) for cue in cues]
    assert_allclose(expected, cues[[0, 0, 1, 2]], atol=0.25)
    policy.reset()
    assert_allclose(policy({"cue": cues[0], "answer": -cues[0]}), expected[0])

    for name in ("policy.pt", "policy.onnx", "policy.pt2", artifact("last.ckpt")):
        if name != artifact("last.ckpt"):
            policy.save(name)
        loaded = lit_tennis.load(name)
        assert_allclose([loaded({"cue": cue}) for cue in cues], expected, atol=1e-5)
    cli.capsys.readouterr()
    scores = [
        json.loads(cli("evaluate", name, f"--task={__name__}:Recall", "--json").out)
        for name in ("latest", "policy.onnx")
    ]
    assert scores[0]["score"] == pytest.approx(scores[1]["score"], abs=1e-4)

    script = torch.jit.load("policy.pt")
    for _ in range(2):
        assert_allclose([script(torch.from_numpy(cue)) for cue in cues], expected, atol=1e-5)
        script.reset()
    session, state = onnxruntime.InferenceSession("policy.onnx"), np.zeros((1, 3), np.float32)
    for cue, action in zip(cues, expected, strict=True):
        found, state = session.run(["action", "next_state"], {"observation": cue[None], "state": state})
        assert_allclose(found[0], action, atol=1e-5)

    _, state = policy.predict({"cue": cues[[0, 0]]})
    actions, _ = policy.predict({"cue": cues[[1, 1]]}, state, episode_start=np.array([False, True]))
    assert_allclose(actions, [expected[1], policy.predict({"cue": cues[1]})[0]], atol=1e-6)
    assert Learner.load_from_checkpoint(artifact("last.ckpt")).policy.observation_size == 4  # cues and actions


@pytest.mark.parametrize("task", ["Tennis", "tests.envs.crowds:Patrol"])
def test_the_stacks_that_are_learnt_from_are_those_that_were_acted_on(task):
    data = {"task": task, "history": 3, "random_frames": 0, "max_frames": 96, "updates_per_frame": 1e-6}
    learner = train_plain(data=data | {"noise": lit_tennis.experience.Gaussian(0)})
    rows = stored_rows(learner)
    acted = learner.actor(rows["observation"]).tanh()
    torch.testing.assert_close(acted[acted != 0], rows["action"][acted != 0], atol=1e-5, rtol=0)


def test_a_team_with_a_history_is_played_by_name_as_in_its_evaluations():
    learner = train(
        {"centralised": True, "normalise": RunningStatistics()},
        {"task": Gymnasium("x", state=True).use(Patrol), "history": 2},
    )
    policy, env, returns = Player(learner.networks.live.exported()), Patrol(), []
    seen = env.reset(seed=0)[0]
    while env.agents:
        seen, rewards, *_ = env.step(policy({agent: seen[agent] for agent in env.agents}))
        returns += rewards.values()
    [score] = learner.trainer.datamodule.evaluating.fresh(1).scores(learner.networks.live.player())
    assert score == pytest.approx(sum(returns) / 3)


def test_a_run_with_a_history_resumes_exactly(cli):
    options = ["--data.history=3", "--model.compile=false"]
    cli.fit(*options, "--task=Tennis", "--run.max_frames=512", "--run.name=unbroken", config="d4pg_auto")
    cli.fit(*options, "--task=Tennis", "--run.max_frames=350", config="d4pg_auto")
    assert "data.history was 3" in cli.error("fit", "--resume=latest", "--data.history=2")
    cli("fit", "--resume=latest", "--run.max_frames=512")
    assert_identical(training_state(checkpoint()), training_state(checkpoint("unbroken")))


@pytest.mark.parametrize(("keys", "message"), [("[cues]", "no key 'cues'"), ("[cue, answer]", "nothing to see")])
def test_keys_that_cannot_be_hidden_are_refused(keys, message, cli):
    assert message in cli.error("fit", f"--task={__name__}:Recall", f"--model.critic_only={keys}")


def test_a_new_format_is_one_class(cli):
    class Shapes(Exporter):
        name, suffix = "shapes", ".shapes"

        def write(self, policy, description):
            return repr(policy.weights["action_centre"].shape).encode()

    cli("export", "pretrained", "--format=shapes")
    assert Path("policy.shapes").read_text() == "torch.Size([2])"
    assert "torchscript" in cli.error("export", "pretrained", "--format=other")


def test_the_critics_can_tell_team_mates_apart_by_a_hidden_part():
    own = as_spaces(Dict({"role": Box(0, 9, (1,)), "x": Box(0, 9, (1,))}), Box(-1, 1, (1,)), None)
    court = Spaces.of_court([AgentSpec(name, "mate", "", own) for name in "ab"])
    learner = Learner(centralised=True, critic_only=["role"])
    learner._build_networks(court, None, 1, 32)
    seen = {"role": torch.tensor([1.0, 3]).view(1, 2, 1, 1).repeat(6, 1, 1, 1), "x": torch.zeros(6, 2, 1, 1)}
    rows = {"observation": seen, "seat": torch.arange(6) % 2}
    learner.networks.rows.update_statistics(lambda: rows, learner.normalise, Ranks(trainer().strategy))
    row = learner.networks.rows.observation(seen, torch.ones(6, 2), torch.arange(6) % 2)[0]
    assert row[:4].tolist() == [0, -1, 0, 1]
