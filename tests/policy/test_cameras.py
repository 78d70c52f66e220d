import gc
import io
from contextlib import closing
from dataclasses import dataclass

import gymnasium
import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium.spaces import Box
from PIL import Image
from torch import nn
from torch.testing import assert_close

import lit_tennis
from lit_tennis.core.errors import UserError
from lit_tennis.core.seeds import Stream, derive_seeds
from lit_tennis.envs import Gymnasium
from lit_tennis.envs.spaces import as_spaces
from lit_tennis.learning.batches import as_batch, pictures_in
from lit_tennis.learning.images import ImageInput, pictures_of, shifted
from lit_tennis.policy import Patches, PictureEncoder, RunningStatistics
from lit_tennis.policy.cameras import Camera, PatchLayers
from lit_tennis.policy.player import Player
from lit_tennis.policy.resize import shrinking
from lit_tennis.runs.store import Store
from tests.envs.drawn import FORMS, Cockpit, Lookouts, Spot, draw, spots
from tests.helpers import artifact, checkpoint, reuse_empty_store, saved_steps, train

ACTIONS = Box(-1, 1, (1,))


def briefly(task, model=None, **data):
    small = {"task": task, "max_frames": 96, "random_frames": 48, "updates_per_frame": 1 / 8, "batch_size": 8}
    return train({"normalise": RunningStatistics()} | (model or {}), small | data)


def small_picture(picture, size=32, **space):
    spaces = as_spaces(Box(**{"low": 0, "high": 255} | space, shape=picture.shape, dtype=picture.dtype), ACTIONS, None)
    [layout] = spaces.shrunk(size).pictures.values()
    return shrinking(spaces, size)(np.float32(picture).ravel()).reshape(layout["shape"])


def test_shrinking_averages_as_pillow_does_whatever_the_form():
    picture = np.random.default_rng(0).integers(256, size=(48, 96, 3), dtype=np.uint8)
    small = small_picture(picture, size=23)
    assert np.abs(small.transpose(1, 2, 0) - Image.fromarray(picture).reduce(3)).max() <= 1
    assert (small_picture(FORMS["first"](picture), 23) == small).all()
    assert (small_picture(FORMS["grey"](picture), 23) == small[:1]).all()
    assert np.abs(127.5 * (small_picture(FORMS["floats"](picture), 23, low=-1, high=1) + 1) - small).max() <= 0.501
    assert (small_picture(FORMS["stack"](picture), 23)[:3] == small).all()
    uneven = small_picture(picture[:37, :53])
    assert uneven.shape == (3, 24, 40) and uneven.mean() == pytest.approx(picture[:37, :53].mean(), abs=0.1)


@pytest.mark.parametrize(("space", "message"), [(Box(0, 1, (8, 8, 8)), "set data.task.channels to first or last")])
def test_a_picture_that_cannot_be_read_says_what_to_set(space, message):
    with pytest.raises(UserError, match=message):
        as_spaces(space, ACTIONS, None)


def test_the_setting_decides_where_the_channels_are():
    shapes = [
        as_spaces(Box(0, 1, (24, 32, 40)), ACTIONS, None, channels=each).shrunk(64).pictures[()]["shape"]
        for each in ("first", "last")
    ]
    assert shapes == [[24, 32, 40], [40, 24, 32]]


def test_patches_are_two_convolutions():
    layers, pictures = PatchLayers(3, 16, 24, 5, 7), torch.randn(2, 3, 16, 24)
    fine = nn.functional.conv2d(pictures, layers.fine.weight.view(5, 3, 4, 4), layers.fine.bias, stride=4).relu()
    kernel = layers.coarse.weight.view(7, 2, 2, 5).permute(0, 3, 1, 2)
    expected = nn.functional.conv2d(fine, kernel, layers.coarse.bias, stride=2).relu()
    assert_close(layers(pictures), expected.permute(0, 2, 3, 1).flatten(1))


