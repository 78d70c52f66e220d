"""A ring of slots. Each holds what a court observed, with the action, reward and status of the step that led there.

An episode's first observation has a slot of its own, in which every agent is WAITING. Courts take turns at the ring,
so each slot says how far `back` its court's previous one lies. Row `slot * agents + agent` is one agent's step.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_tennis.core.jit import jit
from lit_tennis.core.spaces import Spaces, parts_of
from lit_tennis.envs.base import Status


class Steps:
    """Observations and actions are tensors on the learner's device. The rest is small, and walked on the CPU."""

    def __init__(self, spaces: Spaces, size: int, device: torch.device, info_keys: Sequence[str] = ()) -> None:
        self.spaces, self.parts, self.agents = spaces, parts_of(spaces), spaces.rows
        self.size, self.device = size, device
        self.observation = {
            name: self._zeros(len(part.rows), part.size, dtype=part.dtype) for name, part in self.parts.items()
        }
        """Each part is [slots, the agents that have it, its size]."""
        self.action = self._zeros(self.agents, spaces.action_size)
        low, high = spaces.bounds().astype(np.float32)
        self.action_bounds = self.tensor(low + high), self.tensor(np.where(high > low, high - low, 1))
        """These are the sums and spans of the bounds. A locked action has a span of 1, and so is always 0 in a row."""
        self.reward = np.zeros((size, self.agents), np.float32)
        """These are the task's own rewards."""

        self.info_keys, self.info = info_keys, np.zeros((size, self.agents, len(info_keys)), np.float32)
        # What a walk along an episode reads lies side by side, so that a step costs it one visit to the memory.
        fields = [("back", "i4"), ("ahead", "i4"), ("shaped", "f4", self.agents), ("status", "i1", self.agents)]
        walked = np.zeros(size, np.dtype(fields, align=True))
        self.back, self.ahead = walked["back"], walked["ahead"]
        """This says how many slots away the court's previous and next ones are, or 0 if there is none."""
        self.shaped_reward, self.status = walked["shaped"].reshape(size, -1), walked["status"].reshape(size, -1)

        self.written = 0
        """This says how many slots there have been."""
        self.rows = 0
        """This is the number of rows that can be drawn."""
        self.orphans = np.zeros(0, int)
        """These are the slots whose previous ones the last write replaced."""

    @staticmethod
    def bytes_per_slot(spaces: Spaces) -> int:
        observed = sum(len(part.rows) * part.size * part.dtype.itemsize for part in parts_of(spaces).values())
        return observed + spaces.rows * (4 * spaces.action_size + 9) + 8

    def __len__(self) -> int:
        return min(self.written, self.size)

    def oldest_first(self) -> np.ndarray:
        """Return every slot, in the order of writing."""
        return self.newest(len(self))

    def newest(self, count: int) -> np.ndarray:
        """Return at most so many slots, in the order of writing."""
        return np.arange(self.written - min(count, len(self)), self.written) % self.size

    def previous(self, slots: np.ndarray) -> np.ndarray:
        return (slots - self.back[slots]) % self.size

    def rows_of(self, slots: np.ndarray) -> np.ndarray:
        return (slots[:, None] * self.agents + np.arange(self.agents)).ravel()

    def can_draw(self, rows: np.ndarray) -> np.ndarray:
        """Return whether the agent acted, and the observations before and after are both here."""
        slots, agents = np.divmod(rows, self.agents)
        return (self.back[slots] > 0) & (self.status[slots, agents] < Status.CUT_OFF.value)

    def write(self, slots: np.ndarray, new: Mapping[str, Any]) -> None:
        """Write to the next slots of the ring. `new` holds tensors, named as in `read`, and the shaped rewards."""
        self.written += len(slots)
        links = self.back, self.ahead, self.status
        self.orphans, gained = _link(*links, slots, new["back"].numpy().astype(int), new["status"].numpy(), len(self))
        self.rows += gained
        self.reward[slots], self.shaped_reward[slots] = new["reward"].numpy(), new["shaped_reward"].numpy()

        if self.info_keys:
            self.info[slots] = new["info"].numpy()
        index = self.tensor(slots)
        self.action.index_copy_(0, index, new["action"].to(self.device))
        for name, stored in self.observation.items():
            values = new["observation"][name].to(self.device)
            if values.dtype != stored.dtype and not values.to(stored.dtype).to(values.dtype).equal(values):
                stored = self.observation[name] = stored.float()  # the task's space claims a type that is too narrow
            stored.index_copy_(0, index, values.to(stored.dtype))

    def read(self, slots: np.ndarray, parts: Collection[str] | None = None) -> dict[str, Any]:
        """Return copies, on the CPU, with these parts of the observations or else all."""
        index, names = self.tensor(slots), ["reward", "status", "back", *["info"] * bool(self.info_keys)]
        columns = {name: torch.from_numpy(getattr(self, name)[slots]) for name in names}
        observation = {
            name: self.observation[name].index_select(0, index).cpu()
            for name in (self.parts if parts is None else parts)
        }
        return columns | {"observation": observation, "action": self.action.index_select(0, index).cpu()}

    def saved(self) -> dict[str, Any]:
        """Return all the slots as `read` gives them, oldest first. Until the ring is full, nothing is copied."""
        if self.written >= self.size or self.device.type != "cpu":
            return self.read(self.oldest_first())
        lent = {name: torch.from_numpy(stored.numpy()[: len(self)]) for name, stored in self.observation.items()}
        return self.read(self.oldest_first(), parts=()) | {"observation": lent}

    def take(self, column: Tensor, slots: np.ndarray, places: np.ndarray) -> Tensor:
        """Return `column[slots, places]`. Copying whole rows is several times faster than general indexing."""
        index = slots * column.shape[1] + places
        rows = column.view(-1, column.shape[2]).index_select(0, self.tensor(index.ravel()))
        return rows.view(*index.shape, column.shape[2])

    def split(self, courts: np.ndarray) -> dict[str, Tensor]:
        """Split observations as an environment gives them, [courts, agents, size], into their parts."""
        return {name: torch.from_numpy(courts[:, part.rows, part.columns]) for name, part in self.parts.items()}

    def joined(self, parts: Mapping[str, Tensor]) -> np.ndarray:
        """Join the parts of observations again, as an environment gives them."""
        courts = np.zeros((len(next(iter(parts.values()))), self.agents, self.spaces.observation_size), np.float32)
        for name, part in self.parts.items():
            courts[:, part.rows, part.columns] = parts[name].numpy()
        return courts

    def tensor(self, array: np.ndarray) -> Tensor:
        """Return an array as a tensor on the learner's device."""
        return torch.from_numpy(array) if self.device.type == "cpu" else torch.from_numpy(array).to(self.device)

    def _zeros(self, *shape: int, dtype: Any = np.float32) -> Tensor:
        """numpy takes memory only as it is written, and asks for the large pages that keep random reads quick."""
        return self.tensor(np.zeros((self.size, *shape), dtype))


@jit
def _link(
    back: np.ndarray,
    ahead: np.ndarray,
    status: np.ndarray,
    slots: np.ndarray,
    new_back: np.ndarray,
    new_status: np.ndarray,
    stored: int,
) -> tuple[np.ndarray, int]:
    """Link new slots. Return those that lose their previous ones, and the change in the rows that can be drawn."""
    orphans, lost, gained = np.empty(len(slots), np.int64), 0, 0
    for slot in slots:
        if ahead[slot]:
            orphans[lost] = orphan = (slot + ahead[slot]) % len(back)
            back[orphan], lost = 0, lost + 1
            for agent in range(status.shape[1]):
                gained -= status[orphan, agent] < Status.CUT_OFF.value
    for place, slot in enumerate(slots):
        back[slot], ahead[slot] = new_back[place] * (new_back[place] <= stored - len(slots) + place), 0
        if back[slot]:
            ahead[(slot - back[slot]) % len(back)] = back[slot]
        for agent in range(status.shape[1]):
            status[slot, agent] = new_status[place, agent]
            gained += back[slot] > 0 and status[slot, agent] < Status.CUT_OFF.value
    return orphans[:lost], gained
