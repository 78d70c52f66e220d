"""Adam with little Python around it. On small networks `torch.optim.Adam` spends longer on bookkeeping than on sums."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn


class FlatAdam(torch.optim.Optimizer):
    """Moves its parameters into one flat buffer, `weights`, so that a step, a clip or an all-reduce is one operation.

    It has torch's default betas and epsilon. Call `gather_gradients` between the backward pass and `step`.
    """

    def __init__(self, parameters: Iterable[nn.Parameter], lr: float, weight_decay: float = 0.0) -> None:
        self.parameters, self.weight_decay = list(parameters), weight_decay
        self.weights = flatten_(self.parameters)
        self.gradient = self.weights.grad = torch.zeros_like(self.weights)
        self.lr = torch.tensor(lr, device=self.weights.device)  # a CUDA graph would freeze a plain number
        super().__init__([self.weights], {})
        moments = {key: torch.zeros_like(self.weights) for key in ("exp_avg", "exp_avg_sq")}
        self.state[self.weights] = moments | {"count": self.weights.new_zeros(())}

    def gather_gradients(self) -> None:
        gradients: list[Any] = [parameter.grad for parameter in self.parameters]
        self.gradient.copy_(torch._utils._flatten_dense_tensors(gradients))
        for parameter in self.parameters:
            parameter.grad = None

    def step(self, closure: Callable[[], Any] | None = None) -> None:  # type: ignore[override]
        if closure:
            closure()
        state = self.state[self.weights]
        torch._fused_adamw_(
            [self.weights],
            [self.gradient],
            [state["exp_avg"]],
            [state["exp_avg_sq"]],
            [],
            [state["count"].add_(1)],
            lr=self.lr,
            beta1=0.9,
            beta2=0.999,
            weight_decay=self.weight_decay,
            eps=1e-8,
            amsgrad=False,
            maximize=False,
        )

    step.hooked = True  # type: ignore[attr-defined]  # keeps torch from wrapping it in hooks and a profiler range


def flatten_(parameters: Iterable[nn.Parameter]) -> Tensor:
    """Make the parameters views of one new buffer, and return it."""
    parameters = list(parameters)
    flat = nn.utils.parameters_to_vector(parameters).detach()
    nn.utils.vector_to_parameters(flat, parameters)
    return flat
