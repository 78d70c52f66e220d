"""From the actor's outputs to its action."""

from torch import Tensor, nn

from lit_tennis.core.describe import Described
from lit_tennis.core.spaces import Spaces


class ActionHead(Described, nn.Module):
    """It gives the action that is played, exported and shown to the critics, within [-1, 1]. It has no weights."""

    def __init__(self) -> None:
        super().__init__()
        self.explores = False
        """This is true in the copy that collects experience, where a stochastic head should sample."""

    def build(self, spaces: Spaces) -> int:
        """Prepare for a task, and return how many outputs the actor must give."""
        return spaces.action_size

    def forward(self, outputs: Tensor) -> Tensor:
        return outputs.tanh()
