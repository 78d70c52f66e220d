"""The LightningModule, which makes the updates of TD3 and D4PG with manual optimisation, on any number of devices.

The two algorithms differ only in their critics' target and loss, which `td3.py` and `d4pg.py` give.
"""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, cast

import torch
from pytorch_lightning import Callback
from pytorch_lightning.core.optimizer import LightningOptimizer
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.lr_scheduler import ReduceLROnPlateau

from lit_tennis.core.changes import FixedSettings
from lit_tennis.core.errors import naming, require, require_range
from lit_tennis.core.process_state import flushing_denormals
from lit_tennis.core.ranks import Ranks
from lit_tennis.experience.rounds import MakeEvaluation, Round
from lit_tennis.learning import maths
from lit_tennis.learning.batches import Batch, Batches, batches_of, example_batch
from lit_tennis.learning.compiled import CompiledUpdate, Step
from lit_tennis.learning.metrics import bias_metrics
from lit_tennis.learning.module import LearnerModule
from lit_tennis.learning.objectives import Objective
from lit_tennis.learning.optimisers import FlatAdam, set_rates, without_decay
from lit_tennis.learning.reporter import attach_reporter
from lit_tennis.learning.weights import FlatWeights
from lit_tennis.policy.heads import DiscreteHead

# An actor that climbs untrained critics soon saturates, and is slow to return. So they first fit the warm-up's play.
CRITICS_HEAD_START, LEAST_WARM_UP = 100, 1_000  # updates, and frames
# These settings are read anew in each round, so a callback may change them.
RATES = ("actor_lr", "critic_lr", "weight_decay", "lr_half_life")
LIVE = r"weight_decay|lr_half_life|tau|policy_delay|action_penalty|max_grad_norm|algorithm\.target_noise\w*"