def test_the_quick_preparation_is_the_policys_own_with_a_shift():
    camera, frames = (
        Camera(0, [2, 48, 24], 3, Patches(), True),
        torch.randint(256, (50, 3, 2 * 48 * 24), dtype=torch.uint8),
    )
    camera.observe(frames, lambda each: each)
    plain, draws = camera.normalised(frames.float()), 2 * torch.rand(50, 2) - 1
    assert_close(plain.view(50, 3, -1).square().mean((0, 2)), torch.ones(3))
    moves = (draws * torch.tensor([2.499, 1.499])).round().long()
    assert {tuple(each) for each in moves.tolist()} >= {(-2, 1), (0, 0)}
    expected = torch.stack(
        [nn.functional.pad(each, [-x, x, -y, y]) for each, (y, x) in zip(plain, moves.tolist(), strict=True)]
    )
    assert_close(shifted(plain, moves), expected)
    assert_close(pictures_of([ImageInput("eye", 0, camera, 0)], {"eye": frames[:, None]}, draws), expected.flatten(1))


@pytest.mark.parametrize(
    ("task", "model"), [(Spot, {}), (Cockpit, {}), (Cockpit, {"critic_only": ["place"]}), (spots, {})]
)
def test_the_actor_learns_from_what_the_policy_sees(task, model):
    learner = briefly(task, model)
    storage, networks = learner.trainer.datamodule.sampling.replay.storage, learner.networks
    rows = storage.get(storage.drawable()).to_dict()
    batch = as_batch(rows, networks.rows)._replace(**pictures_in(rows, networks.rows.images, slice(None)))
    learnt_from = learner.actor(networks.with_image_features(batch).observation).tanh()[:6]

    env, policy = (Spot if task is spots else task)(), Player(networks.live.exported())
    [seed] = derive_seeds(0, Stream.TRAINING, 0, 0, count=1)
    seen = [env.reset(seed=seed)[0], *(env.step(np.zeros(2))[0] for _ in range(5))]
    assert_close(learnt_from, torch.tensor(np.array([policy(each) for each in seen])), atol=1e-5, rtol=0)
    assert learnt_from.std(0).min() > 1e-4


def test_the_critics_alone_train_the_encoder_and_the_compiled_round_does_the_same(whole_rounds):
    def encoder(**model):
        return nn.utils.parameters_to_vector(
            briefly(Spot, model, batch_size=96, random_frames=96, max_frames=128).networks.vision.parameters()
        )

    eager = encoder()
    assert not torch.allclose(eager, encoder(critic_lr=1e-12), atol=1e-4)
    assert_close(encoder(critic_lr=1e-12), encoder(critic_lr=1e-12, actor_lr=0.1))
    assert (encoder(compile=True) - eager).abs().mean() < 1e-6
    assert whole_rounds


@pytest.mark.parametrize("form", ["first", "grey", "floats", "stack"])
def test_any_form_trains_and_is_stored_once_and_bytes_as_bytes(form):
    learner = briefly(Gymnasium("tests.envs.drawn:Spot", options={"form": form}))
    steps = learner.trainer.datamodule.sampling.replay.state_dict()["steps"]
    size = {"grey": 1, "stack": 6, "floats": 3 * 4}.get(form, 3)
    assert steps["observation"]["observation"].untyped_storage().nbytes() == (96 + 16) * size * 24 * 40
    assert learner.policy.history == (1 if form == "stack" else 3) and learner.updates


def test_a_task_that_only_renders_is_drawn_once_for_each_decision():
    env = Gymnasium("tests.envs.drawn:Spot", pixels=True, action_repeat=3).make([0])
    game = env.envs[0].unwrapped
    env.begin()
    before = game.drawings
    seen = env.play(np.zeros((1, 1, 2), np.float32)).outcome.observation
    assert game.drawings == before + 1
    assert (seen == draw(game.place, 50, 70).ravel()).all()
    with pytest.raises(UserError, match="has no render mode rgb_array"):
        Gymnasium("tests.envs.goals:Seek", pixels=True).make([0])


def test_mujoco_goes_on_drawing_after_another_copy_has_closed():
    task = Gymnasium("InvertedPendulum-v5", pixels=True, options={"width": 32, "height": 32})
    try:
        env = task.make([0])
    except UserError as error:
        pytest.skip(str(error))
    with closing(env):
        first = env.begin()
        task.make([1]).close()
        gc.collect()
        env.reseed([0])
        assert first.any() and (env.begin() == first).all()


