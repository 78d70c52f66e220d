"""What the user gave is what runs."""

import csv
import signal
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import pytest
import torch
from pytorch_lightning.callbacks import ModelCheckpoint
from torch.optim import SGD, Adam, AdamW

import lit_tennis
from lit_tennis.core.yaml_files import read_settings
from lit_tennis.experience import Experience
from lit_tennis.learning import Learner
from lit_tennis.runs import Run
from tests.envs.own import Reach
from tests.helpers import SMALL_SETTINGS, artifact, checkpoint, reuse_empty_store, trainer


@pytest.mark.parametrize(
    ("settings", "lr", "decay"),
    [
        ({"optimizer": partial(AdamW, weight_decay=0.1)}, 5e-4, 0.1),
        ({"optimizer": partial(AdamW, weight_decay=0, lr=0.2), "weight_decay": 0.3}, 0.2, 0),
        ({"optimizer": AdamW, "weight_decay": 0}, 5e-4, 0),
        ({"optimizer": SGD}, 5e-4, 0),
        ({"optimizer": SGD, "weight_decay": 0.01}, 5e-4, 0.01),
        ({"optimizer": lambda weights: Adam(weights, lr=1e-3)}, 1e-3, 0),
        ({}, 5e-4, 0.01),
    ],
)
@pytest.mark.filterwarnings("ignore:Nothing was learnt")
def test_an_optimiser_keeps_what_it_was_given(settings, lr, decay):
    (own := trainer()).fit(Learner(compile=False, **settings), Experience(Reach, max_frames=1))
    [group] = own.optimizers[0].param_groups
    assert (group["lr"], group["weight_decay"]) == (lr, decay)


def test_so_does_one_on_the_command_line_beside_a_presets_decay(cli):
    cli.fit("--model.optimizer=AdamW", "--model.optimizer.weight_decay=0.1", "--run.max_frames=32")
    assert checkpoint()["optimizer_states"][0]["param_groups"][0]["weight_decay"] == 0.1


def test_a_trained_policy_learns_from_its_first_batches(cli):
    cli.fit("--task=tests.envs.own:Reach", "--run.max_frames=288", config="d4pg_auto")
    cli("fit", "--task=tests.envs.own:Reach", "--init=latest", "--run.max_frames=160", "--model.compile=false")
    assert checkpoint()["updates"] == 32


def test_a_run_that_ends_in_its_warm_up_says_so_and_still_saves_and_records_auto():
    reuse_empty_store()
    best, run = ModelCheckpoint("best", monitor="eval/score", mode="max"), Run(eval_every=64, final_episodes=0)
    data = Experience(Reach, max_frames=128)
    with pytest.warns(UserWarning, match="Nothing was learnt"):
        trainer(callbacks=[run, best], enable_checkpointing=True).fit(Learner(compile=False), data)
    assert Learner.load_from_checkpoint(best.best_model_path).policy(torch.zeros(6)).shape == (4,)
    recorded = read_settings(artifact("config.yaml"))["data"]
    for name in ("random_frames", "history", "batch_size", "recency", "gamma", "n_step"):
        assert recorded[name] == getattr(data, name) == "auto"


@pytest.mark.parametrize("fails", [False, True])
def test_the_callers_signal_handlers_are_back(fails):
    class Task(Reach):
        def step(self, action):
            assert not fails
            return super().step(action)

    reuse_empty_store()
    signal.signal(signal.SIGHUP, lambda *_: None)
    before = [signal.getsignal(each) for each in signal.valid_signals()]
    with pytest.raises(AssertionError) if fails else nullcontext():
        lit_tennis.train(Task, max_frames=288, **SMALL_SETTINGS)
    assert [signal.getsignal(each) for each in signal.valid_signals()] == before


def test_a_seed_that_was_run_twice_counts_once(cli):
    for seed in (1, 2, 1):
        cli.fit("--run.max_frames=32", f"--seed_everything={seed}")
    cli("compare", "--output=table.csv")
    assert [row["runs"] for row in csv.DictReader(Path("table.csv").read_text().splitlines())] == ["2"]