class Learner(LearnerModule):
    """This makes the updates. Its settings, networks and checkpoints are set up in `LearnerModule`."""

    def steps_due(self, update: int) -> Iterator[Step]:
        """Yield the steps of the update with this number, as in algorithm 1 of Fujimoto et al. (2018)."""
        yield self.update_critics
        is_delayed_step = update % self.policy_delay == 0
        if is_delayed_step and update > self.networks.actor_waits:
            yield self.update_actor
        if self.objectives:
            yield self.update_objectives
        if is_delayed_step:
            yield self.update_targets

    def update_critics(self, batch: Batch) -> tuple[Tensor, ...]:
        """Fit the critics to their target. Return their loss on each row, their outputs, and the target."""
        batch = self.networks.with_image_features(batch, learns=True)
        target = self.critic_target(batch)
        outputs = self.critics(batch.observation, batch.action)
        losses = self.algorithm.loss(outputs=outputs, target=target)
        loss = (losses if batch.weight is None else batch.weight * losses).sum() / len(batch.reward)
        if self.networks.dynamics:
            loss = loss + self.networks.dynamics(batch.observation, batch.action, batch.reward, batch.next_observation)
        self.descend(loss, self.networks.critic_weights, batch, self._terms_of("critics"))
        return losses.detach(), outputs.detach(), target

    def update_actor(self, batch: Batch) -> tuple[Tensor, ...]:
        """Move the actor towards the actions that the critics value more. Return its loss."""
        batch = self.networks.with_image_features(batch, looks_ahead=bool(self.objectives))
        loss = self.actor_loss(batch.observation)
        if self.networks.has_branches:
            loss = loss + self.choice_loss(batch)
        if batch.cloning is not None:
            loss = loss + self.cloning_loss(batch)
        self.descend(loss, self.networks.actor_weights, batch, self._terms_of("actor"))
        return (loss.detach(),)

    def update_targets(self, batch: Batch) -> tuple[Tensor, ...]:
        """Move each target network towards its online network, by Polyak averaging."""
        maths.soft_update(targets=self.networks.target_weights, sources=self.networks.online_weights, tau=self.tau)
        return ()

    def descend(self, loss: Tensor | int, own: FlatWeights | None, batch: Batch, terms: Sequence[Objective]) -> None:
        """Take one gradient step on a loss plus the user's terms. It trains their weights and those given."""
        for objective in terms:
            loss = loss + (term := objective.loss(self, batch))
            self._objective_losses[objective] = term.detach()
        trained = [each for each in (own, *map(self.networks.objective_weights.get, terms)) if each and each.trainable]
        for weights in trained:
            self._optimisers[weights].zero_grad()
        if trained:  # with `inputs`, the actor's loss leaves the critics' gradients alone
            self.manual_backward(cast(Tensor, loss), inputs=[each for weights in trained for each in weights.trainable])
        for weights in trained:
            self.step_optimiser(weights)

    def step_optimiser(self, weights: FlatWeights) -> None:
        weights.gather_gradients()
        self._ranks.average_([weights.gradient])
        self._optimisers[weights].step()

    @torch.no_grad()
    def critic_target(self, batch: Batch) -> Tensor:
        """Return what the critics should predict, from the target networks' view of the next observation."""
        with torch.autocast(batch.reward.device.type, enabled=False):  # small rewards would be lost to rounding
            next_action = self.networks.head(self.networks.target_actor(batch.next_observation))
            if batch.white_noise is not None:
                scale, clip = self.algorithm.target_noise, self.algorithm.target_noise_clip
                noise = self.networks.head.target_noise(batch.white_noise)
                next_action = maths.smoothed_action(action=next_action, white_noise=noise, scale=scale, clip=clip)
            next_outputs = self.target_critics(batch.next_observation, next_action)
            target = self.algorithm.target(reward=batch.reward, discount=batch.discount, next_outputs=next_outputs)
            return self.algorithm.within_range(target) if self.scale_rewards else target

    def actor_loss(self, observation: Tensor) -> Tensor:
        """Return the action penalty less the mean Q, on normalised observations. A subclass may replace it."""
        outputs = self.actor(observation).float()
        action = self.networks.head.relaxed(outputs)
        critics = self.critics if self.climb_all_critics else [self.critics[0]]
        values = [self.algorithm.value(critic(observation, action).float()).mean() for critic in critics]
        penalty = cast(float, self.action_penalty) * self.networks.head.penalty(outputs)
        return penalty - sum(values[1:], values[0]) / len(values)

    def choice_loss(self, batch: Batch) -> Tensor:
        """Return the loss that moves each discrete branch towards the better of its own option and a close rival."""
        head, observation = cast(DiscreteHead, self.networks.head), batch.observation
        outputs, agent = self.actor(observation).float(), observation[:, -1:] if self.networks.has_joint_rows else None
        with torch.no_grad():
            own, other = head.relaxed(outputs), head.alternative(outputs, cast(Tensor, batch.white_noise), agent)
            own_value, other_value = (
                self.algorithm.value(self.critics(observation, each)).mean(0) for each in (own, other)
            )
        return maths.preference_loss(preference=((other - own) / 2 * outputs).sum(1), advantage=other_value - own_value)

    def cloning_loss(self, batch: Batch) -> Tensor:
        """Return what goals or demonstrations add to the actor's loss, as in TD3+BC (Fujimoto and Gu 2021)."""
        assert batch.cloning is not None
        distance = self.networks.head.distance(self.actor(batch.observation).float(), batch.action)
        lowest, highest = self.algorithm.value_range  # so that a weight means the same beside any support
        return (highest - lowest) / 10 * (batch.cloning * distance).mean()

    def update_objectives(self, batch: Batch) -> tuple[Tensor, ...]:
        """Train each of the user's objectives that is no term of another loss."""
        for objective in self._terms_of(None):
            self.descend(0, None, self.networks.with_image_features(batch), [objective])
        return ()

    def _terms_of(self, loss: str | None) -> list[Objective]:
        return [each for each in self.objectives or () if each.adds_to == loss and self.updates % each.every == 0]

    def on_before_optimizer_step(self, optimizer: Optimizer) -> None:
        if self.max_grad_norm is not None:  # only here has Lightning unscaled a 16-mixed gradient
            weights = self.networks.weights[self.trainer.optimizers.index(optimizer)]
            maths.clip_norm_(weights.gradient, self.max_grad_norm)

    # A round of updates

    def training_step(self, round_: Round) -> None:
        self._apply_changed_settings()
        if round_.new_rows:
            self.networks.rows.update_statistics(round_.new_rows, self.normalise, self._ranks)
        if round_.updates:
            with_noise = self._had_noise or self.algorithm.target_noise > 0  # a noise of 0 changes no compiled shape
            batches = batches_of(round_, self.networks.rows, self.networks.return_scale, with_noise)
            is_compiled = self._compiled.can_make_round(batches[0])
            with flushing_denormals(), self._ranks.without_ddp_reducer():
                row_losses = self._compiled_round(batches) if is_compiled else self._round(batches)
                self._update_preconditioners(round_.updates)
            if round_.set_priorities:
                round_.set_priorities(self.algorithm.priority(row_losses))
            self._ranks.average_(self.networks.layer_statistics)
            self._update_return_scale(backups=round_.updates * self.tau / self.policy_delay)
            self._step_schedulers(round_.updates)
        self._last_round = round_._replace(rows=None, set_priorities=None)
        round_.learnt()

    def _round(self, batches: Batches) -> Tensor:
        """Make one update for each batch, and return the critics' losses on all the rows."""
        row_losses = []
        for batch in batches:
            self.networks.updates += 1
            for step in self.steps_due(self.updates):
                self._latest[step.__name__] = self._compiled.run_step(step, batch)
            row_losses.append(self._latest["update_critics"][0])
        return torch.cat(row_losses, 1)

    def _compiled_round(self, batches: Batches) -> Tensor:
        """Do the same in one call to compiled code, which was traced from those very steps."""
        plan = [list(self.steps_due(self.updates + 1 + number)) for number in range(batches.updates)]
        row_losses, latest = self._compiled.run_round(batches, plan)
        self._latest |= latest
        self.networks.updates += batches.updates
        return row_losses

    def _update_preconditioners(self, new_updates: int) -> None:
        with torch.autocast(self.device.type, enabled=False):
            for optimiser in self.trainer.optimizers:
                if isinstance(optimiser, FlatAdam):
                    optimiser.preconditioner.update(new_updates=new_updates, updates=self.updates, ranks=self._ranks)

    def _update_return_scale(self, backups: float) -> None:
        if scale := self.networks.return_scale:
            _, outputs, _ = self._latest["update_critics"]
            values = self.algorithm.value(outputs) - scale.middle
            furthest = values.max().maximum(-values.median())  # states that play has left behind may lie at the bottom
            self._ranks.average_([furthest])
            scale.update(furthest, backups)

    def on_train_batch_end(self, outputs: Any, batch: Round, batch_idx: int) -> None:
        self.trainer.should_stop |= batch.is_last

    # Learning rates

    def _without_decay(self) -> AbstractContextManager[None]:
        return without_decay(self.trainer.optimizers, self.lr_half_life and 1 + self.updates / self.lr_half_life)

    def _apply_changed_settings(self) -> None:
        self._fixed.require_unchanged()
        require(self.action_penalty is not None, "model.action_penalty must stay a number during a fit")
        require_range("model.policy_delay", self.policy_delay, 1)
        if changed := {name: getattr(self, name) for name in RATES if getattr(self, name) != self._rates[name]}:
            is_scheduled = self._schedulers and changed.keys() & {"actor_lr", "critic_lr"}
            require(not is_scheduled, f"model.{min(changed)} cannot change during a fit that has a scheduler")
            self._rates |= changed
            with self._without_decay():
                set_rates(self.trainer.optimizers, changed)

    def _step_schedulers(self, updates: int, score: float | None = None) -> None:
        """Step a plateau scheduler on an evaluation's score, and any other once for each update."""
        with self._without_decay(), naming("model.lr_scheduler"):
            for scheduler in self._schedulers:
                if not isinstance(scheduler, ReduceLROnPlateau):
                    for _ in range(updates):
                        scheduler.step()
                elif score is not None:
                    scheduler.step(score if scheduler.mode == "max" else -score)  # higher is better in either mode

    # Starting, evaluating and logging

    def configure_callbacks(self) -> Sequence[Callback]:
        attach_reporter(self.trainer)  # no later hook comes before the callbacks read the Trainer's flags
        return []

    def setup(self, stage: str) -> None:
        self._ranks, self._reporter = Ranks(self.trainer.strategy), attach_reporter(self.trainer)
        if stage != "predict":
            self._meet_task(self.networks.spaces if self.networks else self._reporter.order)
        if stage == "fit":
            self._fixed = FixedSettings(self, "model", rf"\w+_lr|{LIVE}")
            self._rates = {name: getattr(self, name) for name in RATES}
            self._latest: dict[str, Sequence[Tensor]] = {}  # what each step last returned, by its name
            self._objective_losses: dict[Objective, Tensor] = {}

    def on_fit_start(self) -> None:
        super().on_fit_start()
        self._reporter.allow_one_round(self.trainer)

    def on_train_start(self) -> None:
        networks, optimisers = self.networks, cast(list[LightningOptimizer], self.optimizers())
        if not self._is_flat:  # a subclass made its own optimisers
            networks.flatten()
            self._is_flat = True
        require(
            len(self.trainer.optimizers) == len(networks.weights),
            "configure_optimizers must give the actor's, and then the critics', and then those of any objectives",
        )
        self._optimisers = dict(zip(networks.weights, optimisers, strict=True))
        self._schedulers = [config.scheduler for config in self.trainer.lr_scheduler_configs]
        self._step_schedulers(0)
        if not (networks.is_trained or self.trainer.fast_dev_run) and self._spec.random_frames >= LEAST_WARM_UP:  # type: ignore[attr-defined]
            networks.actor_waits = CRITICS_HEAD_START
        self._had_noise = self.algorithm.target_noise > 0 or networks.has_branches
        example = example_batch(networks.rows, self._spec, self.device, with_noise=self._had_noise)
        self._compiled = CompiledUpdate(self, example)
        dev_run_updates = self.policy_delay * bool(self.trainer.fast_dev_run)  # type: ignore[attr-defined]
        self._experience.begin(updates=self.updates, is_trained=networks.is_trained, dev_run_updates=dev_run_updates)

    def validation_step(self, make_evaluation: MakeEvaluation) -> Any:
        score, metrics = self._reporter.score(make_evaluation, self.networks.live)
        if fitting := self.trainer.state.fn == "fit":
            self._step_schedulers(0, score=metrics.get("eval/elo", score))
        # In a fit, the reporter passes these to the loggers, with frames as the step.
        options: dict[str, Any] = {"logger": False if fitting else None, "batch_size": 1, "sync_dist": True}
        self.log("eval/score", score, prog_bar=True, **options)
        self.log_dict(metrics, **options)
        return score

    def test_step(self, make_evaluation: MakeEvaluation) -> Any:
        return self.validation_step(make_evaluation)

    def metrics(self) -> dict[str, float]:
        """Return the latest update's metrics. Reading them waits for the device, so it is done only for the log."""
        if "update_critics" not in self._latest:
            return {}
        losses, outputs, target = self._latest["update_critics"]
        values = self.algorithm.value(outputs)
        metrics = {"loss/critic": losses.mean(), "q/mean": values.mean(), "q/max": values.max()}
        if "update_actor" in self._latest:
            [metrics["loss/actor"]] = self._latest["update_actor"]
        metrics |= self.algorithm.diagnose(target) | bias_metrics(self.networks, self.algorithm, self._last_round)
        for number, objective in enumerate(self.objectives or ()):
            if objective in self._objective_losses:
                name = f"objective/{type(objective).__name__}"
                metrics[f"{name}_{number}" if name in metrics else name] = self._objective_losses[objective]
        return {key: value.item() for key, value in metrics.items()}

    def is_finite(self) -> bool:
        return not self._is_flat or self.networks.is_finite(*self._latest.get("update_critics", ())[:1])
