"""From a trace to statements. It is replayed on real tensors, so torch itself works out every shape and view."""

import math
import string
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from lit_tennis.core.compiling.native.operations import FORMULAS, IN_SIMPLER_TERMS, REDUCTIONS
from lit_tennis.core.compiling.native.statements import Access, Lookup, Memory, Program, Statement, Unsupported
from lit_tennis.core.compiling.trace import Trace

TYPES = {torch.float32: "float", torch.int64: "long", torch.bool: "bool"}
SHORT = 16  # an innermost loop below this joins the one outside it, where it can
LARGEST_MATRIX = 2**18  # values. Beyond that it no longer stays in the cache, and BLAS is quicker.
DEPTH = 512  # a far longer inner dimension is summed in pieces of this, which stay in the cache
NO_WORK = ("_unsafe_view", "empty", "empty_like", "new_empty", "new_empty_strided")
NO_LIMIT = {"min": -math.inf, "max": math.inf}


@torch.no_grad()
def lowered(trace: Trace) -> Program:
    """Its pointers are those of the trace's inputs, and then of contiguous tensors for its outputs."""
    inputs, lowering = trace.blank_inputs(), _Lowering()
    for pointer, tensor in enumerate(inputs):
        lowering.memory_of(tensor, pointer)
    with torch.random.fork_rng(devices=[]), lowering:  # or a run with dropout would depend on its cache
        for pointer, output in enumerate(trace.replay(*inputs), len(inputs)):
            lowering.give(output, pointer)

    needed, statements = {place for place, each in enumerate(lowering.memories) if each.pointer is not None}, []
    for statement in reversed(lowering.statements):
        if statement.target.memory in needed:
            if lowering.memories[statement.target.memory].type != "float":
                raise Unsupported("a result that is no float")
            needed.update(source.memory for source in statement.sources)
            statements.append(statement)
    return Program(statements[::-1], lowering.memories)


