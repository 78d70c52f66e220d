"""The LightningModule: one manual-optimisation update, for either algorithm, on any number of devices."""

import copy
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple, cast

import torch
from pytorch_lightning import LightningModule
from pytorch_lightning.core.optimizer import LightningOptimizer
from pytorch_lightning.strategies import ParallelStrategy
from torch import Tensor, nn

from lit_tennis.checkpoints import FORMAT_VERSION, require_known_format, require_same_shapes
from lit_tennis.errors import require, require_positive, require_range
from lit_tennis.experience.datamodule import Experience, Round
from lit_tennis.learning import maths, ranks
from lit_tennis.learning.adam import FlatAdam, flatten_
from lit_tennis.learning.algorithm import Algorithm
from lit_tennis.learning.cuda_graphs import Graphed
from lit_tennis.learning.d4pg import D4PG
from lit_tennis.policy import MLP, Network, Policy, Statistics
from lit_tennis.policy.saving import describe_policy
from lit_tennis.seeds import Stream, one_seed

PRECISIONS = ("32-true", "bf16-mixed", "16-mixed")


class Batch(NamedTuple):
    """One update's rows, with normalised observations and actions within [-1, 1]."""

    observation: Tensor
    action: Tensor
    reward: Tensor
    discount: Tensor
    next_observation: Tensor
    white_noise: Tensor | None = None
    weight: Tensor | None = None


