"""Everything that Lightning asks of the learner apart from its update: settings, setting up, and checkpoints."""

import warnings
from collections.abc import Sequence
from dataclasses import is_dataclass
from pathlib import Path
from typing import Any, Self, cast

import torch
from pytorch_lightning import LightningModule
from torch import Tensor, nn
from torch.optim import Optimizer

from lit_tennis.core.changes import require_unchanged
from lit_tennis.core.describe import argument_names, arguments_of
from lit_tennis.core.errors import ADVICE, naming, require, require_kind, require_positive, require_range
from lit_tennis.core.migrations import add_frozen_weights, migrate
from lit_tennis.core.spaces import Spaces
from lit_tennis.experience import Experience
from lit_tennis.learning import checkpoints
from lit_tennis.learning.algorithm import Algorithm
from lit_tennis.learning.d4pg import D4PG
from lit_tennis.learning.networks import Critics, Networks
from lit_tennis.learning.objectives import Objective
from lit_tennis.learning.optimisers import OptimizerFactory, SchedulerFactory, make_optimiser, settle_groups
from lit_tennis.policy import MLP, ActionHead, Network, Patches, PictureEncoder, RunningStatistics, Statistics
from lit_tennis.policy.heads import task_action
from lit_tennis.policy.multi_agent import AnyPolicy, PolicyPer
from lit_tennis.policy.saving import require_same_actor, spaces_of

RUNNING_STATISTICS = RunningStatistics()
WEIGHT_DECAY = 0.01
PENALTY_PER_ACTION = 1.5e-4  # enough to let a saturated tanh return, and too little to keep an action from its bound