def test_a_team_with_cameras_trains_in_mixed_precision_and_exports():
    learner = train(
        {"centralised": True}, {"task": Lookouts, "max_frames": 48, "random_frames": 24}, precision="bf16-mixed"
    )
    policy, (seen, _) = Player(learner.networks.live.exported()), Lookouts().reset(seed=0)
    policy.save("team.onnx")
    expected, found = policy(seen), lit_tennis.load("team.onnx")(seen)
    assert learner.updates and all(found[agent] == pytest.approx(expected[agent], abs=1e-5) for agent in seen)


@dataclass
class Convolution(PictureEncoder):
    def layers(self, channels, height, width):
        return nn.Sequential(nn.Conv2d(channels, 4, 5, stride=3), nn.BatchNorm2d(4), nn.ReLU())


@pytest.mark.parametrize("is_imported", [True, False])
def test_exports_take_the_cameras_own_frames(is_imported):
    saved = briefly(Spot, {"encoder": Convolution()}).networks.live.exported()
    saved.description["encoder"]["class_path"] += "" if is_imported else "Elsewhere"
    policy, frames = Player(saved), [draw(place) for place in np.linspace([-1, 1], [1, 0], 4)]
    expected = np.array([policy(each) for each in frames])
    for name in ("policy.pt", "policy.onnx", "policy.pt2")[: 2 + is_imported]:
        policy.save(name)
        loaded = lit_tennis.load(name)
        assert np.array([loaded(each) for each in frames]) == pytest.approx(expected, abs=1e-5)

    script, session = torch.jit.load("policy.pt"), onnxruntime.InferenceSession("policy.onnx")
    state = np.zeros((1, session.get_inputs()[1].shape[1]), np.float32)
    for frame, action in zip(frames, expected, strict=True):
        found, state = session.run(None, {"observation": frame[None], "state": state})
        assert found[0] == pytest.approx(action, abs=1e-5)
        assert script(torch.from_numpy(frame)).numpy() == pytest.approx(action, abs=1e-5)


def test_a_run_shows_what_it_sees_resumes_and_records(cli, all_artifacts):
    brief = ["--run.max_frames=64", "--data.random_frames=32", "--data.batch_size=8", "--data.updates_per_frame=0.1"]
    cli.fit("--task=tests.envs.drawn:Spot", "--data.task.pixels=true", *brief, config="d4pg_auto")
    sight = np.asarray(Image.open(io.BytesIO(artifact("sight.png").read_bytes())))
    assert (sight[0, 0] == (10, 20, 90)).all() or (sight[-1, 0] == (10, 20, 90)).all()
    assert sight[..., 0].max() > 200
    first = saved_steps()["observation"]["observation"]
    cli("fit", "--resume=latest", "--run.max_frames=96")
    assert torch.equal(saved_steps()["observation"]["observation"][:64], first) and checkpoint()["updates"] == 6
    assert "data.picture_size" in cli.error("fit", "--resume=latest", "--data.picture_size=16")
    cli("evaluate", artifact("last.ckpt"), "--task=tests.envs.drawn:Spot", "--episodes=1")
    cli("record", "latest", "--episodes=2")
    cli(
        "fit",
        "--data.demonstrations=demonstrations",
        "--run.max_frames=0",
        "--run.offline_updates=2",
        "--model.compile=false",
    )
    assert "a picture of (24, 40, 3)" in cli.error("evaluate", "latest", "--task=tests.envs.drawn:Spot")


@pytest.mark.slow
def test_workers_shrink_their_own_pictures():
    steps = briefly(Gymnasium("tests.envs.drawn:Cockpit"), actors=2).trainer.datamodule.sampling.replay.steps
    for wide, place in zip(
        *(steps.observation[key][: len(steps), 0].numpy() for key in ("wide", "place")), strict=True
    ):
        assert (wide == FORMS["first"](draw(place)).ravel()).all()


def test_car_racing_works_as_it_comes():
    learner = briefly("CarRacing-v3", max_frames=24, random_frames=8)
    env = gymnasium.make("CarRacing-v3")
    assert learner.updates and env.action_space.contains(
        Player(learner.networks.live.exported())(env.observation_space.sample())
    )


def test_the_defaults_learn_from_pictures():
    reuse_empty_store()
    lit_tennis.train(Spot, max_frames=1_600, data={"gamma": 0.5, "history": 1})
    assert Store().find("latest").data.metrics["eval/fresh_score"] > -1.5  # the best blind policy scores -3
