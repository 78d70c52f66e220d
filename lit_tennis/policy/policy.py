"""The policy as it is played and exported: raw observations in, noise-free actions out."""

import copy
from dataclasses import replace
from typing import TypeVar

import torch
from torch import Tensor, nn

from lit_tennis.core.errors import ADVICE, require
from lit_tennis.core.spaces import Spaces, narrow_radius_
from lit_tennis.policy.cameras import PictureEncoder
from lit_tennis.policy.encoder import Encoder
from lit_tennis.policy.heads import ActionHead, MaskedActor, default_head
from lit_tennis.policy.networks import Network

M = TypeVar("M", bound=nn.Module)


class Policy(Encoder):
    """A policy is an encoder, an actor and an action head, scaled to the task's action bounds."""

    action_centre: Tensor
    action_radius: Tensor
    numbers: list[tuple[int, int]]  # TorchScript reads only this class's own annotations

    def __init__(
        self,
        spaces: Spaces,
        network: Network,
        wait_for_frames: bool = False,
        fill_frames: bool = False,
        history: int = 1,
        relative_goals: bool = False,
        encoder: PictureEncoder | None = None,
        head: ActionHead | None = None,
    ) -> None:
        super().__init__(spaces, history, relative_goals, encoder)
        require(not head or spaces.is_continuous, "model.head needs a task whose actions are all continuous")
        spaces = spaces.stacked(history)
        for key, is_set in (("wait_for_frames", wait_for_frames), ("fill_frames", fill_frames)):
            require(history == 1 or not is_set, f"model.{key} needs data.history to be 1")
            require(spaces.frame_size or not is_set, f"model.{key} needs a task with stacked frames. {ADVICE}")
        require(not (wait_for_frames and fill_frames), "model.wait_for_frames needs model.fill_frames to be false")
        self.frame_size, self.head = spaces.frame_size or 0, copy.deepcopy(head) or default_head([spaces])
        self.wait_for_frames, self.fill_frames = wait_for_frames, fill_frames
        self.outputs = outputs = self.head.build(spaces)
        wanted = replace(spaces, action_low=(-1.0,) * outputs, action_high=(1.0,) * outputs)
        self.actor = network.actor(spaces if outputs == spaces.action_size else wanted)
        if self.mask[0] < self.mask[1]:
            self.actor = MaskedActor(self.actor, spaces)
        low, high = spaces.inner_bounds()
        narrow_radius_(centre := (high + low) / 2, radius := (high - low) / 2, spaces)
        self.register_buffer("action_centre", torch.from_numpy(centre))
        self.register_buffer("action_radius", torch.from_numpy(radius))

    def forward(self, observation: Tensor) -> Tensor:
        """Map [..., observation_size] to [..., action_size]."""
        if observation.shape[-1] != self.observation_size:
            advice = ". It has a history, which lit_tennis.load(FILE) keeps for you" if self.history > 1 else ""
            raise ValueError(f"this policy takes {self.observation_size} values, not {observation.shape[-1]}{advice}")
        rows = observation.reshape(-1, self.observation_size)
        if self.fill_frames:
            rows = filled(rows, self.frame_size)
        unit_action = self.head(self.actor(self.encoded(rows)))
        if self.wait_for_frames:
            unit_action = torch.where(self.has_empty_frame(rows).unsqueeze(-1), 0.0, unit_action)
        action = self.action_centre + self.action_radius * unit_action.clamp(-1.0, 1.0)  # ONNX's tanh may pass 1
        return action.reshape(list(observation.shape[:-1]) + [action.shape[-1]])  # noqa: RUF005 (TorchScript)

    def has_empty_frame(self, observation: Tensor) -> Tensor:
        """A stack starts each episode empty, and its oldest frame is the last to fill."""
        return (observation[..., : self.frame_size] == 0).all(-1)


def filled(stack: Tensor, frame_size: int) -> Tensor:
    """Each empty frame becomes a copy of the next, as if all had stood still until the episode began."""
    frames = list(stack.split(frame_size, -1))
    for older in range(len(frames) - 2, -1, -1):
        frames[older] = torch.where((frames[older] != 0).any(-1, keepdim=True), frames[older], frames[older + 1])
    return torch.cat(frames, -1)


def frozen_copy(module: M) -> M:
    """Return a copy that takes no gradients. A hook such as `spectral_norm` leaves a weight that `deepcopy` refuses."""
    attributes = (value for layer in module.modules() for value in vars(layer).values())
    computed = {id(value): value.detach() for value in attributes if isinstance(value, Tensor) and not value.is_leaf}
    return copy.deepcopy(module, computed).requires_grad_(False)


def tensors_of(module: nn.Module) -> list[Tensor]:
    return [*module.parameters(), *module.buffers()]
