"""torch's operations, as formulas or in terms of simpler ones. None of them knows of any loss."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from lit_tennis.core.compiling.native.statements import Reduction, Unsupported

# By the names of the operation's own arguments. The functions are those of vectors.h.
FORMULAS = {
    "add": "{self} + {alpha} * {other}",
    "sub": "{self} - {alpha} * {other}",
    "rsub": "{other} - {alpha} * {self}",
    "mul": "{self} * {other}",
    "div": "{self} / {other}",
    "remainder": "{self} - {other} * floor({self} / {other})",
    "neg": "-{self}",
    "reciprocal": "one / {self}",
    "rsqrt": "one / sqrt({self})",
    "lerp": "{self} + {weight} * ({end} - {self})",
    "clamp": "minimum({max}, maximum({min}, {self}))",
    "where": "{condition} != zero ? {self} : {other}",
    "relu": "maximum(zero, {self})",
    "threshold_backward": "{self} <= {threshold} ? zero : {grad_output}",
    "leaky_relu": "{self} > zero ? {self} : {negative_slope} * {self}",
    "leaky_relu_backward": "{self} > zero ? {grad_output} : {negative_slope} * {grad_output}",
    "silu": "{self} * sigmoid({self})",
    "silu_backward": "{grad_output} * sigmoid({self}) * (one + {self} * (one - sigmoid({self})))",
    "sigmoid_backward": "{grad_output} * {output} * (one - {output})",
    "tanh_backward": "{grad_output} * (one - {output} * {output})",
    "masked_fill": "{mask} != zero ? {value} : {self}",
    "logical_and": "{self} != zero ? {other} : zero",
    "copy": "{src}",
    "fill": "{value}",
    "scalar_tensor": "{s}",
    **dict.fromkeys(("clone", "_to_copy"), "{self}"),
    **dict.fromkeys(("zero", "zeros", "zeros_like", "new_zeros"), "zero"),
    **dict.fromkeys(("ones", "ones_like", "new_ones"), "one"),
    **{name: name + "({self})" for name in ("floor", "sqrt", "exp", "log", "tanh", "sigmoid")},
    **{
        name: f"{{self}} {sign} {{other}} ? one : zero"
        for name, sign in {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}.items()
    },
}
REDUCTIONS: dict[str, tuple[Reduction, str]] = {
    "sum": ("sum", "{self}"),
    "amax": ("maximum", "{self}"),
    "amin": ("minimum", "{self}"),
    "any": ("maximum", "{self} != zero ? one : zero"),
    "all": ("minimum", "{self} != zero ? one : zero"),
}


def _mean(x: Tensor, dim: list[int] | None = None, keepdim: bool = False, dtype: Any = None) -> Tensor:
    total = x.sum(dim, keepdim, dtype=dtype)
    return total * (total.numel() / x.numel())


def _pow(x: Tensor, exponent: Any) -> Tensor:
    if isinstance(exponent, Tensor) or exponent not in (1, 2):
        raise Unsupported("a power other than a square")
    return x * x if exponent == 2 else x.clone()


def _min(x: Tensor, dim: Any = None, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    if not isinstance(dim, int):
        raise Unsupported("min without an axis")
    least, place = x.amin(dim, keepdim=True), torch.zeros_like(x.narrow(dim, 0, 1), dtype=torch.long)
    for each in reversed(range(x.shape[dim])):
        own = x.narrow(dim, each, 1)
        place = torch.where(own == least, each, torch.where(own != own, each, place))
    return (least, place) if keepdim else (least.squeeze(dim), place.squeeze(dim))


def _softmax(x: Tensor, dim: int, half_to_float: bool) -> Tensor:
    weights = (x - x.amax(dim, keepdim=True)).exp()
    return (weights * weights.sum(dim, keepdim=True).reciprocal()).contiguous()


def _log_softmax(x: Tensor, dim: int, half_to_float: bool) -> Tensor:
    shifted = x - x.amax(dim, keepdim=True)
    return (shifted - shifted.exp().sum(dim, keepdim=True).log()).contiguous()


def _softmax_backward(gradient: Tensor, output: Tensor, dim: int, dtype: Any) -> Tensor:
    return (output * (gradient - (gradient * output).sum(dim, keepdim=True))).contiguous()


def _log_softmax_backward(gradient: Tensor, output: Tensor, dim: int, dtype: Any) -> Tensor:
    return (gradient - output.exp() * gradient.sum(dim, keepdim=True)).contiguous()


def layer_norm(x: Tensor, shape: list[int], weight: Tensor | None, bias: Tensor | None, eps: float) -> Any:
    """Compute layer norm by two plain sums, which on short rows are quicker than one pass by Welford's method."""
    axes, x = list(range(-len(shape), 0)), x.contiguous()
    mean = x.mean(axes, keepdim=True)
    inverse_deviation = ((x - mean).square().mean(axes, keepdim=True) + eps).rsqrt()
    scaled = (x - mean) * inverse_deviation
    scaled = scaled if weight is None else scaled * weight
    return scaled if bias is None else scaled + bias, mean, inverse_deviation


