"""Discrete, integer and mixed actions. The tasks themselves refuse an action that is not theirs, or is masked."""

from functools import partial

import gymnasium
import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium.spaces import Dict, Discrete, MultiBinary
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from torch.testing import assert_close

import lit_tennis
from lit_tennis.core.errors import UserError
from lit_tennis.envs import Gymnasium
from lit_tennis.evaluate import evaluate
from lit_tennis.experience import Gaussian, SelfPlay
from lit_tennis.experience.playing.evaluation import Evaluation
from lit_tennis.learning import TD3
from lit_tennis.learning.batches import Batch
from lit_tennis.policy.exporting import export, load_exported
from lit_tennis.policy.player import Player
from tests.envs.choices import SPACES, Anything, Doors, Hall
from tests.envs.drawn import Spot
from tests.envs.goals import Seek
from tests.helpers import assert_identical, checkpoint, stored_rows, train, training_state

BRIEFLY = {"max_frames": 192, "updates_per_frame": 0.125}


def exported(task, model=None, **data):
    return train(model, BRIEFLY | {"task": task} | data).networks.live.exported()


@pytest.mark.parametrize("kind", SPACES)
def test_every_space_is_played_and_exported_as_the_task_takes_it(kind, tmp_path):
    policy, rows = Player(exported(partial(Anything, kind))), 3 * torch.randn(6, 2)
    actions = [policy(row) for row in rows]
    assert all(map(SPACES[kind].contains, actions))
    policy.save("policy.pt")
    expected = np.stack([np.hstack([*each["a"], each["z"]]) if kind == "mixed" else each for each in actions])
    given = torch.jit.load("policy.pt")(rows).numpy()  # with torch alone
    assert given.dtype == (np.float32 if kind == "mixed" else np.int64)
    np.testing.assert_allclose(given, expected.reshape(given.shape), atol=1e-5)
    assert given.shape == {"one": (6,), "mixed": (6, 5)}.get(kind, (6, 2))


@pytest.mark.parametrize("where", ["observation", "info", "method"])
def test_no_masked_action_is_played_or_enters_a_target(where):
    learner = train({"algorithm": TD3(target_noise=9, target_noise_clip=9)}, BRIEFLY | {"task": partial(Doors, where)})
    batch, shown = Batch(**stored_rows(learner)), []
    assert set(batch.action.argmax(1).tolist()) == {0, 1, 2, 3}
    with learner.target_critics.register_forward_hook(lambda _, inputs, __: shown.append(inputs[1])):
        learner.critic_target(batch)
    assert (batch.next_observation[:, -4:][shown[0] > 0] == 1).all() and (shown[0] > 0).sum(1).eq(1).all()
    assert len(learner.trainer.datamodule.evaluating.fresh(4).scores(learner.networks.live.player())) == 4


def test_the_targets_noise_leaves_whole_actions_alone():
    learner = train({"algorithm": TD3(target_noise=9, target_noise_clip=0.1)}, BRIEFLY | {"task": Anything})
    rows, shown = stored_rows(learner), []
    with learner.target_critics.register_forward_hook(lambda _, inputs, __: shown.append(inputs[1])):
        for noise in (None, torch.ones_like(rows["action"])):
            learner.critic_target(Batch(**rows, white_noise=noise))
    assert (shown[0] != shown[1]).any(0).tolist() == [True] * 2 + [False] * 6
    assert_close((whole := 4.5 * (shown[0][:, 2] + 1)), whole.round())


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("where", ["info", "method"])
def test_a_vector_environments_masks_hold(mode, where):
    data = BRIEFLY | {"task": lambda: SyncVectorEnv([partial(Doors, where)] * 3, autoreset_mode=mode)}
    if (mode, where) == (AutoresetMode.SAME_STEP, "method"):
        with pytest.raises(UserError, match="last mask"):
            train(data=data)
        return
    rows = stored_rows(train(data=data))
    assert (rows["observation"][:, -4:][rows["action"] > 0] == 1).all()
    assert 0.4 < rows["observation"][:, -4:].mean() < 0.7


