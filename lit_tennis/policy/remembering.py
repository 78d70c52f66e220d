"""A policy that carries its own history.

Its state is [..., size * (history - 1) + 1]: the earlier observations, and a 1. A state of zeros begins an episode.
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
    newest, older = observation.unsqueeze(-1), state[..., :-1].unflatten(-1, [observation.shape[-1], -1])
    frames = torch.cat([newest, torch.where(state[..., -1:].unsqueeze(-1) > 0, older, newest)], -1)
    return frames.flatten(-2), state_of(frames[..., :-1])


class Recurrent(nn.Module):
    """From an observation and a state to the action and the next state."""

    def __init__(self, policy: nn.Module) -> None:
        super().__init__()
        self.policy = policy

    def forward(self, observation: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        stack, state = remember(observation, state)
        return self.policy(stack), state


class Remembering(nn.Module):
    """It keeps the state from call to call, until `reset`. `step` is for a caller that keeps it instead."""

    def __init__(self, policy: nn.Module, history: int) -> None:
        super().__init__()
        self.policy, self.history, self.state = policy, history, torch.zeros(0)

    def forward(self, observation: Tensor) -> Tensor:
        if self.state.numel() == 0:
            shape = list(observation.shape)
            shape[-1] = state_size(shape[-1], self.history)
            self.state = observation.new_zeros(shape)
        if self.state.shape[:-1] != observation.shape[:-1]:
            raise ValueError("this policy remembers a batch of another shape: call reset() first")
        action, self.state = self.step(observation, self.state)
        return action

    @torch.jit.export
    def step(self, observation: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        stack, state = remember(observation, state)
        return self.policy(stack), state

    @torch.jit.export
    def reset(self) -> None:
        self.state = torch.zeros(0)
