"""A policy that carries its own history.

Its state is [..., size * (history - 1) + 1]: the earlier observations, and a 1. A state of zeros begins an episode.
Pictures are remembered as their entrance has shrunk them.
"""

import torch
from torch import Tensor, nn


def state_size(observation_size: int, history: int) -> int:
    return observation_size * (history - 1) + 1


def state_of(older: Tensor) -> Tensor:
    """From the observations before the next one, [..., size, history - 1]."""
    return nn.functional.pad(older.flatten(-2), [0, 1], value=1.0)


def remember(observation: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
    """The stack to act on, and the next state. An episode's first observation stands in for those before it."""
    shape = list(observation.shape) + [(state.shape[-1] - 1) // observation.shape[-1]]  # noqa: RUF005 (TorchScript)
    newest, older = observation.unsqueeze(-1), state[..., :-1].reshape(shape)
    frames = torch.cat([newest, torch.where(state[..., -1:].unsqueeze(-1) > 0, older, newest)], -1)
    return frames.flatten(-2), state_of(frames[..., :-1])


class Forgetful(nn.Module):
    """A policy with no history, behind its entrance."""

    def __init__(self, entrance: nn.Module, policy: nn.Module) -> None:
        super().__init__()
        self.entrance, self.policy = entrance, policy

    def forward(self, observation: Tensor) -> Tensor:
        return self.policy(self.entrance(observation))


class Recurrent(nn.Module):
    """From an observation and a state to the action and the next state."""

    def __init__(self, entrance: nn.Module, policy: nn.Module) -> None:
        super().__init__()
        self.entrance, self.policy = entrance, policy

    def forward(self, observation: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        stack, state = remember(self.entrance(observation), state)
        return self.policy(stack), state


class Remembering(nn.Module):
    """It keeps the state from call to call, until `reset`. `step` is for a caller that keeps it instead."""

    def __init__(self, entrance: nn.Module, policy: nn.Module, history: int) -> None:
        super().__init__()
        self.entrance, self.policy, self.history, self.state = entrance, policy, history, torch.zeros(0)

    def forward(self, observation: Tensor) -> Tensor:
        observation = self.entrance(observation)
        if self.state.numel() == 0:
            shape = list(observation.shape)
            shape[-1] = state_size(shape[-1], self.history)
            self.state = observation.new_zeros(shape)
        if self.state.shape[:-1] != observation.shape[:-1]:
            raise ValueError("this policy remembers a batch of another shape: call reset() first")
        stack, self.state = remember(observation, self.state)
        return self.policy(stack)

    @torch.jit.export
    def step(self, observation: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        stack, state = remember(self.entrance(observation), state)
        return self.policy(stack), state

    @torch.jit.export
    def reset(self) -> None:
        self.state = torch.zeros(0)
