"""A zero and a unit for values, so that the critics' range fits any task."""

import torch
from torch import Tensor, nn

from lit_tennis.experience.returns import Extent

FILL = 0.8  # the share of the range that values should fill
# How the unit grows with the share that they overfill: at once, and for each backup for which that lasts. A value
# takes about 1 / (1 - gamma) backups to settle, and these gains do not overshoot on that.
PROMPT_GAIN, LASTING_GAIN = 10.0, 0.25


class ReturnScale(nn.Module):
    """The critics learn (Q - zero) / unit. Replay holds raw rewards, so a moving scale never makes it stale.

    The unit follows the returns of recent play. A policy may be worth more than its noisy play has shown,
    so the unit also widens for as long as the critics' values crowd the ends of their range.
    """

    unit: Tensor
    filled: Tensor
    """This is the share of the range that recent batches' values filled."""
    widening: Tensor
    """This is the logarithm of the lasting factor on the unit."""

    def __init__(self, lowest: float, highest: float) -> None:
        """The arguments are the ends of the range."""
        super().__init__()
        self.middle, self.radius = (lowest + highest) / 2, (highest - lowest) / 2
        for name, value in (("unit", 1.0), ("filled", 0.0), ("widening", 0.0)):
            self.register_buffer(name, torch.tensor(value, dtype=torch.float64))

    def forward(self, reward: Tensor, discount: Tensor, returns: Extent) -> Tensor:
        """Return the rewards that give the scaled values. None of them counts for more than the whole range.

        Moving the zero is shaping by a constant potential, so it leaves the best policy unchanged.
        """
        factor = (self.widening + PROMPT_GAIN * (self.filled - FILL)).clamp(min=0).exp()
        self.unit.copy_(factor * returns.reach / (FILL * self.radius))
        zero, limit = self._zero(returns), 2 * self.radius + abs(self.middle)
        return ((reward.double() - zero * (1 - discount.double())) / self.unit).clamp(-limit, limit).float()

    def unscaled(self, values: Tensor, returns: Extent) -> Tensor:
        return self._zero(returns) + self.unit * values.double()

    def _zero(self, returns: Extent) -> Tensor:
        return returns.centre - self.middle * self.unit

    def update(self, furthest: Tensor, backups: float) -> None:
        """Take how far a batch's values lie from the middle, after the targets have moved by so many backups."""
        backups = min(backups, 1.0)
        self.filled.lerp_((furthest / self.radius).clamp(max=1).double(), backups / 4)
        self.widening.add_(LASTING_GAIN * backups * (self.filled - FILL)).clamp_(min=0)
