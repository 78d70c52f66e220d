import signal
from pathlib import Path

import psutil
import pytest
import torch
from torch.nn.utils import parameters_to_vector
from torch.testing import assert_close

from lit_tennis.learning import TD3
from lit_tennis.learning.batches import Batch
from lit_tennis.policy.normaliser import Normaliser
from lit_tennis.runs.store import Store
from tests import helpers
from tests.helpers import alive, assert_identical, checkpoint, critic_loss, python, train_plain, wait_until


@pytest.mark.parametrize("case", ["td3", pytest.param("d4pg with batch norm", marks=pytest.mark.slow)])
def test_two_ranks_are_one_learner_on_the_joined_batch(case):
    assert python(Path(__file__).with_name("two_ranks.py"), case).wait(200) == 0
    ranks = first, second = [torch.load(f"rank{rank}.pt") for rank in range(2)]
    assert len(first["batches"]) == 56
    assert not torch.equal(first["batches"][0][0], second["batches"][0][0])
    assert_identical(first["weights"], second["weights"])
    assert first["board"] == second["board"]
    assert first["board"]["frames"] == 2048
    assert first["returns"] == second["returns"]
    assert first["returns"][0] < first["returns"][1]
    everything = torch.cat(first["observations"] + second["observations"])
    normaliser = Normaliser(everything.shape[1])  # it averages readings after it has compressed the far ones
    prefix = "networks.policy.normaliser."
    normaliser.load_state_dict({name: first["weights"][prefix + name] for name in normaliser.state_dict()})
    assert_close(normaliser.mean, normaliser.compressed(everything).mean(0), atol=1e-4, rtol=0)

    if case == "td3":
        for runs in zip(*([*each["many agents"].values(), *each["rare and seen"]] for each in ranks), strict=True):
            ours, theirs = (run.pop("metrics")["loss/critic"] for run in runs)
            assert ours != theirs  # each rank learnt from rows of its own, and yet they end as one
            assert_identical(*runs)
            start, end = runs[0]["start"], runs[0]["weights"]
            assert not any(end[f"networks.policy.{key}"].equal(start[key]) for key in start if key.endswith("weight"))
        assert [(run["updates"], len(run["snapshots"])) for run in first["many agents"].values()] == [(56, 0), (56, 4)]

        # Only here, since batch norm sees each rank's own rows.
        alone = train_plain({"algorithm": TD3(), "scale_rewards": True})
        joined = [
            Batch(*(torch.cat(pair) for pair in zip(*(rank["batches"][n][:6] for rank in ranks), strict=True)))
            for n in range(2)
        ]
        for step, network, loss in (
            (0, alone.critics, lambda: critic_loss(alone, joined[0])),
            (2, alone.policy.actor, lambda: alone.actor_loss(joined[1].observation)),
        ):
            weights, gradient = first["gradients"][step]
            alone.load_state_dict(weights)
            assert_close(gradient, parameters_to_vector(torch.autograd.grad(loss(), list(network.parameters()))))


def test_two_devices_make_one_run_on_loopback_that_stops_and_resumes(cli):
    helpers.reuse_empty_store()
    options = ["--trainer.devices=2", "--trainer.strategy=ddp", "--run.max_frames=1e9", "--run.checkpoint_every=2048"]
    fit = python("-m", "lit_tennis.fit", "--config=d4pg", *helpers.BRIEF, *helpers.COMPILED, *options)
    try:
        wait_until(lambda: list(Path().rglob("last.ckpt")), 400)
        children = psutil.Process(fit.pid).children(recursive=True)
        assert helpers.listening_addresses(psutil.Process(fit.pid)) == {"127.0.0.1"}
    finally:
        fit.send_signal(signal.SIGTERM)
    assert fit.wait(20) == 143
    wait_until(lambda: not alive(children), 10)
    assert [run.info.status for run in Store().runs()] == ["KILLED"]

    saved = checkpoint()["Experience"]
    frames, rows = saved["scoreboard"]["frames"], sum(len(rank["replay"]["steps"]["reward"]) for rank in saved["ranks"])
    assert checkpoint()["updates"] > 0
    assert frames == 2 * saved["frames"]
    cli("fit", "--resume=latest", "--trainer.devices=1", "--trainer.strategy=auto", f"--run.max_frames={frames + 1}")
    assert len(checkpoint()["Experience"]["ranks"][0]["replay"]["steps"]["reward"]) > rows
