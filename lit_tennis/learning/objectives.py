"""A further loss, which a user adds to the update."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Literal

from torch import Tensor, nn

from lit_tennis.core.describe import Described
from lit_tennis.core.spaces import Spaces
from lit_tennis.learning.batches import Batch

if TYPE_CHECKING:
    from lit_tennis.learning.learner import Learner


class Objective(Described, nn.Module, ABC):
    """An objective is a loss whose parameters get an optimiser of their own. Its arguments should be plain data."""

    lr: float = 1e-3
    every: int = 1
    """It steps on every so many updates, and as a term only when its loss does too."""
    adds_to: Literal["critics", "actor"] | None = None
    """With one of these it becomes a term of that loss, and so trains that network too."""

    def build(self, spaces: Spaces) -> None:
        """Make any layers, for a batch's observations and actions of these sizes."""

    @abstractmethod
    def loss(self, learner: "Learner", batch: Batch) -> Tensor:
        """Return the one number to lower."""
