"""The processes of a run, and what they agree on. With one process, each method does the obvious thing."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, TypeVar, cast

import torch
import torch.distributed as dist
from pytorch_lightning.strategies import ParallelStrategy, Strategy
from torch import Tensor

from lit_tennis.core.errors import UserError

T = TypeVar("T")
HEARTBEAT_SECONDS = 1.0


class Ranks:
    def __init__(self, strategy: Strategy) -> None:
        self._strategy = strategy
        self.own: int = getattr(strategy, "global_rank", 0)
        self.count: int = getattr(strategy, "world_size", 1)
        self.device = strategy.root_device
        self._cpu_group: Any = None

    def broadcast(self, value: T) -> T:
        """Return the first rank's value."""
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
        """Return every rank's rows, on the CPU."""
        return rows if self.count == 1 else self._strategy.all_gather(rows.to(self.device)).cpu().flatten(0, 1)

    def gather(self, share: Any) -> list[Any]:
        """Return every rank's value on the first rank. It travels by gloo, since NCCL would put it on the GPUs."""
        if self.count == 1:
            return [share]
        if self._cpu_group is None and dist.get_backend() != "gloo":
            self._cpu_group = dist.new_group(backend="gloo")
        shares: list[Any] = [None] * self.count if self.own == 0 else []
        dist.gather_object(share, shares or None, dst=0, group=self._cpu_group)
        return shares

    @contextmanager
    def together(self) -> Iterator[None]:
        """An error on one rank becomes one on all, so that all of them can join in a last save."""
        try:
            yield
        except BaseException as error:
            self.all(False)
            raise _shared(error)  # noqa: B904 (it is the same error)
        if not self.all(True):
            raise _shared(UserError("another rank has stopped, and says why"))

    def on_first(self, work: Callable[[Callable[[], None]], T]) -> T:
        """The first rank works, for any time. It must often call the function given, which keeps the others waiting."""
        last_call, result = time.monotonic(), None

        def still_working() -> None:
            nonlocal last_call
            if self.count > 1 and time.monotonic() - last_call > HEARTBEAT_SECONDS:
                self.broadcast(True)
                last_call = time.monotonic()

        with self.together():
            try:
                result = work(still_working) if self.own == 0 else None
            finally:
                while self.broadcast(False):
                    pass
        return cast(T, self.broadcast(result))

    def share(self, error: BaseException) -> bool:
        """Return whether every rank is handling this error."""
        return self.count == 1 or hasattr(error, "is_on_all_ranks")

    def without_ddp_reducer(self) -> AbstractContextManager[None]:
        """Turn off DDP's own averaging, which cannot follow two optimisers that take turns within one step."""
        return self._strategy.block_backward_sync() if isinstance(self._strategy, ParallelStrategy) else nullcontext()


def _shared(error: BaseException) -> BaseException:
    vars(error)["is_on_all_ranks"] = True
    return error
