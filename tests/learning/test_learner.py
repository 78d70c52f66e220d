import copy

import pytest
import torch
from pytorch_lightning import Callback
from pytorch_lightning.plugins import MixedPrecision
from tensordict import TensorDict
from tensordict.nn import TensorDictModule
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torchrl.data import Bounded
from torchrl.objectives import TD3Loss

from lit_tennis.experience import Priorities
from lit_tennis.learning import D4PG, TD3, Learner
from lit_tennis.learning.batches import Batch
from lit_tennis.policy import MLP, RunningStatistics
from tests.envs.toys import DelayedTask, EchoTask
from tests.helpers import assert_identical, critic_loss, train, train_plain

both_algorithms = pytest.mark.parametrize("algorithm", [TD3, D4PG])


def steps_of(adam):
    return adam.state_dict()["state"][0]["count"]


class Steps(Callback):
    """Keeps the gradient of each optimiser step, and each network's weights at the start."""

    def on_train_start(self, trainer, learner):
        self.start, self.gradients = copy.deepcopy(learner.networks.state_dict()), {"actor": [], "critics": []}

    def on_before_optimizer_step(self, trainer, learner, optimiser):
        self.gradients["actor" if optimiser is trainer.optimizers[0] else "critics"].append(
            optimiser.weights.gradient.clone()
        )


def test_td3s_losses_equal_torchrls_on_the_same_weights():
    learner = train_plain({"algorithm": TD3(target_noise=0.4, target_noise_clip=0.5), "action_penalty": 0})
    ended = torch.rand(64, 1) < 0.3
    after = {"observation": torch.randn(64, 24), "reward": torch.randn(64, 1), "done": ended, "terminated": ended}
    rows = TensorDict({"observation": torch.randn(64, 24), "action": torch.rand(64, 2), "next": after}, 64)

    def actor(network):
        return TensorDictModule(torch.nn.Sequential(copy.deepcopy(network), torch.nn.Tanh()), "observation", "action")

    def critics(networks):
        return [TensorDictModule(copy.deepcopy(n), ["observation", "action"], "state_action_value") for n in networks]

    bounds = Bounded(-1, 1, (2,))
    theirs = TD3Loss(
        actor(learner.policy.actor), critics(learner.critics), action_spec=bounds, policy_noise=0.4, noise_clip=0.5,
        loss_function="l2",
    )  # fmt: skip
    theirs.make_value_estimator(gamma=0.9)
    theirs.target_actor_network_params.update_(TensorDict.from_module(actor(learner.networks.target_actor)))
    theirs.target_qvalue_network_params.update_(TensorDict.from_modules(*critics(learner.networks.target_critics)))

    torch.manual_seed(1)
    noise, discount = torch.randn(64, 2), 0.9 * ~ended[:, 0]
    batch = Batch(rows["observation"], rows["action"], after["reward"][:, 0], discount, after["observation"], noise)
    torch.manual_seed(1)
    assert_close(critic_loss(learner, batch), theirs.value_loss(rows)[0])
    assert_close(learner.actor_loss(batch.observation), theirs.actor_loss(rows)[0])


@pytest.mark.parametrize("algorithm", [TD3(), D4PG(-10, 1, 51, 1, 0)])
def test_both_algorithms_learn_a_task_with_a_known_answer(algorithm):
    data = {"task": EchoTask(), "gamma": 0.1, "n_step": 1, "max_frames": 3000, "updates_per_frame": 0.25}
    learner = train({"algorithm": algorithm, "network": MLP((32, 32)), "actor_lr": 3e-3, "critic_lr": 1e-2}, data)
    seen = torch.linspace(-0.8, 0.8, 9)[:, None]
    assert_close(learner.policy(seen), seen + 3, atol=0.25, rtol=0)


@pytest.mark.parametrize("delay", [1, 2, 3])
def test_the_actor_is_delayed_and_the_counters_are_not(delay):
    steps = Steps()
    learner = train({"policy_delay": delay}, {"updates_per_frame": 0.1}, callbacks=[steps])
    assert learner.trainer.datamodule.scoreboard.frames == 640
    assert learner.updates == len(steps.gradients["critics"]) == int((640 - 128) * 0.1)
    assert len(steps.gradients["actor"]) == learner.updates // delay


def test_finished_episodes_can_earn_updates():
    data = {"task": EchoTask(), "steps_per_round": 5, "random_frames": 40, "updates_per_frame": 0.1}
    assert train(data=data | {"updates_per_episode": 0.25}).updates == 600 * 0.1 + 600 / 5 * 0.25


@pytest.mark.parametrize("delay", [1, 2])
def test_targets_move_softly_and_only_with_the_actor(delay):
    steps = Steps()
    learner = train(
        {"tau": 0.25, "policy_delay": delay}, {"max_frames": 160, "updates_per_frame": 1 / 32}, callbacks=[steps]
    )
    now, share = learner.networks.state_dict(), 0.25 * (delay == 1)
    assert learner.updates == 1
    for online, target in (("policy.actor", "target_actor"), ("critics.0.layers", "target_critics.0.layers")):
        start = steps.start[f"{online}.output.weight"]
        assert_close(now[f"{target}.output.weight"], (1 - share) * start + share * now[f"{online}.output.weight"])


