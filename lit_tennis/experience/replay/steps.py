"""A ring of slots. Each holds what a court observed, with the action, reward and status of the step that led there.

An episode's first observation has a slot of its own, in which every agent is WAITING. Courts take turns at the ring,
so each slot says how far `back` its court's previous one lies. Row `slot * seats + seat` is one agent's step.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_tennis.core.parts import parts_of
from lit_tennis.core.spaces import Spaces
from lit_tennis.envs.base import Status


class Steps:
    """Observations and actions are tensors on the learner's device. The rest is small, and walked on the CPU."""

    def __init__(self, spaces: Spaces, size: int, device: torch.device) -> None:
        self.spaces, self.parts, self.seats = spaces, parts_of(spaces), spaces.rows
        self.size, self.device = size, device
        self.observation = {
            name: self._zeros(len(part.rows), part.size, dtype=part.dtype) for name, part in self.parts.items()
        }
        """Each part is [slots, the seats that have it, its size]."""
        self.action = self._zeros(self.seats, spaces.action_size)
        self.reward = np.zeros((size, self.seats), np.float32)
        """The task's own."""

        # What a walk along an episode reads lies side by side, so that a step costs it one visit to the memory.
        fields = [("back", "i4"), ("ahead", "i4"), ("shaped", "f4", self.seats), ("status", "i1", self.seats)]
        walked = np.zeros(size, np.dtype(fields, align=True))
        self.back, self.ahead = walked["back"], walked["ahead"]
        """How many slots away the court's previous and next ones are, or 0 if there is none."""
        self.shaped_reward, self.status = walked["shaped"].reshape(size, -1), walked["status"].reshape(size, -1)

        self.written = 0
        """How many slots there have been."""
        self.rows = 0
        """How many can be drawn."""
        self.orphans = np.zeros(0, int)
        """The slots whose previous ones the last write replaced."""

    @staticmethod
    def bytes_per_slot(spaces: Spaces) -> int:
        observed = sum(len(part.rows) * part.size * part.dtype.itemsize for part in parts_of(spaces).values())
        return observed + spaces.rows * (4 * spaces.action_size + 9) + 8

    def __len__(self) -> int:
        return min(self.written, self.size)

    def oldest_first(self, places: np.ndarray) -> np.ndarray:
        """The slots that stand at these places in the order of writing."""
        return (places + self.written - len(self)) % self.size

    def previous(self, slots: np.ndarray) -> np.ndarray:
        return (slots - self.back[slots]) % self.size

    def rows_of(self, slots: np.ndarray) -> np.ndarray:
        return (slots[:, None] * self.seats + np.arange(self.seats)).ravel()

    def can_draw(self, rows: np.ndarray) -> np.ndarray:
        """Whether the agent acted, and the observations before and after are both here."""
        slots, seats = np.divmod(rows, self.seats)
        return (self.back[slots] > 0) & (self.status[slots, seats] < Status.CUT_OFF.value)

    def write(self, slots: np.ndarray, new: Mapping[str, Any]) -> None:
        """To the next slots of the ring. `new` holds tensors, named as in `read`, and the shaped rewards."""
        followed = slots[self.ahead[slots] > 0]
        self.orphans = (followed + self.ahead[followed]) % self.size
        self.rows -= int(self.can_draw(self.rows_of(self.orphans)).sum())
        self.back[self.orphans] = 0

        self.written += len(slots)
        older, back = len(self) - len(slots) + np.arange(len(slots)), new["back"].numpy()
        self.back[slots] = back = np.where(back <= older, back, 0)
        self.ahead[slots] = 0
        self.ahead[(slots - back)[back > 0] % self.size] = back[back > 0]
        for name in ("reward", "shaped_reward", "status"):
            getattr(self, name)[slots] = new[name].numpy()
        self.rows += int(self.can_draw(self.rows_of(slots)).sum())

        index = torch.from_numpy(slots).to(self.device)
        self.action.index_copy_(0, index, new["action"].to(self.device))
        for name, stored in self.observation.items():
            values = new["observation"][name].to(self.device)
            if values.dtype != stored.dtype and not values.to(stored.dtype).to(values.dtype).equal(values):
                stored = self.observation[name] = stored.float()  # the task's space claims a type that is too narrow
            stored.index_copy_(0, index, values.to(stored.dtype))

    def read(self, slots: np.ndarray) -> dict[str, Any]:
        """Copies, on the CPU."""
        index = torch.from_numpy(slots).to(self.device)
        columns = {name: torch.from_numpy(getattr(self, name)[slots]) for name in ("reward", "status", "back")}
        observation = {name: stored.index_select(0, index).cpu() for name, stored in self.observation.items()}
        return columns | {"observation": observation, "action": self.action.index_select(0, index).cpu()}

    def take(self, column: Tensor, slots: np.ndarray, places: np.ndarray) -> Tensor:
        """`column[slots, places]`. Copying whole rows is several times faster than general indexing."""
        index = slots * column.shape[1] + places
        rows = column.flatten(0, 1).index_select(0, torch.from_numpy(index.ravel()).to(self.device))
        return rows.unflatten(0, index.shape)

    def split(self, courts: np.ndarray) -> dict[str, Tensor]:
        """From observations as an environment gives them, [courts, seats, size], to their parts."""
        return {name: torch.from_numpy(courts[:, part.rows, part.columns]) for name, part in self.parts.items()}

    def joined(self, parts: Mapping[str, Tensor]) -> np.ndarray:
        """The reverse."""
        courts = np.zeros((len(next(iter(parts.values()))), self.seats, self.spaces.observation_size), np.float32)
        for name, part in self.parts.items():
            courts[:, part.rows, part.columns] = parts[name].numpy()
        return courts

    def _zeros(self, *shape: int, dtype: Any = np.float32) -> Tensor:
        """numpy takes memory only as it is written, and asks for the large pages that keep random reads quick."""
        return torch.from_numpy(np.zeros((self.size, *shape), dtype)).to(self.device)
