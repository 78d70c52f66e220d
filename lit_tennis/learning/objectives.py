"""What an update lowers: the critics' loss, the actor's, and any that a user adds."""

from abc import ABC, abstractmethod
from typing import Any, Literal

from torch import Tensor, nn

from lit_tennis.core.describe import Described
from lit_tennis.core.spaces import Spaces
from lit_tennis.learning.batches import Batch


class Objective(Described, nn.Module, ABC):
    """A loss. Its own parameters get an optimiser of their own. Its arguments should be plain data."""

    lr: float = 1e-3
    every: int = 1
    """It steps on every so many updates, and as a term only when its loss does too."""
    adds_to: Literal["critics", "actor"] | None = None
    """With one of these it becomes a term of that loss, and so trains that network too."""

    def build(self, spaces: Spaces) -> None:
        """Make any layers, for a batch's observations and actions of these sizes."""

    @abstractmethod
    def loss(self, learner: Any, batch: Batch) -> Tensor:
        """One number."""

    def values(self, learner: Any, batch: Batch) -> tuple[Tensor, ...]:
        """The loss, followed by whatever else is worth keeping."""
        return (self.loss(learner, batch),)

    def is_due(self, learner: Any) -> bool:
        return learner.updates % self.every == 0


class CriticObjective(Objective):
    def loss(self, learner: Any, batch: Batch) -> Tensor:
        return self.values(learner, batch)[0]

    def values(self, learner: Any, batch: Batch) -> tuple[Tensor, ...]:
        loss, *rest = learner.critic_loss(batch)
        return loss + foresight(batch) if (foresight := learner.agent.foresight) else loss, *rest


class ActorObjective(Objective):
    def loss(self, learner: Any, batch: Batch) -> Tensor:
        loss = learner.actor_loss(batch.observation)
        return loss if batch.cloning is None else loss + learner.cloning_loss(batch)

    def is_due(self, learner: Any) -> bool:
        return learner.updates % learner.policy_delay == 0 and learner.updates > learner.agent.actor_waits
