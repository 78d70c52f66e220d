"""The replay buffer: TorchRL's, on the learner's device, drawing many batches at once."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from tensordict import TensorDict
from torch import Tensor
from torchrl.data import LazyTensorStorage, RandomSampler, TensorDictReplayBuffer

from lit_tennis.core.errors import require
from lit_tennis.experience.nstep import Rows
from lit_tennis.experience.priorities import Priorities, PrioritySampler


class Replay:
    def __init__(
        self, capacity: int, priorities: Priorities | None, device: torch.device, most_rows: float = math.inf
    ) -> None:
        """It takes room for no more than `most_rows`, which changes none of its draws."""
        self.capacity, self.priorities, self.device = capacity, priorities, device
        self.generator = torch.Generator(device)
        self.buffer = TensorDictReplayBuffer(
            storage=_Storage(int(min(capacity, most_rows)), device=device),
            sampler=PrioritySampler(capacity, priorities, device) if priorities else RandomSampler(),
            generator=self.generator,
        )

    def __len__(self) -> int:
        return len(self.buffer)

    def add(self, rows: Rows) -> None:
        if len(rows.reward):
            columns = {key: torch.as_tensor(column[-self.capacity :]) for key, column in rows._asdict().items()}
            self.buffer.extend(TensorDict(columns, batch_size=len(columns["reward"]), device=self.device))

    def sample(self, batches: int, batch_size: int, *, seed: int, updates: int) -> dict[str, Tensor]:
        """Columns of shape [batches, batch_size, ...]: those of `Rows`, "index", and "weight" if prioritised."""
        self.generator.manual_seed(seed + updates)  # so that a checkpoint need not hold a device's generator
        rows = self.buffer.sample(batches * batch_size)
        sample = {key: column.unflatten(0, (batches, batch_size)) for key, column in rows.items()}
        if self.priorities:
            sample["weight"] = self.priorities.importance_weights(sample.pop("mass"), updates)
        return sample

    def update_priorities(self, index: Tensor, priority: Tensor) -> None:
        self.buffer.update_priority(index.flatten(), priority.flatten())

    def state_dict(self) -> dict[str, Any]:
        """The rows stored, without the empty capacity that TorchRL's own state would include."""
        stored = self.buffer.storage[: len(self)] if len(self) else {}
        return {
            "rows": {key: stored[key].to("cpu", copy=True) for key in Rows._fields if len(self)},
            "cursor": self.buffer.writer.state_dict()["_cursor"],
            "priorities": self.buffer.sampler.state_dict() if self.priorities else None,
        }

    def load(self, states: Sequence[dict[str, Any]]) -> None:
        """Fill an empty buffer from one or more saved ones."""
        states = [state for state in states if state["rows"]]
        sizes = [len(state["rows"]["reward"]) for state in states]
        require(
            sum(sizes) <= self.capacity, f"data.buffer_size must be at least {sum(sizes):,}, to hold the saved replay"
        )
        in_place = sizes == [self.capacity]
        masses = []
        for state in states:
            shift = 0 if in_place else -state["cursor"]  # oldest first, so that they are the first to go
            self.add(Rows(**{key: column.roll(shift, 0) for key, column in state["rows"].items()}))
            if state["priorities"]:
                masses.append(state["priorities"]["mass"].roll(shift))
        if in_place:
            self.buffer.writer.load_state_dict({"_cursor": states[0]["cursor"]})
        if self.priorities and masses:
            largest = max(state["priorities"]["largest"] for state in states)
            self.buffer.sampler.load_state_dict({"mass": torch.cat(masses), "largest": largest})


class _Storage(LazyTensorStorage):
    def get(self, index: Any) -> Any:
        """`index_select` copies whole rows, several times faster than general indexing."""
        if not (isinstance(index, Tensor) and index.ndim == 1):
            return super().get(index)
        columns = {key: column.index_select(0, index) for key, column in self._storage.items()}
        return TensorDict._new_unsafe(columns, index.shape, device=self._storage.device)
