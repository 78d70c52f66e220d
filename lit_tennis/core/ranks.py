"""The processes of a run, and what they agree on. With one process, each method does the obvious thing."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from pytorch_lightning.strategies import ParallelStrategy, Strategy
from torch import Tensor

T = TypeVar("T")


class Ranks:
    def __init__(self, strategy: Strategy) -> None:
        self._strategy = strategy
        self.own: int = getattr(strategy, "global_rank", 0)
        self.count: int = getattr(strategy, "world_size", 1)
        self.device = strategy.root_device

    def broadcast(self, value: T) -> T:
        """The first rank's value."""
        return self._strategy.broadcast(value)

    def all(self, condition: bool) -> bool:
        return self._strategy.reduce_boolean_decision(condition)

    def any(self, condition: bool) -> bool:
        return self._strategy.reduce_boolean_decision(condition, all=False)

    def sum(self, tensor: Tensor) -> Tensor:
        return self._strategy.reduce(tensor, reduce_op="sum")

    def average_(self, tensors: Sequence[Tensor]) -> None:
        """Replace each tensor by its mean over the ranks, with one all-reduce."""
        if tensors and self.count > 1:
            joined = self._strategy.reduce(torch.cat([tensor.flatten() for tensor in tensors]), reduce_op="mean")
            for tensor, mean in zip(tensors, joined.split([tensor.numel() for tensor in tensors]), strict=True):
                tensor.copy_(mean.view_as(tensor))

    def joined(self, rows: Tensor) -> Tensor:
        """Every rank's rows, on the CPU."""
        return rows if self.count == 1 else self._strategy.all_gather(rows.to(self.device)).cpu().flatten(0, 1)

    def gather(self, share: Any) -> list[Any]:
        shares = [share] * self.count
        if self.count > 1:
            dist.all_gather_object(shares, share)
        return shares

    def without_ddp_reducer(self) -> AbstractContextManager[None]:
        """DDP's own averaging cannot follow two optimisers that take turns within one step."""
        return self._strategy.block_backward_sync() if isinstance(self._strategy, ParallelStrategy) else nullcontext()
