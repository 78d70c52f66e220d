"""Files that earlier releases wrote. Never regenerate them: later releases must open these very files."""

import importlib
import json
import re
import shutil
import tarfile
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from torch.testing import assert_close

import lit_tennis
from lit_tennis.cli.arguments import build_from
from lit_tennis.core.migrations.configs import drop_switches
from lit_tennis.core.yaml_files import read_settings
from lit_tennis.envs import Gymnasium
from lit_tennis.experience import Experience
from lit_tennis.experience.replay.buffer import Replay
from lit_tennis.experience.replay.steps import Steps
from lit_tennis.experience.replay.storage import FinishedRows
from lit_tennis.learning import D4PG, Learner
from lit_tennis.learning.batches import as_batch
from lit_tennis.policy.saving import input_shape
from lit_tennis.runs.policies import find_policy
from lit_tennis.runs.store import Store
from lit_tennis.runs.tracker import Tracker
from tests.envs.drawn import Grid, Spot
from tests.envs.goals import Seek
from tests.envs.own import Reach
from tests.helpers import artifact, assert_identical, checkpoint, reuse_empty_store, steps_of, trainer

RELEASE_0_1, RELEASE_0_2 = (Path(__file__).with_name(name) for name in ("format_1", "release_0_2"))


def put_in_the_store(folder):
    reuse_empty_store()
    tracker = Tracker(Store(), experiment="lit-tennis", name="released", tags={}, resume=None)
    tracker.log_config(read_settings(folder / "config.yaml"))
    shutil.copy(folder / "config.yaml", tracker.folder)
    saved = torch.load(folder / "last.ckpt")
    assert saved["format_version"] == 1
    saved["callbacks"]["Run"]["run_id"] = tracker.id
    torch.save(saved, tracker.folder / "last.ckpt")
    tracker.finish("FINISHED")
    return saved


def as_far_as_in(old, new):
    """Without the keys that later formats have added."""
    if isinstance(old, list):
        return [as_far_as_in(*pair) for pair in zip(old, new, strict=True)]
    return {key: as_far_as_in(old[key], new[key]) for key in old} if isinstance(old, dict) else new


def assert_kept(new, old):
    assert_identical(as_far_as_in(old, new), old)


def assert_same_rows(ours, theirs, learner):
    """As the networks are given them: those that were stored, oldest first, and then those that were open."""
    finished, stored, cursor = FinishedRows([ours["replay"]["finished"]]), theirs["replay"], theirs["replay"]["cursor"]
    encoder = learner.networks.rows
    encoder.inputs = [each._replace(normaliser=torch.nn.Identity()) for each in encoder.inputs]
    rows = as_batch(
        finished.rows(torch.arange(len(finished)), Steps(learner.networks.spaces, 1, torch.device("cpu"))), encoder
    )
    for place, (name, column) in enumerate(rows.tensors().items()):
        still_open = [worker["rows"][place] for worker in theirs["transitions"]]
        assert column.equal(torch.cat([stored["rows"][name].roll(-cursor, 0), *still_open])), name
    if priorities := stored["priorities"]:
        mass = priorities["mass"].roll(-cursor)
        assert ours["replay"]["priorities"]["finished"][: len(mass)].equal(mass)


def networks(saved):
    return {
        re.sub(r"^(agent|networks)\.", "", key).replace("foresight.", "dynamics."): value
        for key, value in saved["state_dict"].items()
        if "return_scale" not in key
    }


@pytest.mark.parametrize("folder", [RELEASE_0_1, RELEASE_0_2], ids=lambda folder: folder.name)
def test_format_1_resumes_whole(folder, cli):
    before = put_in_the_store(folder)
    cli("fit", "--resume=latest")
    after = checkpoint()
    assert_kept(networks(after), networks(before))
    for key in ("updates", "global_step"):
        assert_identical(after[key], before[key])
    [ours], [theirs] = (saved["Experience"]["ranks"] for saved in (after, before))
    assert_kept(ours["episodes"], theirs["episodes"])
    assert_same_rows(ours, theirs, Learner.load_from_checkpoint(artifact("last.ckpt")))
    assert_identical(*([each["state"] for each in saved["optimizer_states"]] for saved in (after, before)))
    assert_kept(*(saved["callbacks"]["Run"]["best_weights"] for saved in (after, before)))
    cli("fit", "--resume=latest", "--run.max_frames=400")
    assert checkpoint()["updates"] > before["updates"]


