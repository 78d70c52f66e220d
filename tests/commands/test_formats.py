"""Files that earlier releases wrote. Never regenerate them: later releases must open these very files."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

from lit_tennis.core.yaml_files import read_settings
from lit_tennis.learning import D4PG, Learner
from lit_tennis.runs.store import Store
from lit_tennis.runs.tracker import Tracker
from tests.helpers import assert_identical, checkpoint, reuse_empty_store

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


@pytest.mark.parametrize("folder", [RELEASE_0_1, RELEASE_0_2], ids=lambda folder: folder.name)
def test_format_1_resumes_whole(folder, cli):
    before = put_in_the_store(folder)
    cli("fit", "--resume=latest")
    after = checkpoint()
    for key in ("state_dict", "updates", "global_step"):
        assert_identical(after[key], before[key])
    [ours], [theirs] = (saved["Experience"]["ranks"] for saved in (after, before))
    assert_identical(as_far_as_in(theirs, ours), theirs)
    assert_identical(*([each["state"] for each in saved["optimizer_states"]] for saved in (after, before)))
    assert_identical(*(saved["callbacks"]["Run"]["best_weights"] for saved in (after, before)))
    cli("fit", "--resume=latest", "--run.max_frames=400")
    assert checkpoint()["updates"] > before["updates"]


@pytest.mark.parametrize("source", ["--resume=latest", f"--ckpt_path={RELEASE_0_2 / 'last.ckpt'}"])
def test_a_released_run_goes_on_as_that_release_went_on(source, cli):
    put_in_the_store(RELEASE_0_2)
    cli("fit", source, "--run.max_frames=160")
    expected = torch.load(RELEASE_0_2 / "policy_at_160_frames.pt")
    assert_close(checkpoint()["policy"], expected, atol=1e-3, rtol=0)  # each kind of CPU rounds in its own way
    assert checkpoint()["support"][-1] == pytest.approx(0.4)


def test_a_released_checkpoint_loads_with_or_without_its_config():
    with_config = Learner.load_from_checkpoint(RELEASE_0_2 / "last.ckpt")
    alone = Learner.load_from_checkpoint(shutil.copy(RELEASE_0_2 / "last.ckpt", "alone.ckpt"))
    assert (with_config.algorithm.v_max, with_config.hparams.tau) == (0.4, 0.04)
    assert isinstance(alone.algorithm, D4PG)
    for learner in (with_config, alone):
        assert_identical(learner.agent.policy_weights(), torch.load("alone.ckpt")["policy"])


def test_a_released_policy_plays_and_exports(cli):
    assert json.loads(cli("evaluate", RELEASE_0_2 / "policy.pt", "--episodes=2", "--json").out)["episodes"] == 2
    cli("watch", RELEASE_0_2 / "policy.pt", "--steps=5")
    cli("export", RELEASE_0_2 / "policy.pt")
    rows = torch.randn(4, 24)
    assert_close(torch.jit.load("policy.pt")(rows), torch.jit.load(RELEASE_0_2 / "policy.pt")(rows))
