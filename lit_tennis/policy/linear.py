"""A linear layer that trains faster on AMD processors, where torch's matrix library, MKL, leaves AVX-512 unused."""

from typing import Any

import torch
from torch import Tensor, nn

WIDE = 128 * 128  # with fewer weights, oneDNN's set-up costs more than it saves

_CPU = torch.cpu.get_capabilities()
ONEDNN_IS_FASTER = (
    torch.backends.mkldnn.is_available() and "AMD" in _CPU.get("cpu_name", "") and _CPU.get("avx512_f", False)
)


def linear(inputs: int, outputs: int) -> nn.Linear:
    return (OneDNNLinear if ONEDNN_IS_FASTER and inputs * outputs >= WIDE else nn.Linear)(inputs, outputs)


class OneDNNLinear(nn.Linear):
    """It differs from `nn.Linear` only while training in fp32 on the CPU, so an exported policy runs anywhere."""

    def forward(self, input: Tensor) -> Tensor:
        if not torch.jit.is_scripting():  # noqa: SIM102 (TorchScript skips the block only under this exact test)
            if self.training and input.is_cpu and not torch.is_autocast_enabled("cpu"):
                return (_Product.apply if torch.is_grad_enabled() else _product)(input, self.weight, self.bias)
        return nn.functional.linear(input, self.weight, self.bias)


def _product(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    """left @ right.T + bias"""
    return torch.ops.mkldnn._linear_pointwise.default(left, right, bias, "none", [], "")


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, input: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        context.save_for_backward(input, weight)
        return _product(input, weight, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        input, weight = context.saved_tensors
        for_input = _product(gradient, weight.t()) if context.needs_input_grad[0] else None
        if not torch._C._will_engine_execute_node(context.next_functions[1][0]):  # a critic, in the actor's loss
            return for_input, None, None
        return for_input, _product(gradient.t(), input.t()), gradient.sum(0)