def test_a_released_checkpoint_goes_on_outside_its_store(cli):
    cli("fit", f"--ckpt_path={RELEASE_0_2 / 'last.ckpt'}", "--run.max_frames=160")
    assert checkpoint()["updates"] > torch.load(RELEASE_0_2 / "last.ckpt")["updates"]
    assert checkpoint()["support"][-1] == pytest.approx(0.4)


def test_a_released_checkpoint_loads_with_or_without_its_config():
    with_config = Learner.load_from_checkpoint(RELEASE_0_2 / "last.ckpt")
    alone = Learner.load_from_checkpoint(shutil.copy(RELEASE_0_2 / "last.ckpt", "alone.ckpt"))
    assert (with_config.algorithm.v_max, with_config.hparams.tau) == (0.4, 0.04)
    assert isinstance(alone.algorithm, D4PG)
    for learner in (with_config, alone):
        assert_kept(learner.networks.live.weights(), torch.load("alone.ckpt")["policy"])


def test_a_released_policy_plays_and_exports(cli):
    assert json.loads(cli("evaluate", RELEASE_0_2 / "policy.pt", "--episodes=2", "--json").out)["episodes"] == 2
    cli("watch", RELEASE_0_2 / "policy.pt", "--steps=5")
    cli("export", RELEASE_0_2 / "policy.pt")
    rows = torch.randn(4, 24)
    assert_close(torch.jit.load("policy.pt")(rows), torch.jit.load(RELEASE_0_2 / "policy.pt")(rows))


@pytest.fixture
def release_0_3():
    """Its store, and beside it some exports and two checkpoints of a plain Trainer's."""
    with tarfile.open(Path(__file__).with_name("release_0_3.tar.xz")) as archive:
        archive.extractall(filter="data")


def config_of_format_2(name):
    """As it is read today, where `auto` stands for the two settings that switched between tasks."""
    config = read_settings(artifact("config.yaml", name))
    for switch, setting in (("n_step_if_endless", "n_step"), ("max_held_actions", "random_hold")):
        if config["data"].pop(switch):
            config["data"][setting] = "auto"
    return config


@pytest.mark.parametrize("name", ["prioritised", "team", "duel", "auto", "tennis"])
def test_format_2_resumes_whole_and_with_its_own_settings(name, release_0_3, cli):
    before, config = torch.load(artifact("last.ckpt", name)), config_of_format_2(name)
    scores = steps_of("eval/score", name)
    cli("fit", f"--resume={name}")
    after = checkpoint(name)
    assert_kept(networks(after), networks(before))
    assert_identical(after["optimizer_states"], before["optimizer_states"])
    for key in ("pool", "frames", "owed"):
        assert_kept(after["Experience"][key], before["Experience"][key])
    [ours], [theirs] = (saved["Experience"]["ranks"] for saved in (after, before))
    assert_same_rows(ours, theirs, Learner.load_from_checkpoint(artifact("last.ckpt", name)))
    assert as_far_as_in(config, read_settings(artifact("config.yaml", name))) == config
    assert steps_of("eval/score", name) == scores

    cli("fit", f"--resume={name}", "--run.max_frames=640")
    assert checkpoint(name)["updates"] > before["updates"]
    assert len(Store().runs()) == 5


def test_the_rows_of_format_2_are_drawn_until_new_steps_replace_them(release_0_3, cli, monkeypatch):
    def sample(self, *arguments, original=Replay.sample, **options):
        rows = original(self, *arguments, **options)
        shares.append((float((rows["slot"] < 0).float().mean()), len(self.storage.finished) / len(self)))
        return rows

    shares = []
    monkeypatch.setattr(Replay, "sample", sample)
    assert "data.gamma was" in cli.error("fit", "--resume=team", "--data.gamma=0.5")
    cli("fit", "--resume=team", "--run.max_frames=1200", "--data.buffer_size=1500")
    drawn, held = torch.tensor(shares).T
    assert held[0] > 0.8 and held[-1] == 0
    assert (drawn - held).mean().abs() < 0.03
    cli("fit", "--resume=team", "--data.gamma=0.5")


