"""What sets one actor-critic algorithm apart from another: the critics' outputs, their target, and their loss."""

from abc import ABC, abstractmethod

from torch import Tensor, nn

from lit_tennis.core.errors import require_range


class Algorithm(nn.Module, ABC):
    """An algorithm defines the critics' target and loss. B is the batch, C the critics, and Z the outputs of each."""

    outputs: int
    value_range: tuple[float, float] = (-5.0, 5.0)
    """This says where `model.scale_rewards` puts the values."""

    def __init__(self, critics: int, target_noise: float, target_noise_clip: float) -> None:
        super().__init__()
        require_range("model.algorithm.critics", critics, 1, 16)
        require_range("model.algorithm.target_noise", target_noise, 0)
        require_range("model.algorithm.target_noise_clip", target_noise_clip, 0)
        self.critics, self.target_noise, self.target_noise_clip = critics, target_noise, target_noise_clip

    @abstractmethod
    def value(self, outputs: Tensor) -> Tensor:
        """Return Q, from [..., Z] to [...]."""

    @abstractmethod
    def target(self, *, reward: Tensor, discount: Tensor, next_outputs: Tensor) -> Tensor:
        """Return what every critic should predict, from [B], [B] and the target critics' [C, B, Z]."""

    @abstractmethod
    def loss(self, *, outputs: Tensor, target: Tensor) -> Tensor:
        """Return each critic's loss on each row, [C, B]."""

    @abstractmethod
    def priority(self, loss: Tensor) -> Tensor:
        """Return each row's replay priority, from [C, B] to [B]."""

    def within_range(self, target: Tensor) -> Tensor:
        """Return the target held to `value_range`, so that returns far worse than today's cannot swamp the loss."""
        return target

    def diagnose(self, target: Tensor) -> dict[str, Tensor]:
        """Return further metrics, from a recent target."""
        return {}

    def advice(self, metrics: dict[str, float]) -> list[str]:
        """Return warnings about settings that the metrics show to be wrong."""
        return []
