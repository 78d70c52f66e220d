"""The LightningModule: one manual-optimisation update, for either algorithm, on any number of devices."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self, cast

import torch
from pytorch_lightning import Callback, LightningModule
from pytorch_lightning.core.optimizer import LightningOptimizer
from torch import Tensor, nn
from torch.optim import Optimizer

from lit_tennis.core.changes import FixedSettings, require_unchanged
from lit_tennis.core.describe import arguments_of
from lit_tennis.core.errors import ADVICE, naming, require
from lit_tennis.core.migrations import add_frozen_weights, migrate
from lit_tennis.core.ranks import Ranks
from lit_tennis.core.spaces import Spaces
from lit_tennis.experience.rounds import Examination, Round, Teacher
from lit_tennis.learning import checkpoints, maths
from lit_tennis.learning.agent import Agent, has_joint_rows, memory_need
from lit_tennis.learning.algorithm import Algorithm
from lit_tennis.learning.batches import Batch, Batches, batches_of, example_batch
from lit_tennis.learning.bias import bias_metrics
from lit_tennis.learning.critics import Critics
from lit_tennis.learning.d4pg import D4PG
from lit_tennis.learning.descent import Owner, descents_of, updating
from lit_tennis.learning.guard import Guard
from lit_tennis.learning.objectives import Objective
from lit_tennis.learning.optimisers import (
    FlatAdam,
    OptimizerFactory,
    Rates,
    SchedulerFactory,
    Tuning,
    make_optimiser,
    settle_groups,
)
from lit_tennis.learning.reporter import attach_reporter
from lit_tennis.learning.settings import LIVE, require_sound
from lit_tennis.learning.teams import JointRows
from lit_tennis.learning.whole_round import WholeRound
from lit_tennis.policy import MLP, Network, Patches, PictureEncoder, RunningStatistics, Statistics
from lit_tennis.policy.ensemble import AnyPolicy, PolicyPer
from lit_tennis.policy.saving import require_same_actor, spaces_of

RUNNING_STATISTICS = RunningStatistics()
WEIGHT_DECAY = 0.01
PENALTY_PER_ACTION = 1.5e-4  # enough to let a saturated tanh return, and too little to keep an action from its bound


class Learner(LightningModule):
    def __init__(
        self,
        algorithm: Algorithm | None = None,
        network: Network | None = None,
        *,
        encoder: PictureEncoder | None = None,
        normalise: Statistics | None = RUNNING_STATISTICS,
        scale_rewards: bool = True,
        wait_for_frames: bool = False,
        fill_frames: bool = False,
        relative_goals: bool = True,
        centralised: bool = False,
        policy_per: PolicyPer = "kind",
        critic_only: list[str] | None = None,
        objectives: list[Objective] | None = None,
        tau: float = 0.05,
        policy_delay: int = 2,
        climb_all_critics: bool = True,
        action_penalty: float | None = None,
        averaging: float = 0.04,
        actor_lr: float = 5e-4,
        critic_lr: float = 1.5e-3,
        lr_half_life: int | None = 50_000,
        weight_decay: float | None = None,
        max_grad_norm: float | None = None,
        precondition: bool = True,
        optimizer: OptimizerFactory | None = None,
        lr_scheduler: SchedulerFactory | None = None,
        compile: bool = True,
        cuda_graphs: bool = False,
    ) -> None:
        """An actor, its critics and their targets.

        Args:
            algorithm: TD3 or D4PG. By default, D4PG.
            network: The architecture. By default, an MLP.
            encoder: The architecture for pictures. By default, Patches.
            normalise: Running or fixed statistics for the observations. With null, they are used as they are.
            scale_rewards: Shift and scale the values so that they fit the critics' range, whatever the task.
            wait_for_frames: While a stacked observation still holds an empty frame, do nothing and store nothing.
            fill_frames: Or else act as if the empty frames were copies of the first real one, and store nothing.
            relative_goals: Whether the networks see `desired_goal` less `achieved_goal`, in the latter's place.
            centralised: Whether a critic sees its whole team's observations and actions. An actor sees only its own.
            policy_per: Which agents share a policy: those of one kind, all that have the same spaces, or none.
            critic_only: Keys of a Dict observation that only the critics see. The policy does not ask for them.
            objectives: Further losses, each with its own parameters.
            tau: The online networks' weight in each soft update of the targets.
            policy_delay: The actor and the targets move on every so many updates of the critics.
            climb_all_critics: Whether the actor climbs the mean of the critics, or only the first, as in the papers.
            action_penalty: The weight of the actor's mean squared output before the tanh. If null, 0.00015 an action.
            averaging: The policy that plays is the mean of the actor over about this share of its latest updates.
            actor_lr: The actor's learning rate.
            critic_lr: The critics' learning rate.
            lr_half_life: Learning rates fall as 1 / (1 + updates / this). With null, they stay constant.
            weight_decay: As in AdamW, against overfitting. If null, it is 0.01, or else your `optimizer`'s own.
            max_grad_norm: Each optimiser's gradient is clipped to this norm.
            precondition: Whether our AdamW steps along the axes on which each layer's gradient is uncorrelated.
            optimizer: A torch optimiser in place of AdamW. Its own `lr` and `weight_decay` replace those above.
            lr_scheduler: A torch scheduler for each optimiser. It steps once for each update of the critics.
            compile: Compile the update and the policy. It needs a C++ compiler, and usually takes a few seconds, once.
            cuda_graphs: Capture a round of updates and replay it. It applies on one GPU, without `16-mixed`.
        """
        super().__init__()
        self.automatic_optimization = False
        self.algorithm, self.network, self.encoder = algorithm or D4PG(), network or MLP(), encoder or Patches()
        self.normalise = RunningStatistics() if normalise is RUNNING_STATISTICS else normalise  # a copy of its own
        self.actor_lr, self.critic_lr, self.lr_half_life = actor_lr, critic_lr, lr_half_life
        self.tau, self.policy_delay = tau, policy_delay
        self.action_penalty, self.max_grad_norm = action_penalty, max_grad_norm
        self.weight_decay = WEIGHT_DECAY if weight_decay is None and optimizer is None else weight_decay
        self.wait_for_frames, self.fill_frames, self.cuda_graphs = wait_for_frames, fill_frames, cuda_graphs
        self.optimizer, self.lr_scheduler, self.scale_rewards = optimizer, lr_scheduler, scale_rewards
        self.climb_all_critics, self.averaging, self.precondition = climb_all_critics, averaging, precondition
        self.centralised, self.policy_per = centralised, policy_per
        self.critic_only, self.objectives, self.relative_goals = critic_only, objectives, relative_goals
        self.compiles = compile  # a torch module's `compile` is a method
        require_sound(self)
        self.save_hyperparameters(self.settings)  # as plain data, so that a checkpoint holds no code
        self.agent: Agent = cast(Agent, None)

    # The update

    def training_step(self, round_: Round) -> None:
        self._fixed.require_unchanged()
        self._rates.follow(self._tuning, self.updates)
        if round_.new_rows:
            self.agent.observe(round_.new_rows, self.normalise, self._ranks)
        if round_.updates:
            batches = self._batches(round_)
            actor, window = self.agent.actor_weights, self.averaging * (self.updates + round_.updates)
            with updating(self._ranks), self.agent.averaging.newest(actor, new_updates=round_.updates, window=window):
                row_losses = self._whole_round(batches) if self._whole_round.applies() else self._one_by_one(batches)
                self._follow_gradients(round_.updates)
            if round_.set_priorities:
                round_.set_priorities(self.algorithm.priority(row_losses))
            self._ranks.average_(self.agent.layer_statistics)
            self._follow_values(backups=round_.updates * self.tau / self.policy_delay)
            self._rates.after_round(new_updates=round_.updates, updates=self.updates)
        self._round = round_._replace(rows=None, set_priorities=None)
        round_.learnt()

    def _one_by_one(self, batches: Batches) -> Tensor:
        """The updates as the papers have them, and the reference for `WholeRound`. Returns the losses on each row."""
        row_losses = []
        for descend in self._descents:
            descend.compile()
        for batch in batches:
            self.agent.updates += 1
            for descend in self._descents:  # the critics, the delayed actor, and any others
                if descend.objective.is_due(self):
                    descend(batch)
            if self.agent.updates % self.policy_delay == 0:
                self.agent.move_targets(self.tau)
            row_losses.append(self._critics_latest[1])
        return torch.cat(row_losses, 1)

    @property
    def _critics_latest(self) -> tuple[Tensor, ...]:
        return self._descents[0].latest

    def _batches(self, round_: Round) -> Batches:
        had_noise = self._guard.example.white_noise is not None  # so that setting it to 0 changes no shape
        with_noise = had_noise or self.algorithm.target_noise > 0
        batches = batches_of(round_, self.agent.encoder, self.agent.return_scale, with_noise)
        self._guard.check(batches[0])
        for weights in self.agent.objective_weights.values():
            weights.follow_changes()
        return batches

    def _follow_gradients(self, new_updates: int) -> None:
        with torch.autocast(self.device.type, enabled=False):
            for optimiser in self.trainer.optimizers:
                if isinstance(optimiser, FlatAdam):
                    optimiser.bases.follow(new_updates=new_updates, updates=self.updates, ranks=self._ranks)

    def _follow_values(self, backups: float) -> None:
        if scale := self.agent.return_scale:
            values = self.algorithm.value(self._critics_latest[2]) - scale.middle
            furthest = values.max().maximum(-values.median())  # states that play has left behind may lie at the bottom
            self._ranks.average_([furthest])
            scale.follow(furthest, backups)

    @torch.no_grad()
    def critic_target(self, batch: Batch) -> Tensor:
        with torch.autocast(batch.reward.device.type, enabled=False):  # small rewards would be lost to rounding
            next_action = self.agent.target_actor(batch.next_observation).tanh()
            if batch.white_noise is not None:
                scale, clip = self.algorithm.target_noise, self.algorithm.target_noise_clip
                next_action = maths.smoothed_action(
                    action=next_action, white_noise=batch.white_noise, scale=scale, clip=clip
                )
            next_outputs = self.agent.target_critics(batch.next_observation, next_action)
            target = self.algorithm.target(reward=batch.reward, discount=batch.discount, next_outputs=next_outputs)
            return self.algorithm.within_range(target) if self.scale_rewards else target

    def critic_loss(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The loss. Then, for priorities and the log: each critic's loss on each row, its outputs, and the target."""
        target = self.critic_target(batch)
        outputs = self.critics(batch.observation, batch.action)
        losses = self.algorithm.loss(outputs=outputs, target=target)
        weighted = losses if batch.weight is None else batch.weight * losses
        return weighted.sum() / len(batch.reward), losses, outputs, target

    def actor_loss(self, observation: Tensor) -> Tensor:
        """From normalised observations to the number that the actor lowers. A subclass may replace it."""
        before_tanh = self.actor(observation).float()
        action, critics = before_tanh.tanh(), self.critics if self.climb_all_critics else [self.critics[0]]
        values = [self.algorithm.value(critic(observation, action).float()).mean() for critic in critics]
        return self.action_penalty * before_tanh.square().mean() - sum(values[1:], values[0]) / len(values)

    def cloning_loss(self, batch: Batch) -> Tensor:
        """What goals or demonstrations add to the actor's loss, as in TD3+BC (Fujimoto and Gu 2021)."""
        assert batch.cloning is not None
        distance = (self.actor(batch.observation).float().tanh() - batch.action).square().mean(-1)
        lowest, highest = self.algorithm.value_range  # so that a weight means the same beside any support
        return (highest - lowest) / 10 * (batch.cloning * distance).mean()

    # Playing without noise

    def validation_step(self, examination: Examination) -> Any:
        score, metrics = self._reporter.score(examination, self.agent.player)
        if fitting := self.trainer.state.fn == "fit":
            self._rates.after_evaluation(score=metrics.get("eval/elo", score), updates=self.updates)
        # In a fit, the reporter passes it to the loggers, with frames as the step.
        self.log("eval/score", score, prog_bar=True, logger=False if fitting else None, batch_size=1, sync_dist=True)
        for key, value in metrics.items():
            self.log(key, value, logger=False if fitting else None, batch_size=1, sync_dist=True)
        return score

    def test_step(self, examination: Examination) -> Any:
        return self.validation_step(examination)

    def forward(self, observation: Tensor) -> Tensor:
        with torch.autocast(observation.device.type, enabled=False):
            return self.policy(observation.float())

    def predict_step(self, batch: Tensor | Sequence[Tensor]) -> Tensor:
        return self(torch.as_tensor(batch[0] if isinstance(batch, list | tuple) else batch, device=self.device))

    # What a callback may read

    @property
    def settings(self) -> dict[str, Any]:
        """The constructor's arguments, as plain data."""
        return arguments_of(self, Learner) | arguments_of(self) | {"compile": self.compiles}

    @property
    def policy(self) -> AnyPolicy:
        """From raw observations to the task's actions. It exists once a task or a checkpoint has given its sizes."""
        return self.agent.policy

    @property
    def critics(self) -> Critics:
        return self.agent.critics

    @property
    def actor(self) -> nn.Module:
        """From a batch's normalised observations to its actions before the tanh. In a joint row, those of all seats."""
        return self.agent.actor

    @property
    def updates(self) -> int:
        return self.agent.updates

    @property
    def _tuning(self) -> Tuning:
        return Tuning(self.actor_lr, self.critic_lr, self.weight_decay, self.lr_half_life)

    def metrics(self) -> dict[str, float]:
        """From the latest update. Reading them waits for the device, so it is done only for the log."""
        if not self._critics_latest:
            return {}
        _, losses, outputs, target = self._critics_latest
        values = self.algorithm.value(outputs)
        metrics = {"loss/critic": losses.mean(), "q/mean": values.mean(), "q/max": values.max()}
        metrics |= self.algorithm.diagnose(target) | bias_metrics(self.agent, self.algorithm, self._round)
        others = {each.objective: each.latest[0] for each in self._descents[1:] if each.latest}
        others |= {term: loss for each in self._descents for term, loss in each.losses.items()}
        names = {self._descents[1].objective: "loss/actor"}
        for number, objective in enumerate(self.objectives or ()):
            name = f"objective/{type(objective).__name__}"
            names[objective] = f"{name}_{number}" if name in names.values() else name
        metrics |= {names[objective]: loss for objective, loss in others.items()}
        return {key: value.item() for key, value in metrics.items()}

    def advice(self, metrics: dict[str, float]) -> list[str]:
        """With scaled rewards the support follows the returns, so there is no setting to name."""
        return [] if self.scale_rewards else self.algorithm.advice(metrics)

    def is_finite(self) -> bool:
        if not self._is_learning:
            return True
        return self.agent.is_finite(
            *self._critics_latest[:1], *(each.variance for each in self.agent.encoder.normalisers)
        )

    # Setting up

    def configure_callbacks(self) -> Sequence[Callback]:
        attach_reporter(self.trainer)  # no later hook comes before the callbacks read the Trainer's flags
        return []

    def setup(self, stage: str) -> None:
        self._ranks, self._reporter = Ranks(self.trainer.strategy), attach_reporter(self.trainer)
        if stage != "predict":
            self._meet_task(self.agent.spaces if self.agent else self._reporter.order)

    def on_predict_start(self) -> None:
        require(self.agent, "this Learner has no policy yet: fit it, or load a checkpoint")

    def _meet_task(self, order: Spaces | None) -> None:
        is_fit = self.trainer.state.fn == "fit"
        teacher = self.trainer.datamodule  # type: ignore[attr-defined]
        require(isinstance(teacher, Teacher), "a Learner needs an Experience as its datamodule")
        self._lesson = lesson = teacher.lesson(order)
        spaces, game = lesson.spaces, self.normalise and self.normalise.game
        require(
            game in (None, spaces.game),
            f"model.normalise holds the statistics of {game}, and this is another task. {ADVICE}",
        )
        if is_fit:
            is_joint = has_joint_rows(spaces, self.centralised, self.policy_per)
            rows = spaces.stacked(lesson.history)
            rows = JointRows(rows, [0] * len(rows.seats)).spaces if is_joint else rows
            teacher.require_room([memory_need(self.network, rows, self.algorithm, lesson.batch_size)], is_joint)
        if self.agent:
            self.agent.move_to_task(spaces, lesson.task)
        else:
            self._build_agent(spaces, lesson.task, lesson.history, lesson.picture_size)
        if is_fit:
            history = self.policy.history
            require(history == lesson.history, f"this Learner's policy needs data.history to be {history}")
            size = self.agent.description["options"]["picture_size"]
            require(size == lesson.picture_size, f"this Learner's policy needs data.picture_size to be {size}")
            is_trial = bool(self.trainer.fast_dev_run)  # type: ignore[attr-defined]
            self.agent.compiled_for = lesson.seats * (self.compiles and not is_trial)
            teacher.teach(self.agent, hurried_updates=self.policy_delay * is_trial)
            self._is_flat = self._is_learning = False
            self._fixed, self._first_tuning = FixedSettings(self, "model", LIVE), self._tuning
            self._restored: dict[str, Any] | None = None

    def _build_agent(self, spaces: Spaces, task: object, history: int, picture_size: int) -> None:
        parts: tuple[str, ...] = ("algorithm", "network", "encoder", "normalise", "scale_rewards", "centralised")
        parts += ("policy_per", "wait_for_frames", "fill_frames", "relative_goals", "critic_only", "objectives")
        self.agent = Agent(
            spaces, task, history=history, picture_size=picture_size, **{name: getattr(self, name) for name in parts}
        )
        if self.action_penalty is None:
            self.action_penalty = PENALTY_PER_ACTION * self.agent.row_spaces.action_size

    def configure_optimizers(self) -> tuple[list[Optimizer], list[Any]]:
        """The actor's optimiser comes first, then the critics', and then one for each objective with parameters."""
        self.agent.flatten()
        self._is_flat = True
        rates = [("actor", self.actor_lr), ("critics", self.critic_lr)]
        rates += [(type(objective).__name__, objective.lr) for objective in self.agent.objective_weights]
        optimisers = [
            make_optimiser(self.optimizer, weights, name, lr, self.weight_decay, self.precondition)
            for weights, (name, lr) in zip(self.agent.weights, rates, strict=True)
        ]
        with naming("model.lr_scheduler"):
            schedulers = [self.lr_scheduler(optimiser) for optimiser in optimisers if self.lr_scheduler]
        return optimisers, [{"scheduler": scheduler, "interval": "step"} for scheduler in schedulers]

    def on_fit_start(self) -> None:
        self.train()  # one that was loaded, to act at once, is not
        if restored := self._restored:
            weights = self.agent.weights if self._is_flat else []
            add_frozen_weights(restored, weights)
            settle_groups(restored, self.trainer.optimizers, self.settings)
            steps = self.trainer.fit_loop.epoch_loop.manual_optimization.optim_step_progress
            steps.total.completed, self._restored = restored["global_step"], None
            self._reporter.allow_one_round(self.trainer)

    def on_train_start(self) -> None:
        if not self._is_flat:  # a subclass made its own optimisers
            self.agent.flatten()
        optimisers = cast(list[LightningOptimizer], self.optimizers())
        require(
            len(self.trainer.optimizers) == len(self.agent.weights),
            "configure_optimizers must give the actor's, and then the critics', and then those of any objectives",
        )
        example = example_batch(
            self.agent.row_spaces,
            self.agent.encoder.eyes,
            self._lesson,
            self.device,
            with_noise=self.algorithm.target_noise > 0,
        )
        self._guard = guard = Guard(self, example)
        self._descents = descents_of(self, list(map(Owner, self.agent.weights, optimisers)), guard)
        self._whole_round = WholeRound(self, self._descents, guard)
        for descent in self._descents if self.device.type == "cuda" or not self._whole_round.way else ():
            descent.compile()
        guard.settle()
        schedulers = [config.scheduler for config in self.trainer.lr_scheduler_configs]
        self._rates = Rates(self.trainer.optimizers, schedulers, self._first_tuning)
        self._rates.after_round(new_updates=0, updates=self.updates)
        self._is_learning = True

    def on_before_optimizer_step(self, optimizer: Optimizer) -> None:
        if self.max_grad_norm:  # only here has Lightning unscaled a 16-mixed gradient
            weights = self.agent.weights[self.trainer.optimizers.index(optimizer)]
            nn.utils.clip_grad_norm_(weights.values, self.max_grad_norm)

    def on_train_batch_end(self, outputs: Any, batch: Round, batch_idx: int) -> None:
        self.trainer.should_stop |= batch.is_last

    # Checkpoints

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls, checkpoint_path: str | Path, map_location: Any = "cpu", strict: bool = True, **settings: Any
    ) -> Self:
        """A learner whose `policy` acts at once. Keyword arguments replace the settings that it was saved with."""
        settings.pop("weights_only", None)  # it is always read that way
        checkpoint = checkpoints.read_checkpoint(Path(checkpoint_path))
        learner = cls(**checkpoints.learner_arguments(checkpoint, cls, leave_out=settings) | settings)
        learner.on_load_checkpoint(checkpoint)
        learner.load_state_dict(checkpoint["state_dict"], strict)
        if "network" not in settings:
            require_same_actor(
                checkpoint["probe"], learner.agent.probe(), "Pass the one that it was trained with as `network`."
            )
        return learner.to(map_location or "cpu").eval()

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint.update(checkpoints.entries(self.agent, self.algorithm, dict(self.hparams) | self.settings))

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        migrate(checkpoint, "the checkpoint")
        saved, description = spaces_of(checkpoint["spaces"]), checkpoint["policy_description"]
        if not self.agent:
            self._build_agent(
                saved, description["task"], *(description["options"][key] for key in ("history", "picture_size"))
            )
        elif not self.agent.spaces.is_read_as(saved):  # Lightning reads a checkpoint only after `setup`
            self.agent = cast(Agent, None)
            self._meet_task(saved)
        if self._trainer and self.trainer.state.fn == "fit":
            checkpoints.require_resumable(checkpoint, self.algorithm, self.settings, self.trainer.datamodule)  # type: ignore[attr-defined]
        theirs, ours = ({"data": each["options"]} for each in (description, self.agent.description))
        require_unchanged(theirs, ours, r"data\.(history|picture_size)")
        checkpoints.require_same_shapes(checkpoint["state_dict"], self)
        self.agent.require_order_of(saved)
        self.agent.updates, self.agent.averaging.lead = checkpoint["updates"], checkpoint["actor_lead"]
        self.agent.actor_waits = checkpoint["actor_waits"]
        # Our counters say where the run is. Lightning's would take a finished epoch for the end, whatever the budget.
        checkpoint.pop("loops", None)
        self._restored = checkpoint if self._trainer else None
