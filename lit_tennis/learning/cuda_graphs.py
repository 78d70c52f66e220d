"""Replaying an update as one CUDA graph, in place of a hundred small kernel launches."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

EAGER_CALLS = 3  # they create the optimiser's state and the libraries' workspaces, which a capture must not


class Graphed:
    """Wraps an update that takes a named tuple of tensors. Every call, the first ones included, is one real update."""

    def __init__(self, update: Callable[[Any], Tensor]) -> None:
        self.update = update
        self.calls = 0
        self.stream = torch.cuda.Stream()
        self.graph = torch.cuda.CUDAGraph()

    def __call__(self, batch: Any) -> Tensor:
        self.calls += 1
        if self.calls <= EAGER_CALLS:
            self.stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self.stream):
                result = self.update(batch)
            torch.cuda.current_stream().wait_stream(self.stream)
            return result

        if self.calls == EAGER_CALLS + 1:
            self.batch = type(batch)(*(None if column is None else column.clone() for column in batch))
            with torch.cuda.graph(self.graph, stream=self.stream):  # records the kernels, and runs none
                self.result = self.update(self.batch)
        torch._foreach_copy_([c for c in self.batch if c is not None], [c for c in batch if c is not None])
        self.graph.replay()
        return self.result.clone()
