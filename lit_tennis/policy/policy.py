"""The policy as it is played and exported: raw observations in, noise-free actions out."""

import copy
from dataclasses import replace
from itertools import accumulate
from typing import TypeVar

import torch
from torch import Tensor, nn

from lit_tennis.core.errors import ADVICE, require
from lit_tennis.core.layouts import ACHIEVED, DESIRED
from lit_tennis.core.parts import parts_of
from lit_tennis.core.spaces import Spaces, narrow_radius_
from lit_tennis.policy.cameras import Camera, Patches, PictureEncoder
from lit_tennis.policy.networks import Network
from lit_tennis.policy.normaliser import Normaliser

M = TypeVar("M", bound=nn.Module)


class Policy(nn.Module):
    """An actor between its normaliser and the task's action bounds."""

    action_centre: Tensor
    action_radius: Tensor
    numbers: list[tuple[int, int]]  # the spans of a stack that hold no picture

    def __init__(
        self,
        spaces: Spaces,
        network: Network,
        wait_for_frames: bool = False,
        fill_frames: bool = False,
        history: int = 1,
        relative_goals: bool = False,
        encoder: PictureEncoder | None = None,
    ) -> None:
        """With a history it takes stacks: each observed value, followed by its earlier ones from the newest.

        Any past actions follow in the same way, with zeros for the one that is yet to be chosen.

        Any pictures in `spaces` are shrunken ones, as a `Lens` gives them.
        """
        super().__init__()
        self.goals = goal_columns(spaces, history) if relative_goals else (0, 0, 0)
        parts = parts_of(replace(spaces, seats=())).values()
        self.numbers = [
            (history * part.columns.start, history * part.columns.stop) for part in parts if not part.picture
        ]
        self.cameras = nn.ModuleList(
            Camera(part.columns.start, part.picture, history, encoder or Patches(), part.dtype.name == "uint8")
            for part in parts
            if part.picture
        )
        self.observation_size, self.history = history * (spaces.observation_size + spaces.past_actions), history
        self.numbers += [(history * spaces.observation_size, self.observation_size)] * bool(spaces.past_actions)
        spaces = spaces.stacked(history)
        for key, is_set in (("wait_for_frames", wait_for_frames), ("fill_frames", fill_frames)):
            require(history == 1 or not is_set, f"model.{key} needs data.history to be 1")
            require(spaces.frame_size or not is_set, f"model.{key} needs a task with stacked frames. {ADVICE}")
        require(not (wait_for_frames and fill_frames), "model.wait_for_frames needs model.fill_frames to be false")
        self.actor_inputs, self.frame_size = spaces.observation_size, spaces.frame_size or 0
        self.wait_for_frames, self.fill_frames = wait_for_frames, fill_frames
        self.normaliser = Normaliser(sum(stop - start for start, stop in self.numbers))
        self.actor = network.actor(spaces)
        low, high = spaces.inner_bounds()
        narrow_radius_(centre := (high + low) / 2, radius := (high - low) / 2, spaces)
        self.register_buffer("action_centre", torch.from_numpy(centre))
        self.register_buffer("action_radius", torch.from_numpy(radius))

    def forward(self, observation: Tensor) -> Tensor:
        """[..., observation_size] to [..., action_size]"""
        if observation.shape[-1] != self.observation_size:
            advice = ". It has a history, which lit_tennis.load(FILE) keeps for you" if self.history > 1 else ""
            raise ValueError(f"this policy takes {self.observation_size} values, not {observation.shape[-1]}{advice}")
        rows = observation.reshape(-1, self.observation_size)
        if self.fill_frames:
            rows = filled(rows, self.frame_size)
        unit_action = self.actor(self.encoded(rows)).tanh()
        if self.wait_for_frames:
            unit_action = torch.where(self.has_empty_frame(rows).unsqueeze(-1), 0.0, unit_action)
        action = self.action_centre + self.action_radius * unit_action.clamp(-1.0, 1.0)  # ONNX's tanh may pass 1
        return action.reshape(list(observation.shape[:-1]) + [action.shape[-1]])  # noqa: RUF005 (TorchScript)

    def encoded(self, rows: Tensor) -> Tensor:
        """The normalised numbers, and then each picture's features."""
        columns = [camera(rows) for camera in self.cameras]
        if len(self.numbers) > 0:
            numbers = torch.cat([rows[:, start:stop] for start, stop in self.numbers], 1) if len(columns) > 0 else rows
            columns.insert(0, self.normaliser(as_changes(as_way_to_goal(numbers, self.goals), self.history)))
        return torch.cat(columns, 1) if len(columns) > 1 else columns[0]

    def has_empty_frame(self, observation: Tensor) -> Tensor:
        """A stack starts each episode empty, and its oldest frame is the last to fill."""
        return (observation[..., : self.frame_size] == 0).all(-1)


def as_changes(stack: Tensor, history: int) -> Tensor:
    """Each value, followed by its changes. A speed is a small difference, which must be normalised by itself."""
    if history == 1:
        return stack
    frames = stack.reshape(-1, stack.shape[-1] // history, history)
    return torch.cat([frames[..., :1], frames[..., :-1] - frames[..., 1:]], -1).flatten(1)


def goal_columns(spaces: Spaces, history: int) -> tuple[int, int, int]:
    """Where the achieved and the desired goal begin among a stack's numbers, and their size, or else zeros."""
    sizes = {name: history * part.size for name, part in parts_of(spaces).items() if not part.picture}
    if ACHIEVED not in sizes or sizes[ACHIEVED] != sizes.get(DESIRED):
        return 0, 0, 0
    starts = dict(zip(sizes, accumulate(sizes.values(), initial=0), strict=False))
    return starts[ACHIEVED], starts[DESIRED], sizes[ACHIEVED]


def as_way_to_goal(stack: Tensor, goals: tuple[int, int, int]) -> Tensor:
    """The desired goal less the achieved one, in the latter's place. What is learnt at one goal then serves at all."""
    achieved, desired, size = goals
    if size == 0:
        return stack
    way = stack[..., desired : desired + size] - stack[..., achieved : achieved + size]
    return torch.cat([stack[..., :achieved], way, stack[..., achieved + size :]], -1)


def filled(stack: Tensor, frame_size: int) -> Tensor:
    """Each empty frame becomes a copy of the next, as if all had stood still until the episode began."""
    frames = list(stack.split(frame_size, -1))
    for older in range(len(frames) - 2, -1, -1):
        frames[older] = torch.where((frames[older] != 0).any(-1, keepdim=True), frames[older], frames[older + 1])
    return torch.cat(frames, -1)


def frozen_copy(module: M) -> M:
    """Some of torch's hooks, such as `spectral_norm`, leave a computed weight behind, which `deepcopy` refuses."""
    attributes = (value for layer in module.modules() for value in vars(layer).values())
    computed = {id(value): value.detach() for value in attributes if isinstance(value, Tensor) and not value.is_leaf}
    return copy.deepcopy(module, computed).requires_grad_(False)


def tensors_of(module: nn.Module) -> list[Tensor]:
    return [*module.parameters(), *module.buffers()]
