"""Configured objects as plain data, in the form that a config file gives them, and back."""

import inspect
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import PurePath
from typing import Any, Self, TypeVar

from lit_tennis.core.errors import UserError
from lit_tennis.core.secrets import with_secrets, without_secrets

T = TypeVar("T")


def describe(value: Any) -> Any:
    """Return plain data that is safe to store, print and compare, since it holds no secret."""
    return without_secrets(as_plain(value))


def as_plain(value: Any) -> Any:
    """Return a value as plain data. An object becomes its `class_path` and `init_args`, read from its attributes."""
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, PurePath):
        return str(value)
    if isinstance(value, list | tuple):
        return [as_plain(item) for item in value]
    if isinstance(value, dict):
        return {str(key): as_plain(item) for key, item in value.items()}
    if isinstance(value, partial):  # the command line's binds its class as an argument
        factory = next((part for part in (value.func, *value.args) if inspect.isclass(part)), value.func)
        return {"class_path": class_path(factory), "init_args": as_plain(value.keywords)}
    if inspect.isclass(value) or inspect.isfunction(value):
        return {"class_path": class_path(value), "init_args": {}}
    if hasattr(value, "tolist"):
        return value.tolist()
    return {"class_path": class_path(type(value)), "init_args": arguments_of(value)}


def argument_names(cls: type) -> list[str]:
    """Return the names of a constructor's arguments, with those that a subclass passes on as `**kwargs`."""
    names: list[str] = []
    for each in cls.__mro__:
        if "__init__" in vars(each):
            parameters = inspect.signature(vars(each)["__init__"]).parameters
            names += parameters
            if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
                break
    return names


def arguments_of(value: object, cls: type | None = None) -> dict[str, Any]:
    """Return an object's constructor arguments as plain data. With `cls`, they are that base class's."""
    names = argument_names(cls or type(value))
    attributes = getattr(value, "__dict__", {})
    attributes = attributes | attributes.get("_modules", {})  # where a torch module keeps those that are modules
    attributes |= attributes.get("_given_arguments", {})
    return describe({name: attributes[name] for name in names if name in attributes})


class Described:
    """This is a base class for users' parts, which are described by the arguments that they were really given."""

    def __new__(cls, *values: Any, **keywords: Any) -> Self:
        part, signature = super().__new__(cls), inspect.signature(cls.__init__)
        if "__dataclass_fields__" in vars(cls):  # its attributes are its arguments
            return part
        with suppress(TypeError):  # `__init__` is about to say that they do not fit
            given = dict(list(signature.bind(part, *values, **keywords).arguments.items())[1:])
            rest = [name for name in given if signature.parameters[name].kind is inspect.Parameter.VAR_KEYWORD]
            vars(part)["_given_arguments"] = {key: given[key] for key in given if key not in rest} | keywords
        return part


def restore(description: dict[str, Any], base: type[T]) -> "partial[T]":
    """Return what builds the object described. A description can name only a subclass that is already imported."""
    known = {class_path(cls): cls for cls in subclasses(base)}
    if description["class_path"] not in known:
        raise UserError(f"{description['class_path']} is not built in: import it before you load what uses it")
    return partial(known[description["class_path"]], **with_secrets(description.get("init_args", {})))


def is_imported(description: dict[str, Any], base: type) -> bool:
    return description["class_path"] in map(class_path, subclasses(base))


def class_path(cls: Any) -> str:
    """Return the shortest import path of a class, so that a stored description outlives a move of its file."""
    parts = cls.__module__.split(".")
    modules = (".".join(parts[:length]) for length in range(1, len(parts)))
    exporter = next((m for m in modules if getattr(sys.modules.get(m), cls.__name__, None) is cls), cls.__module__)
    return f"{exporter}.{cls.__name__}"


def dotted(settings: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    """Yield settings under the names that override them, such as `model.algorithm.v_max`."""
    if not isinstance(settings, dict):
        yield key, settings
        return
    if "class_path" not in settings and key.endswith(".options"):  # a task's keyword arguments, as a whole too
        yield key, dict(sorted(settings.items())) or None
    for name, value in settings.items():
        yield from dotted(value, key if name in ("class_path", "init_args") else f"{key}.{name}".lstrip("."))


def subclasses(cls: type[T]) -> Iterator[type[T]]:
    for subclass in cls.__subclasses__():
        yield subclass
        yield from subclasses(subclass)
