"""Keeping ranks equal. DDP's own reducer cannot follow two optimisers that take turns within one step."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext

import torch
from pytorch_lightning.strategies import ParallelStrategy, Strategy
from torch import Tensor


def without_ddp_reducer(strategy: Strategy) -> AbstractContextManager[None]:
    return strategy.block_backward_sync() if isinstance(strategy, ParallelStrategy) else nullcontext()


def average(strategy: Strategy, tensors: Sequence[Tensor]) -> None:
    """Replace each tensor by its mean over the ranks, with one all-reduce."""
    if tensors and isinstance(strategy, ParallelStrategy):
        joined = strategy.reduce(torch.cat([tensor.flatten() for tensor in tensors]), reduce_op="mean")
        for tensor, mean in zip(tensors, joined.split([tensor.numel() for tensor in tensors]), strict=True):
            tensor.copy_(mean.view_as(tensor))
