"""A script for `test_ranks`: each rank trains, and saves what it saw."""

import sys
import time
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from pytorch_lightning import Callback
from pytorch_lightning.callbacks import LambdaCallback

from lit_tennis.core.errors import UserError
from lit_tennis.core.ranks import Ranks
from lit_tennis.envs import Duel
from lit_tennis.experience import SelfPlay
from lit_tennis.learning import D4PG, TD3, Learner
from lit_tennis.policy import FrameConvolution, RunningStatistics
from lit_tennis.runs import LoopbackDDP
from tests.envs.drawn import Cockpit
from tests.envs.goals import Seek
from tests.envs.walks import episodes_of
from tests.helpers import train_plain as train


class Witness(Callback):
    def __init__(self):
        self.seen = {"batches": [], "gradients": [], "observations": []}

    def on_fit_start(self, trainer, learner):
        def critic_target(batch):
            self.seen["batches"].append(tuple(batch))
            return Learner.critic_target(learner, batch)

        learner.critic_target = critic_target

    def on_train_batch_start(self, trainer, learner, round_, index):
        if round_.new_rows:
            self.seen["observations"].append(round_.new_rows()["observation"]["observation"].flatten(0, 2))

    def on_before_optimizer_step(self, trainer, learner, optimiser):
        weights = {key: value.clone() for key, value in learner.state_dict().items()}
        self.seen["gradients"].append((weights, optimiser.weights.gradient.clone()))


def trained(model, data, frames=2048):
    model, data = model | {"normalise": RunningStatistics()}, data | {"max_frames": frames}
    start = LambdaCallback(on_train_start=lambda _, own: vars(start).update(weights=own.networks.live.weights()))
    learner = train(model, data, devices=2, strategy=LoopbackDDP(), callbacks=[start])
    pool = learner.trainer.datamodule.collecting.pool
    return {
        "weights": learner.state_dict(),
        "updates": learner.updates,
        "start": start.weights,
        "metrics": learner.metrics(),
        "snapshots": pool.snapshots if pool else [],
    }


if __name__ == "__main__":
    torch.set_num_threads(1)
    model = (
        {"algorithm": TD3()} if sys.argv[1] == "td3" else {"algorithm": D4PG(), "network": FrameConvolution(4, (8,))}
    )
    witness, model = Witness(), model | {"normalise": RunningStatistics(), "scale_rewards": True}
    learner = train(model, {"max_frames": 2048}, devices=2, strategy=LoopbackDDP(), callbacks=[witness])
    end = {
        "weights": learner.state_dict(),
        "returns": learner.trainer.datamodule.sampling.returns.ends,
        "board": learner.trainer.datamodule.scoreboard.state_dict() | {"seconds": 0},
    }
    if sys.argv[1] == "td3":  # in these processes, since starting two more would take longer than the training
        end["many agents"] = {
            "team": trained({"centralised": True, "policy_per": "agent"}, {}),
            "duel": trained({}, {"task": Duel(), "self_play": SelfPlay(snapshot_every=512, swap_every=256)}),
        }
        shown = {"demonstrations": episodes_of(Seek(), lambda seen: seen["desired_goal"], 5), "offline_updates": 8}
        end["rare and seen"] = [trained({}, {"task": Seek} | shown, 256), trained({}, {"task": Cockpit}, 384)]
    torch.save(witness.seen | end, f"rank{learner.global_rank}.pt")

    # The first rank may work for longer than the others would wait, and its error reaches them all.
    ranks = Ranks(learner.trainer.strategy)
    learner.trainer.strategy.barrier()
    dist.distributed_c10d._set_pg_timeout(timedelta(seconds=3))
    assert ranks.on_first(lambda waiting: [(time.sleep(0.1), waiting()) for _ in range(40)] and "done") == "done"
    with pytest.raises(UserError if ranks.own else ZeroDivisionError) as caught:
        ranks.on_first(lambda _: 1 / 0)
    assert ranks.share(caught.value)
    learner.trainer.strategy.barrier()
