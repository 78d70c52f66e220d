"""The Python that a trace cannot see: whether any of it is a user's own, and whether any of it has changed."""

import functools
import inspect
import sys
from collections.abc import Collection, Iterable, Iterator
from itertools import chain
from operator import attrgetter
from typing import Any

from torch import Tensor, nn

# Their results depend on their arguments and on the attributes of modules, and on nothing else.
KNOWN_PACKAGES = {"lit_tennis", "torch", "pytorch_lightning", "typing_extensions", *sys.stdlib_module_names}
NOT_IN_A_PASS = ("__init__", "reset_parameters", "extra_repr")
TENSOR_HOOKS = attrgetter("_backward_hooks", "_post_accumulate_grad_hooks")  # torch has no call that lists them


def is_known(function: Any) -> bool:
    """Return whether a function, and each decorator around it, comes from a package that is safe to trace."""
    while function is not None:
        if isinstance(function, property | functools.partial) or inspect.ismethod(function):
            function = next(getattr(function, name) for name in ("fget", "func", "__func__") if hasattr(function, name))
            continue
        module = function.__globals__.get("__name__", "") if inspect.isfunction(function) else type(function).__module__
        if module.partition(".")[0] not in KNOWN_PACKAGES:
            return False
        function = getattr(function, "__wrapped__", None)
    return True


def own_python(layers: Iterable[nn.Module]) -> str | None:
    """Return the name of a user's method or hook that would run in these layers, if there is one."""
    for layer in layers:
        kind = type(layer)
        inherited = {name for cls in kind.__mro__ if _is_known_class(cls) for name in vars(cls)}
        for name in dir(kind):
            member = inspect.getattr_static(kind, name)
            is_called = name not in NOT_IN_A_PASS and (name in inherited or isinstance(member, property))
            if is_called and (callable(member) or isinstance(member, property | classmethod)) and not is_known(member):
                return f"{kind.__name__}.{name}"
        tables = [vars(layer), *_tables(vars(layer)), *_tables(vars(nn.modules.module))]
        tables += [hooks for weight in layer.parameters(recurse=False) for hooks in TENSOR_HOOKS(weight) if hooks]
        for value in chain.from_iterable(table.values() for table in tables):
            if callable(value) and not isinstance(value, nn.Module) and not is_known(value):
                return getattr(value, "__name__", type(value).__name__)
    return None


class ChangeDetector:
    """This notices a change to a layer's attributes, methods, hooks or children, and a frozen or moved weight.

    It compares by identity, which takes some tens of microseconds. The values of tensors may change freely.
    """

    def __init__(self, layers: Iterable[nn.Module], ignored: Collection[str] = (), *, learns: bool = True) -> None:
        """`ignored` names the attributes that may change. Unless it `learns`, weights may be frozen and moved."""
        layers = list(dict.fromkeys(layers))
        self._weights = [weight for layer in layers for weight in layer.parameters(recurse=False) if learns]
        self._methods = [
            (kind, name)
            for kind in dict.fromkeys(map(type, layers))
            for name, member in [("forward", None), *vars(kind).items()]
            if name == "forward" or inspect.isfunction(member)
        ]
        self._whole, self._partial = list(_tables(vars(nn.modules.module))), []
        for attributes in map(vars, layers):
            # A hook such as `weight_norm` computes a tensor anew in each pass.
            has_hooks = any(table for name, table in attributes.items() if name.endswith("hooks"))
            loose = {
                name
                for name, value in attributes.items()
                if name in ignored or (has_hooks and isinstance(value, Tensor))
            }
            if loose:
                self._partial.append((attributes, loose))
            self._whole += [*[attributes] * (not loose), *_tables(attributes)]
        self._empty, self._whole = [each for each in self._whole if not each], list(filter(None, self._whole))
        self._held = self._values()  # so that no id is used again
        self._before = self._state()

    def has_changed(self) -> bool:
        return any(self._empty) or self._state() != self._before

    def _values(self) -> list[Any]:
        return [
            *chain.from_iterable(map(dict.values, self._whole)),
            *(value for table, loose in self._partial for name, value in table.items() if name not in loose),
            *(getattr(kind, name) for kind, name in self._methods),
        ]

    def _state(self) -> tuple[list[int], list[Any]]:
        weights = [(each.requires_grad, each.data_ptr(), any(TENSOR_HOOKS(each))) for each in self._weights]
        return list(map(id, self._values())), weights


def _tables(attributes: dict[str, Any]) -> Iterator[dict[Any, Any]]:
    """Yield the dicts in which torch keeps children, weights and hooks."""
    return (value for name, value in attributes.items() if isinstance(value, dict) and not name.startswith("__"))


def _is_known_class(cls: type) -> bool:
    return cls.__module__.partition(".")[0] in KNOWN_PACKAGES