def test_it_learns_the_best_door_that_is_open_and_compiled_code_does_the_same(whole_rounds):
    data = {"task": Doors, "gamma": 0.0, "max_frames": 1500, "updates_per_frame": 1}
    policy = Player(train({"compile": True, "actor_lr": 0.005}, data).networks.live.exported())
    assert sum(whole_rounds) > 1000
    masks = np.array([[1, 0, 1, 0], [1, 1, 0, 0], [0, 1, 0, 1], [1, 0, 0, 0]])
    assert policy.predict(np.ones((4, 1)), action_masks=masks)[0].tolist() == [2, 1, 3, 0]
    eager, fast = (
        train({"compile": each, "precondition": False}, BRIEFLY | {"task": Anything}) for each in (False, True)
    )
    assert_close(fast.state_dict(), eager.state_dict(), atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize(
    ("fault", "message"),
    [("empty", "at frame 4, the action mask of the task allows nothing"), ("long", r"after frame 2, .* shape \(5,\)")],
)
def test_a_bad_mask_is_named_with_its_step(fault, message):
    with pytest.raises(UserError, match=message):
        train(data={"task": partial(Doors, fault=fault)})


def test_a_policy_asks_for_the_mask_that_it_needs():
    policy = Player(exported(Doors))
    with pytest.raises(UserError, match="pass action_masks"):
        policy(np.ones(1))
    with pytest.raises(UserError, match="allows nothing"):
        policy(np.ones(1), action_masks=np.zeros(4))
    with pytest.raises(UserError, match="without action masks"):
        Player(exported(partial(Anything, "one")))(np.ones(2), action_masks=np.ones(3))


@pytest.mark.parametrize(("task", "model", "format"), [(Doors, {}, "onnx"), (Hall, {"centralised": True}, "pt2")])
def test_a_traced_export_with_a_history_plays_as_the_policy_does(task, model, format, tmp_path):
    saved = exported(task, model, history=2)
    (tmp_path / "policy").write_bytes(export(saved, format))
    ours, theirs = (
        Evaluation(Gymnasium("x").use(task), [0, 1], 6).scores(each)
        for each in (saved, load_exported(tmp_path / "policy"))
    )
    assert ours == pytest.approx(theirs, abs=1e-4)


def test_a_team_takes_masks_by_agent_and_rivals_play_themselves():
    policy, env = Player(exported(Hall, {"centralised": True})), Hall()
    seen, infos = env.reset(seed=0)
    for _ in range(5):
        masks = {agent: info["action_mask"] for agent, info in infos.items() if info}
        seen, *_, infos = env.step(policy(seen, action_masks=masks))
    assert not env.agents
    assert train(data=BRIEFLY | {"task": partial(Hall, host=False), "self_play": SelfPlay(64, 32)}).updates == 8


def test_pictures_and_goals_take_discrete_actions():
    def stepped(task):
        env = task()
        moves = np.float32([[-1], [0], [1]]) * env.action_space.high
        return gymnasium.wrappers.TransformAction(env, moves.__getitem__, gymnasium.spaces.Discrete(3))

    for task in (Spot, Seek):
        learner = train(data=BRIEFLY | {"task": partial(stepped, task), "picture_size": 8})
        assert learner.trainer.datamodule.sampling.replay.has_hindsight == (task is Seek)
        assert Player(learner.networks.live.exported())(task().reset(seed=0)[0]) in range(3)


def test_a_run_resumes_whole_is_recorded_and_learns_from_the_recording(cli, all_artifacts):
    options = ["--task=tests.envs.choices:Doors", "--data.updates_per_frame=0.05", "--run.max_frames=320"]
    cli.fit(*options, config="d4pg_auto")
    cli("record", "latest", "--episodes=6", "--noise=0.5")
    cli.fit(*options, "--data.demonstrations=demonstrations", "--run.name=taught", config="d4pg_auto")
    saved = training_state(checkpoint())
    cli("fit", "--resume=taught")
    resumed = training_state(checkpoint())
    for state in (saved, resumed):  # a Gymnasium task cannot be saved, so its open episode ends
        del state["experience"]["ranks"][0]["chains"]
    assert_identical(resumed, saved)
    assert lit_tennis.load("taught")(np.ones(1), action_masks=[False, True, False, False]) == 1


@pytest.mark.parametrize("task", [Doors, partial(Anything, "mixed")])
def test_unitys_file_has_the_ports_of_mlagents_own_and_follows_any_mask(task):
    session = onnxruntime.InferenceSession(export(exported(task), "mlagents"))
    branches, continuous = ([4], 0) if task is Doors else ([2, 3], 3)
    inputs, outputs = (
        {each.name: each.shape for each in ports} for ports in (session.get_inputs(), session.get_outputs())
    )
    assert inputs == {"obs_0": ["batch", 2 if continuous else 1], "action_masks": ["batch", sum(branches)]}
    assert outputs["discrete_actions"] == outputs["deterministic_discrete_actions"] == ["batch", len(branches)]
    assert outputs.get("continuous_actions") == (["batch", continuous] if continuous else None)
    wanted = np.stack([np.arange(6) % options for options in branches], 1)
    masks = np.hstack(
        [np.eye(options, dtype=np.float32)[each] for options, each in zip(branches, wanted.T, strict=True)]
    )
    given = {"obs_0": np.ones((6, inputs["obs_0"][1]), np.float32), "action_masks": masks}
    chosen, shape = session.run(["discrete_actions", "discrete_action_output_shape"], given)
    assert (chosen.dtype, chosen.tolist(), shape.tolist()) == (np.int64, wanted.tolist(), [branches])


def test_an_agents_choice_answers_to_its_own_value_alone():
    learner = train({"centralised": True}, BRIEFLY | {"task": Hall})
    rows = stored_rows(learner)
    batch = Batch(**{name: each[rows["observation"][:, -1] == 0] for name, each in rows.items()})
    learner.zero_grad()
    learner.choice_loss(batch._replace(white_noise=torch.randn_like(batch.action))).backward()
    guests, host = (member.actor.parameters() for member in learner.policy.members)
    assert all(each.grad.any() for each in guests) and not any(each.grad.any() for each in host)


def test_an_option_is_drawn_for_comparison_more_often_the_higher_its_output():
    """With noise of deviation 2 on each, an output that trails by 2 wins with a chance of Φ(-1 / √2)."""
    head = train(data=BRIEFLY | {"task": Gymnasium("CartPole-v1")}).networks.head
    noise = torch.randn(10_000, 2, generator=torch.Generator().manual_seed(0))
    drawn = head.alternative(torch.tensor([0.0, 2.0]).expand_as(noise), noise, None)
    assert (drawn[:, 0] > 0).float().mean() == pytest.approx(0.24, abs=0.015)


def test_godots_file_gives_a_logit_for_each_option():
    saved, rows = exported(partial(Anything, "one")), np.random.default_rng(0).normal(0, 3, (9, 2)).astype(np.float32)
    given = {"obs": rows, "state_ins": np.zeros(9, np.float32)}
    logits, _ = onnxruntime.InferenceSession(export(saved, "godot")).run(None, given)
    assert (logits.argmax(1) - 1).tolist() == Player(saved)(rows).tolist()


class Turret(gymnasium.Env):
    """Its keys are not declared in sorted order, and it allows only one option of each choice."""

    action_space = Dict([("move", Discrete(3)), ("fire", Discrete(2))])
    metadata, render_mode = {"render_modes": ["rgb_array"]}, "rgb_array"

    def __init__(self, where):
        masks = [("action_mask", Dict([("move", MultiBinary(3)), ("fire", MultiBinary(2))]))]
        self.where, self.observation_space = where, Dict([("x", Discrete(2)), *masks * (where == "observation")])

    def reset(self, *, seed=None, options=None):
        mask = {"action_mask": {"move": np.int8([0, 0, 1]), "fire": np.int8([1, 0])}}
        return ({"x": 0} | mask, {}) if self.where == "observation" else ({"x": 0}, mask)

    def step(self, action):
        assert action == {"move": 2, "fire": 0}
        return self.reset()[0], 1, True, False, self.reset()[1]

    def render(self):
        return np.zeros((8, 8, 3), np.uint8)


@pytest.mark.parametrize(
    "task",
    [
        Gymnasium("turret").use(partial(Turret, "observation")),
        Gymnasium("turret", pixels=True).use(lambda **_: Turret("observation")),
        Gymnasium("turret").use(lambda: SyncVectorEnv([partial(Turret, "info")] * 2)),
    ],
)
def test_a_mask_of_named_parts_holds(task):
    assert evaluate("random", task=task, episodes=8)[0]["score"] == 1


def test_a_mask_refuses_an_action_repeat():
    with pytest.raises(UserError, match="action_repeat must be 1"):
        Gymnasium("doors", action_repeat=2).use(partial(Doors, "info")).make([0])


@pytest.mark.parametrize(("scale", "epsilon"), [(0.0, 0), (0.2, 0.1), (0.5, 0.25), (9.0, 1)])
def test_the_chance_of_a_random_option_is_half_the_noises_scale(scale, epsilon):
    fixed = {"actor_lr": 1e-30, "normalise": None}
    data = {"task": Gymnasium("CartPole-v1", courts=50), "noise": Gaussian(scale), "random_hold": 1}
    learner = train(fixed, data | {"random_frames": 0, "max_frames": 4_000, "updates_per_frame": 0.001})
    rows = stored_rows(learner)
    differs = (learner.policy(rows["observation"]).argmax(1) != rows["action"].argmax(1)).float().mean()
    assert differs == pytest.approx(epsilon / 2, abs=0.02)  # half of the random options are the policy's own