def _layer_norm_backward(
    gradient: Tensor,
    x: Tensor,
    shape: list[int],
    mean: Tensor,
    inverse_deviation: Tensor,
    weight: Any,
    bias: Any,
    wanted: Any,
) -> tuple[Tensor | None, ...]:
    gradient, x = gradient.contiguous(), x.contiguous()
    axes, normal = list(range(-len(shape), 0)), (x - mean) * inverse_deviation
    inner = gradient if weight is None else gradient * weight
    means = inner.mean(axes, keepdim=True), (inner * normal).mean(axes, keepdim=True)
    of_weight, of_bias = (each.reshape(-1, *shape).sum(0) for each in (gradient * normal, gradient))
    gradients = (inner - means[0] - normal * means[1]) * inverse_deviation, of_weight, of_bias
    return tuple(each if is_wanted else None for each, is_wanted in zip(gradients, wanted, strict=True))


def _cat(parts: Sequence[Tensor], dim: int = 0) -> Tensor:
    shape = list(parts[0].shape)
    shape[dim] = sum(sizes := [part.shape[dim] for part in parts])
    if len({part.dtype for part in parts}) > 1:
        raise Unsupported("a join of several types")
    whole = parts[0].new_empty(shape)
    for place, part in zip(whole.split(sizes, dim), parts, strict=True):
        place.copy_(part)
    return whole


def _pad(x: Tensor, padding: Sequence[int], value: float = 0) -> Tensor:
    if len(padding) != 2 or padding[0] or value:
        raise Unsupported("padding other than zeros after the last axis")
    return _cat([x[..., : x.shape[-1] + padding[1]], x.new_zeros(*x.shape[:-1], max(padding[1], 0))], -1)


def _slice_backward(gradient: Tensor, shape: list[int], dim: int, *bounds: int) -> Tensor:
    whole = gradient.new_zeros(shape)
    torch.ops.aten.slice(whole, dim, *bounds).copy_(gradient)
    return whole


def _index(table: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    if len(indices) != 1 or indices[0] is None or (table.ndim, indices[0].ndim, indices[0].dtype) != (2, 1, torch.long):
        raise Unsupported("indexing other than of a table's lines")
    return table.gather(0, (indices[0] % len(table))[:, None].expand(-1, table.shape[1]))


IN_SIMPLER_TERMS: dict[str, Callable[..., Any]] = {
    "mean": _mean,
    "pow": _pow,
    "min": _min,
    "_softmax": _softmax,
    "_log_softmax": _log_softmax,
    "_softmax_backward_data": _softmax_backward,
    "_log_softmax_backward_data": _log_softmax_backward,
    "native_layer_norm": layer_norm,
    "native_layer_norm_backward": _layer_norm_backward,
    "cat": _cat,
    "stack": lambda parts, dim=0: _cat([part.unsqueeze(dim) for part in parts], dim),
    "constant_pad_nd": _pad,
    "slice_backward": _slice_backward,
    "index": _index,
    "scatter_add": lambda x, *rest: x.clone().scatter_add_(*rest),
}
