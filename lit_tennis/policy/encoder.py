"""From a raw observation to what the networks read. Acting, exporting and learning all go through this encoder."""

from dataclasses import replace
from itertools import accumulate

import torch
from torch import Tensor, nn

from lit_tennis.core.layouts import ACHIEVED, DESIRED
from lit_tennis.core.spaces import Spaces, parts_of
from lit_tennis.policy.cameras import Camera, Patches, PictureEncoder
from lit_tennis.policy.normaliser import Normaliser


class Encoder(nn.Module):
    """It takes stacks: each observed value, followed by its earlier ones from the newest.

    Any past actions follow in the same way, with zeros for the one that is yet to be chosen.
    """

    def __init__(self, spaces: Spaces, history: int, relative_goals: bool, encoder: PictureEncoder | None) -> None:
        """Any pictures in `spaces` are shrunken ones."""
        super().__init__()
        self.goals = goal_columns(spaces, history) if relative_goals else (0, 0, 0)
        parts = parts_of(replace(spaces, agents=())).values()
        self.numbers = [  # the spans of a stack that hold no picture
            (history * part.columns.start, history * part.columns.stop) for part in parts if not part.picture
        ]
        self.cameras = nn.ModuleList(
            Camera(part.columns.start, part.picture, history, encoder or Patches(), part.dtype.name == "uint8")
            for part in parts
            if part.picture
        )
        self.observation_size, self.history = history * (spaces.observation_size + spaces.past_actions), history
        self.numbers += [(history * spaces.observation_size, self.observation_size)] * bool(spaces.past_actions)
        self.normaliser = Normaliser(sum(stop - start for start, stop in self.numbers))
        self.mask = history * spaces.mask.start, history * spaces.mask.stop
        self.actor_inputs = spaces.stacked(history).observation_size

    def prepared(self, numbers: Tensor) -> Tensor:
        """Return a stack's numbers as the normaliser takes them, with relative goals and with changes over time."""
        return as_changes(as_way_to_goal(numbers, self.goals), self.history)

    def encoded(self, rows: Tensor) -> Tensor:
        """Return the normalised numbers, each picture's features, and then any mask as it is."""
        columns = [camera(rows) for camera in self.cameras]
        if len(self.numbers) > 0:
            numbers = torch.cat([rows[:, start:stop] for start, stop in self.numbers], 1) if len(columns) > 0 else rows
            columns.insert(0, self.normaliser(self.prepared(numbers)))
        if self.mask[0] < self.mask[1]:
            columns.append((rows[:, self.mask[0] : self.mask[1] : self.history] != 0).float())
        return torch.cat(columns, 1) if len(columns) > 1 else columns[0]


def as_changes(stack: Tensor, history: int) -> Tensor:
    """Return each value followed by its changes. A speed is a small difference, which must be normalised by itself."""
    if history == 1:
        return stack
    frames = stack.reshape(-1, stack.shape[-1] // history, history)
    return torch.cat([frames[..., :1], frames[..., :-1] - frames[..., 1:]], -1).flatten(1)


def goal_columns(spaces: Spaces, history: int) -> tuple[int, int, int]:
    """Return where the achieved and the desired goal begin among a stack's numbers, and their size, or else zeros."""
    sizes = {name: history * part.size for name, part in parts_of(spaces).items() if not part.picture}
    if ACHIEVED not in sizes or sizes[ACHIEVED] != sizes.get(DESIRED):
        return 0, 0, 0
    starts = dict(zip(sizes, accumulate(sizes.values(), initial=0), strict=False))
    return starts[ACHIEVED], starts[DESIRED], sizes[ACHIEVED]


def as_way_to_goal(stack: Tensor, goals: tuple[int, int, int]) -> Tensor:
    """Put the desired goal less the achieved one in the latter's place, so that what is learnt serves at all goals."""
    achieved, desired, size = goals
    if size == 0:
        return stack
    way = stack[..., desired : desired + size] - stack[..., achieved : achieved + size]
    return torch.cat([stack[..., :achieved], way, stack[..., achieved + size :]], -1)
