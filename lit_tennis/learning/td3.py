"""TD3 (Fujimoto et al. 2018)."""

from torch import Tensor

from lit_tennis.learning import maths
from lit_tennis.learning.algorithm import Algorithm


class TD3(Algorithm):
    outputs = 1

    def __init__(self, critics: int = 2, target_noise: float = 0.2, target_noise_clip: float = 0.3) -> None:
        """Use twin critics that each predict one value, and learn from the smaller of their targets'.

        Args:
            critics: How many critics there are.
            target_noise: The standard deviation of the noise on the target action, in half action ranges.
            target_noise_clip: Its largest size.
        """
        super().__init__(critics, target_noise, target_noise_clip)

    def value(self, outputs: Tensor) -> Tensor:
        return outputs.squeeze(-1)

    def target(self, *, reward: Tensor, discount: Tensor, next_outputs: Tensor) -> Tensor:
        return maths.clipped_double_q_target(reward=reward, discount=discount, next_values=self.value(next_outputs))

    def within_range(self, target: Tensor) -> Tensor:
        return target.clamp(*self.value_range)

    def loss(self, *, outputs: Tensor, target: Tensor) -> Tensor:
        return (self.value(outputs) - target).square()

    def priority(self, loss: Tensor) -> Tensor:
        return loss.sqrt().mean(0)
