"""A unit for rewards, taken from the returns seen so far (Lee et al. 2025, SimbaV2)."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

LARGEST_RETURN = 5.0


class ReturnScale(nn.Module):
    """Divides rewards by the returns' standard deviation, or by more where a return would then lie beyond ±5.

    Replay holds raw rewards, so a moving scale never makes it stale.
    """

    moments: Tensor
    """The count, the sum and the sum of squares. They and the rest are in the task's units."""
    largest: Tensor
    unit: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("moments", torch.zeros(3, dtype=torch.float64))
        self.register_buffer("largest", torch.zeros((), dtype=torch.float64))
        self.register_buffer("unit", torch.ones(()))

    def forward(self, reward: Tensor) -> Tensor:
        return reward / self.unit

    def update(self, returns: Tensor, join_ranks: Callable[[Tensor], Tensor]) -> None:
        """Learn from each new step's discounted return so far, [steps], in float64. NaN stands for no step."""
        returns = join_ranks(returns).to(self.unit.device)
        if not len(returns := returns[~returns.isnan()]):
            return
        self.moments += torch.stack([torch.ones_like(returns), returns, returns**2]).sum(1)
        self.largest.clamp_(min=returns.abs().max())
        _, mean, mean_square = self.moments / self.moments[0]
        unit = torch.maximum((mean_square - mean**2).clamp(min=0).sqrt(), self.largest / LARGEST_RETURN)
        self.unit.copy_(torch.where(unit > 0, unit, 1.0))  # until the first reward, any unit will do