class LearnerModule(LightningModule):
    def __init__(
        self,
        algorithm: Algorithm | None = None,
        network: Network | None = None,
        *,
        encoder: PictureEncoder | None = None,
        head: ActionHead | None = None,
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
        """Train an actor and its critics with TD3 or D4PG.

        Args:
            algorithm: TD3 or D4PG. By default, D4PG.
            network: The architecture. By default, an MLP.
            encoder: The architecture for pictures. By default, Patches.
            head: How the actor's outputs become an action. By default, the one that suits the action space.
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
        self.climb_all_critics, self.precondition = climb_all_critics, precondition
        self.centralised, self.policy_per, self.head = centralised, policy_per, head
        self.critic_only, self.objectives, self.relative_goals = critic_only, objectives, relative_goals
        self.compiles = compile  # a torch module's `compile` is a method
        self._check_settings()
        self.save_hyperparameters(self.settings)  # as plain data, so that a checkpoint holds no code
        self.networks = cast(Networks, None)  # until a task or a checkpoint gives their sizes

    def _check_settings(self) -> None:
        require_kind("model.algorithm", self.algorithm, Algorithm, "TD3() or D4PG()")
        require_kind("model.network", self.network, Network, "MLP()")
        require_kind("model.encoder", self.encoder, PictureEncoder, "Patches()")
        require_kind("model.head", self.head, ActionHead, "an instance of your own subclass")
        require_kind("model.normalise", self.normalise, Statistics, "RunningStatistics()")
        for objective in self.objectives or ():
            require_kind("each of model.objectives", objective, Objective, "an instance of your own subclass")
            require(
                not is_dataclass(objective), "an objective is a torch module: give it an __init__, and no @dataclass"
            )
            require(objective.adds_to in (None, "critics", "actor"), "an objective's adds_to must be critics or actor")
        require(not isinstance(self.critic_only, str), "model.critic_only must be a list of keys")
        for key, factory in (("optimizer", self.optimizer), ("lr_scheduler", self.lr_scheduler)):
            require(factory is None or callable(factory), f"model.{key} must be a torch class, or a partial of one")
        require_positive("model.actor_lr", self.actor_lr)
        require_positive("model.critic_lr", self.critic_lr)
        require_positive("model.tau", self.tau)
        require_range("model.tau", self.tau, 0, 1)
        require_range("model.policy_delay", self.policy_delay, 1)
        require_range("model.action_penalty", self.action_penalty or 0, 0)
        require_range("model.weight_decay", self.weight_decay or 0, 0)
        for key, value in (("max_grad_norm", self.max_grad_norm), ("lr_half_life", self.lr_half_life)):
            if value is not None:
                require_positive(f"model.{key}", value)
        if 0.5 < self.tau < 1:
            warnings.warn(
                f"model.tau is {self.tau}, but it weighs the online network: did you mean {1 - self.tau:g}?",
                stacklevel=3,
            )

    # What a callback may read

    @property
    def settings(self) -> dict[str, Any]:
        """Return the constructor's arguments, as plain data."""
        return arguments_of(self, LearnerModule) | arguments_of(self) | {"compile": self.compiles}

    @property
    def policy(self) -> AnyPolicy:
        """The policy maps raw observations to actions. It exists once a task or a checkpoint has given its sizes."""
        return self.networks.policy

    @property
    def actor(self) -> nn.Module:
        """The actor maps a batch's normalised observations to the outputs that the action head takes."""
        return self.networks.actor

    @property
    def critics(self) -> Critics:
        return self.networks.critics

    @property
    def target_critics(self) -> Critics:
        return self.networks.target_critics

    @property
    def updates(self) -> int:
        return self.networks.updates

    def forward(self, observation: Tensor) -> Tensor:
        with torch.autocast(observation.device.type, enabled=False):
            action = self.policy(observation.float())
            return task_action(self.networks.spaces).to(action.device)(action)

    def predict_step(self, batch: Tensor | Sequence[Tensor]) -> Tensor:
        return self(torch.as_tensor(batch[0] if isinstance(batch, list | tuple) else batch, device=self.device))

    def on_predict_start(self) -> None:
        require(self.networks, "this Learner has no policy yet: fit it, or load a checkpoint")

    # Setting up

    @property
    def _experience(self) -> Experience:
        data = self.trainer.datamodule  # type: ignore[attr-defined]
        require(isinstance(data, Experience), "a Learner needs an Experience as its datamodule")
        return data

    def _meet_task(self, order: Spaces | None) -> None:
        """Build the networks for the task, or check that they fit it. In a fit, hand over the policy to play with."""
        self._spec = spec = self._experience.spec(order)
        game = self.normalise and self.normalise.game
        require(
            game in (None, spec.spaces.game),
            f"model.normalise holds the statistics of {game}, and this is another task. {ADVICE}",
        )
        if self.networks:
            self.networks.move_to_task(spec.spaces, spec.task)
        else:
            self._build_networks(spec.spaces, spec.task, spec.history, spec.picture_size)
        if self.trainer.state.fn == "fit":
            live, is_dev_run = self.networks.live, self.trainer.fast_dev_run  # type: ignore[attr-defined]
            for name in ("history", "picture_size"):
                own = live.description["options"][name]
                require(own == getattr(spec, name), f"this Learner's policy needs data.{name} to be {own}")
            live.compiled_for = spec.agents * (self.compiles and not is_dev_run)
            self._experience.play_with(live, whole_court=self.networks.has_joint_rows, scaled=self.scale_rewards)
            self._is_flat = False
            self._restored: dict[str, Any] | None = None

    def _build_networks(self, spaces: Spaces, task: object, history: int, picture_size: int) -> None:
        names = {*argument_names(Networks), "policy_per", "wait_for_frames", "fill_frames", "relative_goals"}
        settings = {name: getattr(self, name) for name in names.intersection(argument_names(LearnerModule)) - {"self"}}
        self.networks = Networks(spaces, task, history=history, picture_size=picture_size, **settings)
        if self.action_penalty is None:
            penalty = PENALTY_PER_ACTION * self.networks.rows.spaces.action_size
            self.action_penalty = self.hparams["action_penalty"] = penalty

    def configure_optimizers(self) -> tuple[list[Optimizer], list[Any]]:
        """The actor's optimiser comes first, then the critics', and then one for each objective with parameters."""
        self.networks.flatten()
        self._is_flat = True
        rates = [("actor", self.actor_lr), ("critics", self.critic_lr)]
        rates += [(type(objective).__name__, objective.lr) for objective in self.networks.objective_weights]
        optimisers = [
            make_optimiser(self.optimizer, weights, name, lr, self.weight_decay, self.precondition)
            for weights, (name, lr) in zip(self.networks.weights, rates, strict=True)
        ]
        with naming("model.lr_scheduler"):
            schedulers = [self.lr_scheduler(optimiser) for optimiser in optimisers if self.lr_scheduler]
        return optimisers, [{"scheduler": scheduler, "interval": "step"} for scheduler in schedulers]

    def on_fit_start(self) -> None:
        self.train()  # one that was loaded, to act at once, is not
        if restored := self._restored:
            weights = self.networks.weights if self._is_flat else []
            add_frozen_weights(restored, weights)
            settle_groups(restored, self.trainer.optimizers, self.settings)
            steps = self.trainer.fit_loop.epoch_loop.manual_optimization.optim_step_progress
            steps.total.completed, self._restored = restored["global_step"], None

    # Checkpoints

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls, checkpoint_path: str | Path, map_location: Any = "cpu", strict: bool = True, **settings: Any
    ) -> Self:
        """Return a learner whose `policy` acts at once. Keyword arguments replace the saved settings."""
        settings.pop("weights_only", None)  # it is always read that way
        checkpoint = checkpoints.read_checkpoint(Path(checkpoint_path))
        learner = cls(**checkpoints.learner_arguments(checkpoint, cls, leave_out=settings) | settings)
        learner.on_load_checkpoint(checkpoint)
        learner.load_state_dict(checkpoint["state_dict"], strict)
        if "network" not in settings:
            require_same_actor(
                checkpoint["probe"],
                learner.networks.live.probe(),
                "Pass the one that it was trained with as `network`.",
            )
        return learner.to(map_location or "cpu").eval()

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint.update(checkpoints.entries(self.networks, self.algorithm, dict(self.hparams) | self.settings))

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        migrate(checkpoint, "the checkpoint")
        saved, description = spaces_of(checkpoint["spaces"]), checkpoint["policy_description"]
        if not self.networks:
            self._build_networks(
                saved, description["task"], *(description["options"][key] for key in ("history", "picture_size"))
            )
        elif not self.networks.spaces.is_read_as(saved):  # Lightning reads a checkpoint only after `setup`
            self.networks = cast(Networks, None)
            self._meet_task(saved)
        if self._trainer and self.trainer.state.fn == "fit":
            checkpoints.require_resumable(checkpoint, self.algorithm, self.settings, self._experience)
        theirs, ours = ({"data": each["options"]} for each in (description, self.networks.live.description))
        require_unchanged(theirs, ours, r"data\.(history|picture_size)")
        checkpoints.require_same_shapes(checkpoint["state_dict"], self)
        self.networks.require_order_of(saved)
        self.networks.updates, self.networks.actor_waits = checkpoint["updates"], checkpoint["actor_waits"]
        # Our counters say where the run is. Lightning's would take a finished epoch for the end, whatever the budget.
        checkpoint.pop("loops", None)
        self._restored = checkpoint if self._trainer else None
