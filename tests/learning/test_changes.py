"""What a user's Python does eagerly, it does compiled. A setting takes effect, or is refused."""

import functools
import warnings
from dataclasses import dataclass

import pytest
import torch
from pytorch_lightning.callbacks import LambdaCallback
from pytorch_lightning.loggers import CSVLogger
from torch import nn
from torch.testing import assert_close

import lit_tennis
from lit_tennis.core.errors import UserError
from lit_tennis.envs import Gymnasium
from lit_tennis.experience import Experience, Gaussian
from lit_tennis.learning import TD3, Learner
from lit_tennis.policy import MLP, Network
from lit_tennis.policy.networks import Joined
from tests.envs import own
from tests.envs.toys import EchoTask
from tests.helpers import SMALL_SETTINGS, artifact, assert_identical, reuse_empty_store, stored_rows, train, train_plain


def midway(change, updates=10):
    return LambdaCallback(on_train_batch_end=lambda _, learner, *rest: learner.updates == updates and change(learner))


class Sometimes(Learner):
    def actor_loss(self, observation):
        return super().actor_loss(observation) + (self.updates % 4 == 2) * self.actor(observation).mean()


class Branching(Learner):
    def actor_loss(self, observation):
        self.log("own", 1.0)
        return super().actor_loss(observation) * (-1 if observation.numpy()[0, -1] > 0 else 1)


class Drifting(TD3):
    calls = 0

    def target(self, **parts):
        self.calls += 1
        return super().target(**parts) + self.calls


def flip_gradients(trainer, learner):
    for weight in learner.critics.parameters():
        weight.grad.neg_()


CHANGES = {
    "action_penalty": lambda learner: setattr(learner, "action_penalty", 10.0),
    "target_noise": lambda learner: vars(learner.algorithm).update(target_noise=3.0, target_noise_clip=2.0),
    "actor_lr": lambda learner: setattr(learner, "actor_lr", 0.05),
    "weight_decay": lambda learner: setattr(learner, "weight_decay", 5.0),
    "tau": lambda learner: setattr(learner, "tau", 0.5),
    "batch_size": lambda learner: setattr(learner.trainer.datamodule, "batch_size", 16),
    "noise": lambda learner: setattr(learner.trainer.datamodule.noise, "scale", 2.0),
    "a frozen layer": lambda learner: learner.policy.actor.hidden[0].requires_grad_(False),
    "a layer's attribute": lambda learner: setattr(learner.policy.actor, "is_smooth", False),
    "a hook on a layer": lambda learner: learner.critics[0].register_forward_hook(lambda *seen: 2 * seen[-1]),
    "a hook on a weight": lambda learner: learner.policy.actor.output.bias.register_hook(torch.neg),
    "new data": lambda learner: setattr(learner.policy.actor.output.bias, "data", torch.ones(2)),
    "a new loss": lambda learner: setattr(learner, "actor_loss", lambda seen: learner.actor(seen).mean()),
}
OWN_PYTHON = {
    "a term on some updates": lambda: {"learner": Sometimes},
    "a branch on values": lambda: {"learner": Branching},
    "an algorithm with state": lambda: {"algorithm": Drifting()},
    "a backward hook": lambda: {"callbacks": [LambdaCallback(on_after_backward=flip_gradients)]},
}


def weights_after(case, compile):
    options = {} if case is None else OWN_PYTHON.get(case, lambda: {"callbacks": [midway(CHANGES[case])]})()
    model = {"network": MLP((16, 16), layer_norm=False), "compile": compile}  # a ReLU would magnify rounding
    with warnings.catch_warnings(action="ignore"):
        learner = train_plain(model | {"algorithm": options.pop("algorithm", TD3())}, **options)
    return torch.cat([weight.detach().flatten() for weight in learner.parameters()])


eager_weights_after = functools.cache(functools.partial(weights_after, compile=False))


@pytest.mark.parametrize("way", ["replays", "whole_rounds"])
@pytest.mark.parametrize("case", [*CHANGES, *OWN_PYTHON])
def test_a_change_takes_the_same_effect_compiled_as_eagerly(case, way, request):
    calls = request.getfixturevalue(way)

    eager, compiled, unchanged = eager_weights_after(case), weights_after(case, True), eager_weights_after(None)
    assert (compiled - eager).abs().max() < 0.02 * (unchanged - eager).abs().max()
    is_a_number = case in ("action_penalty", "target_noise", "actor_lr", "weight_decay", "tau", "noise")
    updates = calls.count("an update") / 1.5 if way == "replays" else sum(calls)
    assert updates == (0 if case in OWN_PYTHON else 32 if is_a_number else 10)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda learner: setattr(learner.trainer.datamodule, "gamma", 0.5), "data.gamma"),
        (lambda learner: setattr(learner.trainer.datamodule.reward, "scale", 2), "data.reward.scale"),
        (lambda learner: setattr(learner.algorithm, "v_max", 9), "model.algorithm.v_max"),
        (lambda learner: setattr(learner, "scale_rewards", True), "model.scale_rewards"),
        (lambda learner: setattr(learner.policy.actor, "output", nn.Linear(16, 2)), "added, removed or replaced"),
    ],
)
def test_a_change_that_could_take_no_effect_is_refused(change, named):
    with pytest.raises(UserError, match=named):
        train_plain(callbacks=[midway(change)])


