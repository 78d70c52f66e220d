"""The critics, side by side, and what keeps a network from an input that is not for it."""

import torch
from torch import Tensor, nn

from lit_tennis.core.spaces import Spaces
from lit_tennis.learning.algorithm import Algorithm
from lit_tennis.policy import Network


class Critics(nn.ModuleList):
    @classmethod
    def build(cls, network: Network, spaces: Spaces, algorithm: Algorithm) -> "Critics":
        return cls(network.critic(spaces, algorithm.outputs) for _ in range(algorithm.critics))

    def forward(self, observation: Tensor, action: Tensor) -> Tensor:
        """[critics, batch, outputs], in float32."""
        return torch.stack([critic(observation, action) for critic in self]).float()


class Unlocked(nn.Module):
    """A critic that cannot see the actions whose bounds are equal. An actor would climb its untrained slope on them."""

    is_free: Tensor

    def __init__(self, critic: nn.Module, is_free: Tensor) -> None:
        super().__init__()
        self.critic = critic
        self.register_buffer("is_free", is_free.float(), persistent=False)

    def forward(self, observation: Tensor, action: Tensor) -> Tensor:
        return self.critic(observation, action * self.is_free)


class Blinkered(nn.Module):
    """An actor that is given the critics' rows, and sees only their first columns."""

    def __init__(self, actor: nn.Module, size: int) -> None:
        super().__init__()
        self.actor, self.size = actor, size

    def forward(self, observation: Tensor) -> Tensor:
        return self.actor(observation[:, : self.size])
