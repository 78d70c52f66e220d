"""Prioritised sampling in plain torch. TorchRL's own sampler loads only under the torch that it was built for."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torchrl.data import Storage
from torchrl.data.replay_buffers.samplers import Sampler

from lit_tennis.core.errors import require_positive, require_range

FAN_OUT = 32


class Priorities:
    def __init__(
        self, alpha: float = 0.6, beta: float = 0.4, anneal_updates: int = 20_000, floor: float = 1e-3
    ) -> None:
        """Prioritised replay (Schaul et al. 2015).

        Args:
            alpha: A row is drawn in proportion to its priority to this power.
            beta: The starting exponent of the importance weights.
            anneal_updates: The number of updates over which beta rises to 1.
            floor: Added to every priority, so that no row is starved.
        """
        require_range("data.priorities.alpha", alpha, 0, 1)
        require_range("data.priorities.beta", beta, 0, 1)
        require_range("data.priorities.anneal_updates", anneal_updates, 1)
        require_positive("data.priorities.floor", floor)
        self.alpha, self.beta, self.anneal_updates, self.floor = alpha, beta, anneal_updates, floor

    def importance_weights(self, mass: Tensor, updates: int) -> Tensor:
        """(N P(i))^-beta for batches [..., rows], scaled so that each batch's largest is 1."""
        beta = self.beta + (1 - self.beta) * min(updates / self.anneal_updates, 1.0)
        return (mass / mass.amin(-1, keepdim=True)) ** -beta


class PrioritySampler(Sampler):
    """A sum tree, wide and shallow, so that a whole sample descends it in a few tensor operations.

    A row's mass is priority^alpha. Samples carry it under the key "mass".
    """

    def __init__(self, capacity: int, settings: Priorities, device: torch.device) -> None:
        self.settings = settings
        self.largest = torch.ones((), device=device)  # new rows get it, so that they are soon seen
        self.levels: list[Tensor] = []  # from the leaves up, each [parents, FAN_OUT]
        while not self.levels or capacity > 1:
            capacity = -(-capacity // FAN_OUT)
            self.levels.append(torch.zeros(capacity, FAN_OUT, device=device))

    def sample(self, storage: Storage, batch_size: int) -> tuple[Tensor, dict[str, Tensor]]:
        device = self.largest.device
        node = torch.zeros(batch_size, dtype=torch.long, device=device)
        # A fresh draw in (0, 1] on each level: rounding cannot add up, and never lands on an empty child.
        draws = 1 - torch.rand(len(self.levels), batch_size, 1, generator=self._rng, device=device)
        for level, draw in zip(reversed(self.levels), draws, strict=True):
            cumulative = level.index_select(0, node).cumsum(1)
            node = node * FAN_OUT + torch.searchsorted(cumulative, draw * cumulative[:, -1:]).squeeze(1)
        node = node.clamp(max=len(storage) - 1)  # a GPU's parallel sums need not be monotonic
        return node, {"mass": self.levels[0].view(-1)[node]}

    def extend(self, index: Tensor) -> None:
        index = index.to(self.largest.device)
        self.set_mass(index, self.largest.expand(len(index)))

    def update_priority(self, index: Tensor, priority: Tensor, *, storage: Storage | None = None) -> None:
        mass = (priority.nan_to_num(0.0, 0.0) + self.settings.floor) ** self.settings.alpha
        self.largest = torch.maximum(self.largest, mass.max())
        self.set_mass(index, mass)

    def set_mass(self, index: Tensor, mass: Tensor) -> None:
        # A row drawn twice keeps the larger of its two values, whatever the order of the writes.
        self.levels[0].view(-1).scatter_reduce_(0, index, mass, "amax", include_self=False)
        for children, parents in zip(self.levels, self.levels[1:], strict=False):
            index = index // FAN_OUT
            parents.view(-1)[index] = children.index_select(0, index).sum(1)

    def state_dict(self) -> dict[str, Any]:
        mass = self.levels[0].view(-1)
        return {"mass": mass[: int(mass.count_nonzero())].to("cpu", copy=True), "largest": self.largest.cpu()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._empty()
        device = self.largest.device
        self.largest = state_dict["largest"].to(device)
        for index in torch.arange(len(state_dict["mass"])).split(2**16):
            self.set_mass(index.to(device), state_dict["mass"][index].to(device))

    def _empty(self) -> None:
        for level in self.levels:
            level.zero_()

    def dumps(self, path: str | Path) -> None:
        Path(path).mkdir(parents=True, exist_ok=True)
        torch.save(self.state_dict(), Path(path) / "priorities.pt")

    def loads(self, path: str | Path) -> None:
        self.load_state_dict(torch.load(Path(path) / "priorities.pt", weights_only=True))