def test_a_hook_on_the_policy_reaches_the_copy_that_explores():
    still = midway(lambda learner: learner.policy.actor.register_forward_hook(lambda *seen: 0 * seen[-1]))
    learner = train(data={"task": EchoTask(), "noise": Gaussian(0), "n_step": 1}, callbacks=[still])
    actions = stored_rows(learner)["action"]
    assert actions[256:288].all() and not actions[288:].any()


@pytest.mark.parametrize("optimizer", [None, torch.optim.AdamW])
def test_a_layer_learns_from_when_it_is_thawed(optimizer):
    class Cold(MLP):
        def actor(self, spaces):
            actor = super().actor(spaces)
            actor.output.bias.requires_grad_(False).zero_()
            return actor

    def thaw(learner):
        assert not learner.policy.actor.output.bias.any()
        learner.policy.actor.output.bias.requires_grad_()

    assert train(
        {"network": Cold((8,)), "optimizer": optimizer}, callbacks=[midway(thaw)]
    ).policy.actor.output.bias.all()


@dataclass
class SharedEncoder(Network):
    def actor(self, spaces):
        self.encoder = nn.Linear(spaces.observation_size, 8)
        return nn.Sequential(self.encoder, nn.Linear(8, spaces.action_size))

    def critic(self, spaces, outputs):
        return Joined(self.encoder, nn.Linear(8 + spaces.action_size, outputs))


def test_a_shared_encoder_has_one_target_that_follows_it():
    at_start = []
    note = LambdaCallback(on_train_start=lambda _, learner: at_start.append(learner.actor[0].weight.detach().clone()))
    agent = train_plain({"network": SharedEncoder(), "tau": 1.0}, callbacks=[note]).networks
    assert not agent.actor[0].weight.equal(at_start[0])
    assert_close(agent.target_actor.state_dict(), agent.actor.state_dict())
    assert_close(agent.target_critics.state_dict(), agent.critics.state_dict())


def test_train_runs_the_users_own_objects_and_exports_the_policy_that_learnt():
    class Leaky(own.Unusual):
        def __init__(self, slope=0.01):
            self._activation = nn.LeakyReLU(slope)

        def actor(self, spaces):
            return nn.Sequential(
                nn.Linear(spaces.observation_size, 8), self._activation, nn.Linear(8, spaces.action_size)
            )

    reuse_empty_store()
    seen, logger, network, noise = [], CSVLogger("logs"), Leaky(0.9), Gaussian(0.4)
    mine = LambdaCallback(on_train_end=lambda trainer, learner: seen.append(learner))
    settings = SMALL_SETTINGS | {"run": {"eval_every": None, "final_episodes": 0}}
    settings |= {"model": settings["model"] | {"network": network}, "data": settings["data"] | {"noise": noise}}
    policy = lit_tennis.train(own.Reach, max_frames=320, trainer={"callbacks": [mine], "logger": logger}, **settings)
    [learner] = seen
    assert learner.network is network and learner.trainer.datamodule.noise is noise and learner.logger is logger

    policy.save("policy.pt2")
    rows = torch.randn(8, 6)
    for file in (artifact("policy.pt"), artifact("last.ckpt"), "policy.pt2"):
        assert_close(lit_tennis.load(file).saved.act(rows.numpy()), learner.policy(rows).detach().numpy())
    assert_identical(Learner.load_from_checkpoint(artifact("last.ckpt")).policy(rows), learner.policy(rows))


def test_one_environment_cannot_be_eight_courts():
    with pytest.raises(UserError, match="courts must be 1"):
        lit_tennis.train(own.Reach(), data={"task": {"courts": 8}})
    with pytest.raises(UserError, match="courts must be 1"):
        Gymnasium("x", courts=8).use(own.Reach())


@pytest.mark.parametrize(
    ("make", "named"),
    [
        (lambda: Learner(algorithm="d4pg"), r"model.algorithm must be an object such as TD3\(\)"),
        (lambda: Learner(algorithm=TD3), "not the class TD3"),
        (lambda: Learner(normalise=True), r"model.normalise .* RunningStatistics\(\)"),
        (lambda: Experience(noise=0.1), r"data.noise .* Gaussian\(\)"),
    ],
)
def test_a_part_of_the_wrong_kind_is_named(make, named):
    with pytest.raises(UserError, match=named):
        make()