class Learner(LightningModule):
    def __init__(
        self,
        algorithm: Algorithm | None = None,
        network: Network | None = None,
        normalise: Statistics | None = None,
        actor_lr: float = 1e-3,
        critic_lr: float = 1e-3,
        tau: float = 0.02,
        policy_delay: int = 2,
        action_penalty: float = 1e-4,
        max_grad_norm: float | None = None,
        lr_half_life: int | None = None,
        weight_decay: float = 0.0,
        wait_for_frames: bool = False,
        fill_frames: bool = False,
        cuda_graphs: bool = False,
    ) -> None:
        """An actor, its critics and their targets.

        Args:
            algorithm: TD3 or D4PG. By default, D4PG.
            network: The architecture. By default, an MLP.
            normalise: Fixed or running statistics for the observations. By default, they are used as they are.
            actor_lr: Adam's learning rate for the actor.
            critic_lr: And for the critics.
            tau: The online networks' weight in each soft update of the targets.
            policy_delay: The actor and the targets move on every so many updates of the critics.
            action_penalty: The weight of the actor's squared output before the tanh, which keeps it from saturating.
            max_grad_norm: Each optimiser's gradient is clipped to this norm.
            lr_half_life: Learning rates fall as 1 / (1 + updates / this). By default, they stay constant.
            weight_decay: As in AdamW. It keeps networks from overfitting when there are many updates for each row.
            wait_for_frames: While a stacked observation still holds an empty frame, do nothing and store nothing.
            fill_frames: Or else act as if the empty frames were copies of the first real one, and store nothing.
            cuda_graphs: Capture the update and replay it. It applies on one GPU, without `16-mixed`.
        """
        super().__init__()
        require_positive("model.actor_lr", actor_lr)
        require_positive("model.critic_lr", critic_lr)
        require_positive("model.tau", tau)
        require_range("model.tau", tau, 0, 1)
        require_range("model.policy_delay", policy_delay, 1)
        require_range("model.action_penalty", action_penalty, 0)
        require_range("model.weight_decay", weight_decay, 0)
        for key, value in (("max_grad_norm", max_grad_norm), ("lr_half_life", lr_half_life)):
            if value is not None:
                require_positive(f"model.{key}", value)
        if 0.5 < tau < 1:
            warnings.warn(
                f"model.tau is {tau}, but it weighs the online network: did you mean {1 - tau:g}?", stacklevel=2
            )

        self.automatic_optimization = False
        self.algorithm, self.network, self.normalise = algorithm or D4PG(), network or MLP(), normalise
        self.actor_lr, self.critic_lr, self.lr_half_life = actor_lr, critic_lr, lr_half_life
        self.tau, self.policy_delay = tau, policy_delay
        self.action_penalty, self.max_grad_norm, self.weight_decay = action_penalty, max_grad_norm, weight_decay
        self.wait_for_frames, self.fill_frames, self.cuda_graphs = wait_for_frames, fill_frames, cuda_graphs

    # The update

    def training_step(self, round_: Round) -> None:
        if self.normalise and round_.observations is not None:
            total = partial(self._strategy.reduce, reduce_op="sum")
            self.normalise.update(self.policy.normaliser, round_.observations.to(self.device), total)
        if round_.batches is None:
            return

        self._decay_learning_rates()
        losses = []
        with ranks.without_ddp_reducer(self._strategy), _flushing_denormals():
            for batch in self._prepare(round_.batches):
                losses.append(self._update_critics(batch))
                self.updates += 1
                if self.updates % self.policy_delay == 0:
                    self._update_actor_and_targets(batch)
        if self.experience.priorities:
            priority = self.algorithm.priority(torch.cat(losses, 1))
            self.experience.replay.update_priorities(round_.batches["index"], priority)
        ranks.average(self._strategy, self._batch_norm_statistics)

    def update_critics(self, batch: Batch) -> Tensor:
        losses = self.critic_losses(batch)
        weighted = losses if batch.weight is None else batch.weight * losses
        self._descend(self._critic_optimiser, weighted.sum() / len(batch.reward))
        return losses.detach()

    def update_actor_and_targets(self, batch: Batch) -> Tensor:
        loss = self.actor_loss(batch.observation)
        self._descend(self._actor_optimiser, loss)
        maths.soft_update(targets=self._target_weights, sources=self._online_weights, tau=self.tau)
        self._latest["actor_loss"] = loss.detach()
        return loss.detach()

    def critic_losses(self, batch: Batch) -> Tensor:
        """Each critic's loss on each row."""
        target = self.critic_target(batch)
        outputs = _side_by_side(self.critics, batch.observation, batch.action)
        losses = self.algorithm.loss(outputs=outputs, target=target)
        self._latest.update(outputs=outputs.detach(), target=target, critic_losses=losses.detach())
        return losses

    @torch.no_grad()
    def critic_target(self, batch: Batch) -> Tensor:
        with torch.autocast(batch.reward.device.type, enabled=False):  # small rewards would be lost to rounding
            next_action = self.target_actor(batch.next_observation).tanh()
            if batch.white_noise is not None:
                scale, clip = self.algorithm.target_noise, self.algorithm.target_noise_clip
                next_action = maths.smoothed_action(
                    action=next_action, white_noise=batch.white_noise, scale=scale, clip=clip
                )
            next_outputs = _side_by_side(self.target_critics, batch.next_observation, next_action)
            return self.algorithm.target(reward=batch.reward, discount=batch.discount, next_outputs=next_outputs)

    def actor_loss(self, observation: Tensor) -> Tensor:
        before_tanh = self.policy.actor(observation).float()
        value = self.algorithm.value(self.critics[0](observation, before_tanh.tanh()).float())
        return self.action_penalty * before_tanh.square().mean() - value.mean()

    def _descend(self, optimiser: LightningOptimizer, loss: Tensor) -> None:
        adam = cast(FlatAdam, optimiser.optimizer)
        self.manual_backward(loss, inputs=adam.parameters)  # so the actor's loss computes no gradient for the critic
        adam.gather_gradients()
        ranks.average(self._strategy, [adam.gradient])
        optimiser.step()

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        if self.max_grad_norm:  # only here has Lightning unscaled a 16-mixed gradient
            nn.utils.clip_grad_norm_(optimizer.param_groups[0]["params"], self.max_grad_norm)

    def _prepare(self, sample: dict[str, Tensor]) -> Iterator[Batch]:
        """Do once for a whole round what would otherwise cost each update a few small operations."""
        columns = {key: sample[key] for key in Batch._fields if key in sample}
        for key in ("observation", "next_observation"):
            columns[key] = self.policy.normaliser(columns[key])
        if self.algorithm.target_noise:
            seed = one_seed(self.experience.seed, Stream.TARGET_NOISE, self.global_rank)
            generator = self._generator.manual_seed(seed + self.updates)
            columns["white_noise"] = torch.randn(columns["action"].shape, generator=generator, device=self.device)
        for values in zip(*columns.values(), strict=True):
            yield Batch(**dict(zip(columns, values, strict=True)))

    def _decay_learning_rates(self) -> None:
        if self.lr_half_life:
            for adam, rate in zip(self._adams, (self.actor_lr, self.critic_lr), strict=True):
                adam.lr.fill_(rate / (1 + self.updates / self.lr_half_life))

    # What a run needs

    def policy_weights(self) -> dict[str, Tensor]:
        """A copy, on the CPU."""
        return {key: value.to("cpu", copy=True) for key, value in self.policy.state_dict().items()}

    def metrics(self) -> dict[str, float]:
        """From the latest update. Reading them waits for the device, so it is done only for the log."""
        if "target" not in self._latest:
            return {}
        values = self.algorithm.value(self._latest["outputs"])
        metrics = {"loss/critic": self._latest["critic_losses"].mean(), "q/mean": values.mean(), "q/max": values.max()}
        if "actor_loss" in self._latest:
            metrics["loss/actor"] = self._latest["actor_loss"]
        return {key: value.item() for key, value in (metrics | self.algorithm.diagnose(self._latest["target"])).items()}

    def is_finite(self) -> bool:
        losses = [self._latest["critic_losses"]] if self._latest else []
        return bool(torch.stack(torch._foreach_norm([*self._online_weights, *losses], 1)).sum().isfinite())

    # Lightning's hooks

    def setup(self, stage: str) -> None:
        experience = self.trainer.datamodule  # type: ignore[attr-defined]
        require(isinstance(experience, Experience), "a Learner needs an Experience as its datamodule")
        precision = self.trainer.precision
        require(precision in PRECISIONS, f"trainer.precision must be one of {', '.join(PRECISIONS)}, not {precision}")
        self.experience: Experience = experience
        spaces = experience.spaces
        options = {"wait_for_frames": self.wait_for_frames, "fill_frames": self.fill_frames}
        self.description = describe_policy(spaces, self.network, experience.task, **options)

        self.policy = Policy(spaces, self.network, **options)
        if self.normalise:
            self.normalise.initialise(self.policy.normaliser)
        self.critics = nn.ModuleList(
            self.network.critic(spaces, self.algorithm.outputs) for _ in range(self.algorithm.critics)
        )
        # The targets stay in training mode: like the online networks, their batch norm uses the batch's statistics.
        self.target_actor = copy.deepcopy(self.policy.actor).requires_grad_(False)
        self.target_critics = copy.deepcopy(self.critics).requires_grad_(False)
        self.updates = 0
        self._latest: dict[str, Tensor] = {}

    def configure_optimizers(self) -> list[FlatAdam]:
        self._adams = [
            FlatAdam(self.policy.actor.parameters(), self.actor_lr, self.weight_decay),
            FlatAdam(self.critics.parameters(), self.critic_lr, self.weight_decay),
        ]
        self._online_weights = [adam.weights for adam in self._adams]
        self._target_weights = [flatten_(self.target_actor.parameters()), flatten_(self.target_critics.parameters())]
        return self._adams

    def on_train_start(self) -> None:
        self._strategy = self.trainer.strategy
        self._actor_optimiser, self._critic_optimiser = cast(list[LightningOptimizer], self.optimizers())
        networks = (self.policy.actor, self.critics, self.target_actor, self.target_critics)
        self._batch_norm_statistics = [b for network in networks for b in network.buffers() if b.is_floating_point()]
        self._generator = torch.Generator(self.device)
        one_gpu = self.device.type == "cuda" and not isinstance(self._strategy, ParallelStrategy)
        capture = self.cuda_graphs and one_gpu and self.trainer.precision != "16-mixed"
        self._update_critics, self._update_actor_and_targets = (
            Graphed(update) if capture else update for update in (self.update_critics, self.update_actor_and_targets)
        )

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint.update(format_version=FORMAT_VERSION, updates=self.updates)
        checkpoint.update(policy=self.policy_weights(), policy_description=self.description)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        require_known_format(checkpoint, "the checkpoint")
        require_same_shapes(checkpoint, self)
        self.updates = checkpoint["updates"]
        # Our counters say where the run is. Lightning's would take a finished epoch for the end, whatever the budget.
        checkpoint.pop("loops", None)
        checkpoint["epoch"] = 0


def _side_by_side(critics: nn.ModuleList, observation: Tensor, action: Tensor) -> Tensor:
    return torch.stack([critic(observation, action) for critic in critics]).float()


@contextmanager
def _flushing_denormals() -> Iterator[None]:
    """Dead units' Adam moments, and a confident critic's probabilities, decay into numbers that a CPU is slow at."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
