import multiprocessing

import pytest
import torch
from pytorch_lightning import Callback

from lit_tennis.core.errors import UserError
from lit_tennis.experience import Gaussian
from lit_tennis.experience.replay.buffer import Replay
from tests.envs.toys import EchoTask
from tests.helpers import train


@pytest.mark.parametrize("asynchronous", [False, True])
def test_each_worker_has_its_own_seed_and_noise_and_gets_new_weights(asynchronous, monkeypatch):
    class Constant(Callback):
        """Makes the actor ignore its input: it plays 3 at first, and 4 once both workers have been heard."""

        def on_train_batch_end(self, trainer, learner, *_):
            heard = min(map(len, batches.values()))
            learner.policy.actor.output.weight.data.zero_()
            learner.policy.actor.output.bias.data.fill_(torch.tensor(0.5 * (heard > 10)).atanh())
            trainer.should_stop = heard > 25

    def listening(self, played, reward, store=Replay.add):
        columns = {key: torch.tensor(each) for key, each in played._asdict().items() if each is not None}
        batches[played.worker[0, 0]].append(columns)
        return store(self, played, reward)

    batches = {0: [], 1: []}
    monkeypatch.setattr(Replay, "add", listening)
    data = {"task": EchoTask(), "actors": 2, "asynchronous": asynchronous, "max_frames": 10**6, "random_frames": 0}
    data |= {"noise": Gaussian(0.05), "last_actor_noise": 0.2, "updates_per_frame": 1 / 32}
    learner = train({"actor_lr": 1e-20}, data, callbacks=[Constant()])

    for actor, spread in ((0, 0.1), (1, 0.02)):
        late = torch.cat([batch["action"] for batch in batches[actor][-8:]])
        assert batches[actor][8]["action"].mean() == pytest.approx(3, abs=0.1)
        assert late.mean() == pytest.approx(4, abs=0.03)
        assert late.std() == pytest.approx(spread, rel=0.2)
    assert not torch.equal(batches[0][0]["observation"], batches[1][0]["observation"])
    assert (
        0 < learner.trainer.datamodule.scoreboard.frames / 32 - learner.updates <= 2
    )  # the rounds that filled a first batch
    assert not multiprocessing.active_children()


@pytest.mark.parametrize(
    ("asynchronous", "trouble", "message"),
    [(True, "error", "the net fell down"), (False, "kill", "a worker died: it was killed")],
)
def test_a_worker_that_dies_ends_the_run(asynchronous, trouble, message):
    with pytest.raises(UserError, match=message):
        train(data={"task": EchoTask(trouble=trouble), "actors": 2, "asynchronous": asynchronous, "max_frames": 10**6})
    assert not multiprocessing.active_children()
