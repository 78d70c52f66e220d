"""Prioritised sampling in plain torch. TorchRL's own sampler loads only under the torch that it was built for."""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor
from torchrl.data import RandomSampler, Storage

from lit_tennis.core.errors import require_positive, require_range

FAN_OUT = 32


class Priorities:
    def __init__(
        self, alpha: float = 0.6, beta: float = 0.4, anneal_updates: int = 20_000, floor: float = 1e-3
    ) -> None:
        """Use prioritised replay (Schaul et al. 2015).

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
        """Return (N P(i))^-beta for batches [..., rows], scaled so that each batch's largest is 1."""
        beta = self.beta + (1 - self.beta) * min(updates / self.anneal_updates, 1.0)
        return (mass / mass.amin(-1, keepdim=True)) ** -beta


class PrioritySampler(RandomSampler):
    """This is a sum tree, wide and shallow, so that a whole sample descends it in a few tensor operations.

    A row's mass is priority^alpha, or 0 if it cannot be drawn. Samples carry it under the key "mass".
    """

    def __init__(self, rows: int, settings: Priorities, generator: torch.Generator) -> None:
        super().__init__()
        self.settings, self.generator = settings, generator
        self.largest = torch.ones(())  # new rows get it, so that they are soon seen
        self.levels: list[Tensor] = []  # from the leaves up, each [parents, FAN_OUT]
        while not self.levels or rows > 1:
            rows = -(-rows // FAN_OUT)
            self.levels.append(torch.from_numpy(np.zeros((rows, FAN_OUT), np.float32)))
        self.mass = self.levels[0].view(-1)

    def sample(self, storage: Storage, batch_size: int) -> tuple[Tensor, dict[str, Tensor]]:
        node = torch.zeros(batch_size, dtype=torch.long)
        # A fresh draw in (0, 1] on each level: rounding cannot add up, and never lands on an empty child.
        draws = 1 - torch.rand(len(self.levels), batch_size, 1, generator=self.generator)
        for level, draw in zip(reversed(self.levels), draws, strict=True):
            cumulative = level.index_select(0, node).cumsum(1)
            node = node * FAN_OUT + torch.searchsorted(cumulative, draw * cumulative[:, -1:]).squeeze(1)
        return node, {"mass": self.mass[node]}

    def renew(self, rows: np.ndarray, can_draw: np.ndarray | bool) -> None:
        self.set_mass(torch.from_numpy(rows), (self.largest * torch.as_tensor(can_draw)).expand(len(rows)))

    def update_priority(self, index: Tensor, priority: Tensor, *, storage: Storage | None = None) -> None:
        mass = (priority.nan_to_num(0.0, 0.0) + self.settings.floor) ** self.settings.alpha
        self.largest = torch.maximum(self.largest, mass.max())
        self.set_mass(index, mass)

    def set_mass(self, index: Tensor, mass: Tensor) -> None:
        # A row drawn twice keeps the larger of its two values, whatever the order of the writes.
        self.mass.scatter_reduce_(0, index, mass, "amax", include_self=False)
        for children, parents in pairwise(self.levels):
            index = (index // FAN_OUT).unique_consecutive()
            parents.view(-1)[index] = children.index_select(0, index).sum(1)