class _Lowering(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.statements: list[Statement] = []
        self.memories: list[Memory] = []
        self._storages: dict[int, tuple[int, Tensor]] = {}  # it holds each tensor, so that no address is used twice

    def memory_of(self, tensor: Tensor, pointer: int | None = None) -> int:
        if tensor.dtype not in TYPES or tensor.numel() > 2**24:  # a float must count its places exactly
            raise Unsupported(f"a tensor of {tensor.numel()} {tensor.dtype}")
        storage = tensor.untyped_storage()
        if storage.data_ptr() not in self._storages:
            self._storages[storage.data_ptr()] = len(self.memories), tensor
            size = storage.nbytes() // tensor.itemsize
            self.memories.append(Memory(size, pointer, "float" if pointer is None else TYPES[tensor.dtype]))
        return self._storages[storage.data_ptr()][0]

    def give(self, output: Tensor, pointer: int) -> None:
        """It is made right where the caller wants it, if it has a memory to itself."""
        memory = self.memories[self.memory_of(output)]
        if memory.pointer is not None or memory.size != output.numel() or not output.is_contiguous():
            output = output.clone(memory_format=torch.contiguous_format)
        self.memories[self.memory_of(output)] = Memory(output.numel(), pointer, TYPES[output.dtype])

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = operation.overloadpacket.__name__, kwargs or {}
        with self:
            if (result := IN_SIMPLER_TERMS.get(name, operation.decompose)(*args, **kwargs)) is not NotImplemented:
                return result
        result = operation(*args, **kwargs)
        if operation.is_view or name in NO_WORK or (isinstance(result, Tensor) and not result.numel()):
            return result

        parameters, name = operation._schema.arguments, name.removesuffix("_")
        given = {each.name: each.default_value for each in parameters} | kwargs
        given |= {each.name: value for each, value in zip(parameters, args, strict=False)}
        if name in FORMULAS and not given.get("rounding_mode"):
            self._formula(result, result.shape, _as_type(FORMULAS[name], name, result.dtype), given)
        elif name in REDUCTIONS:
            self._reduction(result, name, given)
        elif name == "mm" or (
            name == "addmm"
            and given["alpha"] == given["beta"] == 1
            and args[0].stride() == (1,)
            and len(args[0]) == result.shape[1]
        ):
            self._product(result, args[-2], args[-1], bias=args[0] if name == "addmm" else None)
        elif name in ("gather", "scatter_add"):
            self._lookup(result, *args[:4])
        else:
            raise Unsupported(str(operation))
        return result

    def _formula(self, target: Tensor, shape: Sequence[int], formula: str, given: dict[str, Any], **kind: Any) -> None:
        sources: list[Access] = []
        terms = {}
        for name in dict.fromkeys(field for _, field, _, _ in string.Formatter().parse(formula) if field):
            if isinstance(value := given[name], Tensor):
                terms[name] = f"x{len(sources)}"
                sources.append(self._access(value, shape))
            else:
                terms[name] = f"({_literal(NO_LIMIT[name] if value is None else value)} - zero)"
        self._add(shape, self._access(target, shape), sources, formula.format(**terms), **kind)

    def _reduction(self, result: Tensor, name: str, given: dict[str, Any]) -> None:
        shape, axes = given["self"].shape, given.get("dim")
        axes = [axes] if isinstance(axes, int) else axes or range(len(shape))
        kept = [1 if axis in axes or axis - len(shape) in axes else size for axis, size in enumerate(shape)]
        reduction, formula = REDUCTIONS[name]
        self._formula(result.view(kept), shape, formula, given, reduction=reduction if kept != [*shape] else None)

    def _product(self, result: Tensor, left: Tensor, right: Tensor, bias: Tensor | None) -> None:
        shape = (*left.shape, right.shape[1])
        factors = {"left": left[:, :, None], "right": right[None]}
        if 1 in shape:  # as plain loops, it can share them with its neighbours
            self._formula(
                result[:, None], shape, "{left} * {right}", factors, reduction="sum" if shape[1] > 1 else None
            )
            if bias is not None:
                self._formula(result, result.shape, "{own} + {bias}", {"own": result, "bias": bias})
            return
        if shape[1] > 2 * DEPTH and result.numel() <= LARGEST_MATRIX // 8:  # as for a convolution's gradient
            self._product(result, left[:, :DEPTH], right[:DEPTH], bias)
            for start in range(DEPTH, shape[1], DEPTH):
                self._product(part := torch.empty_like(result), left[:, start:][:, :DEPTH], right[start:][:DEPTH], None)
                self._formula(result, result.shape, "{own} + {part}", {"own": result, "part": part})
            return
        if right.numel() > LARGEST_MATRIX:
            raise Unsupported("a large matrix")
        sources = [self._access(each, shape) for each in (*factors.values(), *([] if bias is None else [bias]))]
        self.statements.append(Statement(shape, self._access(result[:, None], shape), sources, "", is_product=True))

    def _lookup(self, result: Tensor, table: Tensor, axis: int, index: Tensor, added: Tensor | None = None) -> None:
        """Lower `gather`, or `scatter_add_` if there is something to be added."""
        strides = list(table.stride())
        lookup, strides[axis] = Lookup(0, table.shape[axis], strides[axis]), 0
        chosen = Access(self.memory_of(table), int(table.storage_offset()), tuple(strides), lookup)
        other = result if added is None else added[tuple(map(slice, index.shape))]
        places, other_access = (self._access(each, index.shape) for each in (index, other))
        if added is None:
            self._add(index.shape, other_access, [places, chosen], "x1")
        else:
            self._add(index.shape, chosen, [places, other_access], "x1", reduction="sum")

    def _access(self, tensor: Tensor, shape: Sequence[int]) -> Access:
        strides = [stride * (size > 1) for stride, size in zip(tensor.stride(), tensor.shape, strict=True)]
        return Access(
            self.memory_of(tensor), int(tensor.storage_offset()), (0,) * (len(shape) - tensor.ndim) + (*strides,)
        )

    def _add(self, shape: Sequence[int], target: Access, sources: list[Access], formula: str, **kind: Any) -> None:
        """Add a statement, with loops in the order of the memory, and without those of a single turn."""
        if 0 in shape:
            raise Unsupported("a reduction over nothing")
        accesses = [target, *sources]
        loops = [(size, [each.strides[axis] for each in accesses]) for axis, size in enumerate(shape) if size > 1]
        loops.sort(key=lambda loop: -(max(loop[1]) if kind.get("reduction") else loop[1][0]))
        while (
            len(loops) > 1 and loops[-1][0] < SHORT and loops[-2][1] == [loops[-1][0] * each for each in loops[-1][1]]
        ):
            loops[-2:] = [(loops[-2][0] * loops[-1][0], loops[-1][1])]
        target, *sources = (
            each._replace(strides=tuple(loop[1][n] for loop in loops)) for n, each in enumerate(accesses)
        )
        is_scalar = any(
            each.lookup or (each.strides[-1:] > (1,)) or self.memories[each.memory].type != "float"
            for each in (target, *sources)
        )
        self.statements.append(
            Statement(tuple(size for size, _ in loops), target, sources, formula, is_scalar=is_scalar, **kind)
        )


def _as_type(formula: str, name: str, dtype: torch.dtype) -> str:
    if dtype == torch.bool:
        return f"({formula}) != zero ? one : zero"
    return f"trunc({formula})" if dtype == torch.int64 and name in ("copy", "_to_copy") else formula


def _literal(value: float) -> str:
    return f"{float(value)!r}f".replace("inff", "__builtin_inff()").replace("nanf", '__builtin_nanf("")')