def test_the_runs_configs_and_exports_of_format_2_open(release_0_3, cli):
    assert all(name in cli("compare").out for name in ("prioritised", "team"))
    for name in ("prioritised", "team", "duel", "auto"):
        script = torch.jit.load(f"exports/{name}.pt")
        saved = find_policy(name)
        rows = torch.randn(3, *input_shape(saved.description))
        assert_kept(
            find_policy(str(artifact("last.ckpt", name))).weights, torch.load(artifact("last.ckpt", name))["policy"]
        )
        for policy in (name, *Path("exports").glob(f"{name}.*")):
            assert_close(torch.from_numpy(find_policy(str(policy)).act(rows.numpy())), script(rows), atol=1e-4, rtol=0)
        assert json.loads(cli("evaluate", name, "--episodes=2", "--json").out)["episodes"] == 2
        config = config_of_format_2(name)
        assert as_far_as_in(config, build_from([f"--config={artifact('config.yaml', name)}"]).config) == config
    assert (
        json.loads(cli("evaluate", "exports/auto.onnx", "--task=tests.envs.own:Reach", "--json").out)["episode_length"]
        == 7
    )
    cli("fit", "--task=tests.envs.own:Reach", "--config", artifact("config.yaml", "auto"), "--init=auto")


@pytest.mark.parametrize("name", ["frozen.ckpt", "frozen_sgd.ckpt"])
def test_format_2_with_a_frozen_layer_trains_on(name, release_0_3):
    importlib.import_module("tests.learning.test_habits")  # for its network
    before, learner = torch.load(name), Learner.load_from_checkpoint(name)
    settings = {key: value for key, value in before["Experience"]["settings"].items() if not isinstance(value, dict)}
    drop_switches(settings)
    data = Experience(Gymnasium(**before["Experience"]["settings"]["task"]["init_args"]), max_frames=1000, **settings)
    trainer().fit(learner, data, ckpt_path=name)
    assert learner.updates > before["updates"]
    assert not learner.policy.actor.hidden[0].bias.any()


def test_a_config_of_an_earlier_format_keeps_that_formats_defaults():
    Path("own.yaml").write_text("format_version: 2\nmodel: {tau: 0.1}\noptimizer: SGD")
    config = build_from(["--config=own.yaml"]).config
    assert (config["model"]["tau"], config["model"]["scale_rewards"], config["data"]["n_step"]) == (0.1, False, 5)
    assert config["model"]["algorithm"]["init_args"]["v_max"] == 0.5
    assert config["model"]["optimizer"]["class_path"] == "torch.optim.SGD"


@pytest.fixture
def release_0_4():
    """Its store, with a run for each name below, and their exports."""
    with tarfile.open(Path(__file__).with_name("release_0_4.tar.xz")) as archive:
        archive.extractall(filter="data")


@pytest.mark.parametrize(("name", "task"), [("history", Reach), ("goals", Seek), ("pictures", Spot), ("grid", Grid)])
def test_format_3_resumes_whole_and_exports(name, task, release_0_4, cli):
    before = torch.load(artifact("last.ckpt", name))
    assert before["format_version"] == 3
    assert "hush" not in cli("compare", "--output=table.csv").out + Path("table.csv").read_text()
    seen = [task().reset(seed=seed)[0] for seed in range(4)]
    flat = [torch.tensor(gymnasium.spaces.flatten(task().observation_space, each)).float() for each in seen]
    expected = torch.stack([*map(torch.jit.load(f"exports/{name}.pt"), flat)])  # with torch alone

    cli("export", name, "--output=new.onnx")
    for policy in (name, "new.onnx", *Path("exports").glob(f"{name}.*")):
        actions = np.reshape([*map(lit_tennis.load(policy), seen)], expected.shape)
        assert actions == pytest.approx(expected.numpy(), abs=1e-4)

    cli("fit", f"--resume={name}")
    after = checkpoint(name)
    assert_kept(networks(after), networks(before))
    assert_kept(*(saved["callbacks"]["Run"]["best_weights"] for saved in (after, before)))
    assert_identical(*([each["state"] for each in saved["optimizer_states"]] for saved in (after, before)))
    assert_identical(*(saved["Experience"]["ranks"][0]["replay"] for saved in (after, before)))
    assert "hush" not in artifact("config.yaml", name).read_text() + str(after)

    secret = ["--data.task.options.api_key=hush-new"] * (name == "history")
    printed = cli("fit", f"--resume={name}", "--run.max_frames=192", *secret)
    assert checkpoint(name)["updates"] == before["updates"] + 64
    assert ("hindsight replay is on" in printed.err) == (name == "goals")
    assert checkpoint(name)["optimizer_states"][0]["param_groups"][0]["weight_decay"] == 0.01
    assert len(Store().runs()) == 4
