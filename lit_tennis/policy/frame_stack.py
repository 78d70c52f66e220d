"""A policy that carries its own history.

Its state is [..., size * (history - 1) + 1]: the earlier steps, and a 1. A state of zeros begins an episode.
A step is an observation, followed by any past action. Pictures are remembered as preprocessing has shrunk them.
"""

import torch
from torch import Tensor, nn


def state_size(observation_size: int, history: int) -> int:
    return observation_size * (history - 1) + 1


def state_of(older: Tensor) -> Tensor:
    """Return the state from the observations before the next one, [..., size, history - 1]."""
    return nn.functional.pad(older.flatten(-2), [0, 1], value=1.0)


def stack_of(observation: Tensor, state: Tensor, past_actions: int) -> Tensor:
    """Return the stack to act on. An episode's first observation stands in for those before it, with no actions."""
    newest = nn.functional.pad(observation, [0, past_actions]).unsqueeze(-1)
    shape = list(newest.shape[:-1]) + [(state.shape[-1] - 1) // newest.shape[-2]]  # noqa: RUF005 (TorchScript)
    older = torch.where(state[..., -1:].unsqueeze(-1) > 0, state[..., :-1].reshape(shape), newest)
    return torch.cat([newest, older], -1).flatten(-2)


def state_after(observation: Tensor, stack: Tensor, action: Tensor, past_actions: int) -> Tensor:
    newest = torch.cat([observation, action], -1) if past_actions > 0 else observation
    steps = stack.reshape(list(newest.shape) + [stack.shape[-1] // newest.shape[-1]])  # noqa: RUF005 (TorchScript)
    return state_of(torch.cat([newest.unsqueeze(-1), steps[..., 1:-1]], -1))


class Stateless(nn.Module):
    """This is a policy with no history, between what adapts it to its task."""

    def __init__(self, preprocess: nn.Module, policy: nn.Module, postprocess: nn.Module) -> None:
        super().__init__()
        self.preprocess, self.policy, self.postprocess = preprocess, policy, postprocess

    def forward(self, observation: Tensor) -> Tensor:
        return self.postprocess(self.policy(self.preprocess(observation)))


class Recurrent(nn.Module):
    """It maps an observation and a state to the action and the next state."""

    def __init__(self, preprocess: nn.Module, policy: nn.Module, postprocess: nn.Module, past_actions: int) -> None:
        super().__init__()
        self.preprocess = preprocess
        self.policy = policy
        self.postprocess = postprocess
        self.past_actions = past_actions

    def forward(self, observation: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        return self.step(observation, state)

    @torch.jit.export
    def step(self, observation: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        return self.act(self.preprocess(observation), state)

    def act(self, observation: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """This takes an observation that has been preprocessed."""
        stack = stack_of(observation, state, self.past_actions)
        action = self.policy(stack)
        return self.postprocess(action), state_after(observation, stack, action, self.past_actions)


class FrameStack(Recurrent):
    """It keeps the state from call to call, until `reset`. `step` is for a caller that keeps it instead."""

    def __init__(
        self, preprocess: nn.Module, policy: nn.Module, postprocess: nn.Module, past_actions: int, history: int
    ) -> None:
        super().__init__(preprocess, policy, postprocess, past_actions)
        self.history, self.state = history, torch.zeros(0)

    def forward(self, observation: Tensor) -> Tensor:  # type: ignore[override]
        observation = self.preprocess(observation)
        shape = list(observation.shape)
        shape[-1] = state_size(shape[-1] + self.past_actions, self.history)
        if self.state.numel() == 0:
            self.state = torch.zeros(shape, device=observation.device)
        if list(self.state.shape) != shape:
            raise ValueError("this policy remembers a batch of another shape: call reset() first")
        action, self.state = self.act(observation, self.state)
        return action

    @torch.jit.export
    def reset(self) -> None:
        self.state = torch.zeros(0)