def test_a_tau_in_the_other_convention_gets_a_warning():
    with pytest.warns(UserWarning, match=r"model\.tau .* 0\.005"):
        Learner(tau=0.995)


def test_learning_rates_fall_with_the_updates():
    learner = train({"lr_half_life": 10, "actor_lr": 0.004, "critic_lr": 0.008})
    assert learner.updates == 32
    assert [adam.param_groups[0]["lr"] for adam in learner.trainer.optimizers] == pytest.approx(
        [0.004 / 4.2, 0.008 / 4.2]
    )


@both_algorithms
def test_a_seed_gives_one_run(algorithm):
    first, second = (train({"algorithm": algorithm()}, {"priorities": Priorities()}) for _ in range(2))
    assert_identical(first.state_dict(), second.state_dict())


@both_algorithms
def test_importance_weights_scale_each_rows_gradient(algorithm):
    gradients = []
    for weight in (1.0, 0.25):
        steps, priorities = Steps(), Priorities()
        priorities.importance_weights = lambda mass, updates, weight=weight: torch.full_like(mass, weight)
        train({"algorithm": algorithm()}, {"priorities": priorities, "max_frames": 160}, callbacks=[steps])
        gradients.append(steps.gradients["critics"][0])
    assert_close(gradients[1], gradients[0] / 4)


@both_algorithms
def test_bf16_gives_every_weight_a_fresh_gradient_and_keeps_targets_in_fp32(algorithm):
    class Probe(Steps):
        def on_before_optimizer_step(self, trainer, learner, optimiser):
            super().on_before_optimizer_step(trainer, learner, optimiser)
            batch = Batch(rows, rows[:, :2], rows[:, 0] / 100, rows[:, 1].sigmoid(), rows)
            with torch.autocast("cpu", enabled=False):
                exact = learner.critic_target(batch)
            assert torch.equal(learner.critic_target(batch), exact)
            outputs.append(learner.critics[0](rows, rows[:, :2]))

    rows, outputs, steps = torch.randn(8, 24), [], Probe()
    model = {"algorithm": algorithm(), "critic_lr": 0.01, "policy_delay": 1}
    learner = train(model, callbacks=[steps], precision="bf16-mixed")
    assert outputs[0].dtype == torch.bfloat16
    assert not torch.equal(outputs[0], outputs[1])  # both in one training step: no stale cache of cast weights
    for key, weight in learner.networks.named_parameters():
        assert weight.dtype == torch.float32
        assert not torch.equal(weight, steps.start[key]), key


@both_algorithms
def test_fp16_unscales_before_it_clips_for_both_optimisers(algorithm):
    def gradients(limit, **options):
        steps, model = Steps(), {"algorithm": algorithm(), "max_grad_norm": limit, "normalise": RunningStatistics()}
        learner = train(model, {"max_frames": 160}, callbacks=[steps], **options)
        assert learner.is_finite()
        assert [steps_of(adam) for adam in learner.trainer.optimizers] == [1, 2]
        return [steps.gradients[name][0].norm() for name in ("actor", "critics")], learner.trainer.optimizers

    def fp16():
        return [MixedPrecision("16-mixed", "cpu", torch.amp.GradScaler("cpu", init_scale=256))]

    assert_close(gradients(None, plugins=fp16())[0], gradients(None)[0], rtol=0.1, atol=0)
    for adam in gradients(1e-4, plugins=fp16())[1]:
        assert adam.weights.gradient.norm() == pytest.approx(1e-4, rel=0.01)


def test_fp16_skips_a_step_that_overflows():
    scaler = torch.amp.GradScaler("cpu", init_scale=2.0**30)
    learner = train({"algorithm": TD3()}, plugins=[MixedPrecision("16-mixed", "cpu", scaler)])
    critics = learner.trainer.optimizers[1]
    assert learner.is_finite()
    assert 0 < steps_of(critics) < learner.updates
    assert scaler.get_scale() < 2**30


@both_algorithms
def test_no_update_reads_a_value_back_from_its_device(algorithm):
    class Operations(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            seen.add(function.overloadpacket.__name__)
            return function(*args, **kwargs or {})

    class Watched(Learner):
        def training_step(self, round_):
            with Operations():
                super().training_step(round_)

    seen, model = set(), {"algorithm": algorithm(), "max_grad_norm": 1, "normalise": RunningStatistics()}
    train(model | {"scale_rewards": True, "lr_half_life": 10}, {"priorities": Priorities()}, learner=Watched)
    assert "lerp_" in seen
    assert not seen & {"_local_scalar_dense", "nonzero", "masked_select", "equal", "_unique2"}


def test_td3_learns_a_task_of_many_steps():
    model = {"algorithm": TD3(), "network": MLP((32, 32)), "actor_lr": 3e-3, "critic_lr": 3e-3, "tau": 0.1}
    data = {"task": DelayedTask(), "gamma": 0.9, "n_step": 1, "max_frames": 4000, "updates_per_frame": 0.25}
    assert train(model, data).policy(torch.tensor([1.0, 0, 0, 0])).item() == pytest.approx(0.5, abs=0.2)
