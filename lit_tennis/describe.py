"""Configured objects as plain data, in the form that a config file gives them."""

import inspect
import sys
from pathlib import PurePath
from typing import Any


def describe(value: Any) -> Any:
    """An object becomes its `class_path` and `init_args`, read from the attributes named after its arguments."""
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, PurePath):
        return str(value)
    if isinstance(value, list | tuple):
        return [describe(item) for item in value]
    if isinstance(value, dict):
        return {str(key): describe(item) for key, item in value.items()}
    if hasattr(value, "tolist"):
        return value.tolist()
    names = [
        name for name in inspect.signature(type(value).__init__).parameters if name in getattr(value, "__dict__", ())
    ]
    return {"class_path": class_path(type(value)), "init_args": {name: describe(vars(value)[name]) for name in names}}


def class_path(cls: type) -> str:
    """The shortest import path of a class, so that a stored description outlives a move of its file."""
    parts = cls.__module__.split(".")
    modules = (".".join(parts[:length]) for length in range(1, len(parts)))
    exporter = next((m for m in modules if getattr(sys.modules.get(m), cls.__name__, None) is cls), cls.__module__)
    return f"{exporter}.{cls.__name__}"
