"""What a function does to tensors, as plain data: both the key to its compiled code and the source of it.

torch's own tracers take seconds to start, and this one some hundredths, so a warm start hardly notices it.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

Function = Callable[..., Sequence[Tensor]]


class Untraceable(Exception):
    """Its message says why, for the user."""


@dataclass(frozen=True)
class Slot:
    """This is a tensor of a trace, by the order in which it appeared."""

    number: int


class Input(NamedTuple):
    slot: Slot
    shape: tuple[int, ...]
    stride: tuple[int, ...]
    dtype: torch.dtype
    storage: int
    """This is the number of the first input that shares its memory."""
    offset: int
    literal: str | None = None
    """This is the values of a tensor that the function itself spells out."""


class Step(NamedTuple):
    operation: str
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]
    results: list[Slot | None]


class Trace(NamedTuple):
    inputs: list[Input]
    """These are the function's arguments, and then every other tensor that it read, such as a network's weights."""
    steps: list[Step]
    outputs: list[Slot]
    shapes: list[tuple[int, ...]]
    """These are the shapes of the outputs."""

    def blank_inputs(self) -> list[Tensor]:
        """Return zeros, which overlap just as the inputs did."""
        ends = [
            each.offset + 1 + sum((n - 1) * s for n, s in zip(each.shape, each.stride, strict=True))
            for each in self.inputs
        ]
        sizes = {
            each.storage: end for end, each in sorted(zip(ends, self.inputs, strict=True), key=lambda pair: pair[0])
        }
        storages = {
            number: torch.zeros(max(size, 1), dtype=self.inputs[number].dtype) for number, size in sizes.items()
        }
        return [storages[each.storage].as_strided(each.shape, each.stride, each.offset) for each in self.inputs]

    def replay(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        tensors = {each.slot: tensor for each, tensor in zip(self.inputs, inputs, strict=True)}
        for step in self.steps:
            arguments, keywords = tree_map_only(Slot, tensors.__getitem__, step[1:3])
            operation: Any = functools.reduce(getattr, step.operation.split("."), torch.ops)
            results = operation(*arguments, **keywords)
            tensors |= {slot: value for slot, value in zip(step.results, tree_leaves(results), strict=True) if slot}
        return tuple(tensors[slot] for slot in self.outputs)


def record(function: Function, arguments: Sequence[Tensor], state: Sequence[Tensor]) -> tuple[Trace, list[Tensor]]:
    """Return the trace, and its further inputs. `state` and the random generators are left as they were."""
    recorder, before = _Recorder(), [tensor.clone() for tensor in state]
    for argument in arguments:
        recorder.slot(argument)
    device = arguments[0].device
    try:
        with torch.random.fork_rng([device] * (device.type == "cuda")), recorder:
            results = function(*arguments)
            outputs = list(map(recorder.slot, results))
    finally:
        for tensor, value in zip(state, before, strict=True):
            tensor.detach().copy_(value)
    shapes = [tuple(each.shape) for each in results]
    return Trace(recorder.inputs, recorder.steps, outputs, shapes), recorder.read[len(arguments) :]


class _Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.inputs: list[Input] = []
        self.steps: list[Step] = []
        self.read: list[Tensor] = []
        self._storages: dict[int, int] = {}
        self._slots: dict[int, tuple[Slot, Tensor]] = {}  # it holds each tensor, so that no id is used twice

    def slot(self, tensor: Tensor, is_result: bool = False) -> Slot:
        if id(tensor) not in self._slots:
            slot = Slot(len(self._slots))
            self._slots[id(tensor)] = slot, tensor
            if not is_result:
                storage = self._storages.setdefault(tensor.untyped_storage().data_ptr(), len(self.inputs))
                layout = tuple(tensor.shape), tensor.stride(), tensor.dtype, storage, int(tensor.storage_offset())
                self.inputs.append(Input(slot, *layout))
                self.read.append(tensor)
        return self._slots[id(tensor)][0]

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if operation.namespace == "profiler":  # torch's optimisers mark each call for it
            return operation(*args, **kwargs or {})
        if torch.Tag.data_dependent_output in operation.tags:
            raise Untraceable("it reads a tensor's values in Python")
        if operation is torch.ops.aten.lift_fresh.default:  # `torch.tensor(...)`: its values become a further input
            literal = args[0].clone()
            arguments, keywords, name = (self.slot(literal),), {}, "aten.clone.default"
            self.inputs[-1] = self.inputs[-1]._replace(literal=repr(literal.tolist()))
        else:
            (arguments, keywords), name = tree_map_only(Tensor, self.slot, (args, kwargs or {})), str(operation)
        results = operation(*args, **kwargs or {})
        slots = [self.slot(x, is_result=True) if isinstance(x, Tensor) else None for x in tree_leaves(results)]
        self.steps.append(Step(name, arguments, keywords, slots))
        return results
