"""A config imports the code that it names. A stored one may come from anyone, so it may not choose that code."""

import inspect
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from lit_tennis.core.errors import require
from lit_tennis.runs.config.merging import ARGUMENTS, CARRIED

OUR_BASES = ("lit_tennis.", "torch.optim.", "pytorch_lightning.", "lightning_fabric.")
LABELS = re.compile(r"run\.(name|experiment|tags)")
LAUNCHES = ("unity", "data.task.path")


def require_trusted(stored: dict[str, Any], name: str, own: Iterable[Any]) -> None:
    """`own` holds the settings that the user has given, or that their own run recorded."""
    given = {text for settings in own for _, text in _texts(settings)}
    modules = {"lit_tennis.interop", *filter(None, map(_module, given))}
    for key, text in _texts(stored):
        is_word = re.fullmatch(r"[\w /+-]*", text) and key not in LAUNCHES and not (text and Path(text[:200]).is_file())
        require(
            is_word or LABELS.match(key) or text in given or _module(text) in modules or _is_a_loaded_part(key, text),
            f"{name} is not from your own store, and its {key} names {text!r:.80}, which could run code. "
            "If you trust it, name it yourself: give the run's config.yaml with --config as well.",
        )


def _texts(value: Any, key: str = "") -> Iterator[tuple[str, str]]:
    """Keys too, since a wrapper is named by one."""
    if isinstance(value, dict):
        for name, each in value.items():
            is_syntax = name in ("class_path", CARRIED, *ARGUMENTS)
            yield from _texts(name, key) if key and not is_syntax else ()
            yield from _texts(each, key if is_syntax else f"{key}.{name}".lstrip("."))
    elif isinstance(value, list | tuple):
        for each in value:
            yield from _texts(each, key)
    elif isinstance(value, str):
        yield key, value


def _module(text: str) -> str | None:
    """Of `module.Name` or `module:name`."""
    found = re.fullmatch(r"([^:]+):[\w<>/-]+|([\w.]+)\.\w+", text)
    return found and (found[1] or found[2])


def _is_a_loaded_part(key: str, text: str) -> bool:
    """A class that is imported already, and that extends one of ours, torch's optimisers or Lightning's."""
    module, _, name = text.rpartition(".")
    if module == "gymnasium.wrappers":
        return True
    cls = getattr(sys.modules.get(module), name, None)
    is_part = inspect.isclass(cls) and any(base.__module__.startswith(OUR_BASES) for base in cls.__mro__)
    return is_part and not key.startswith("data.task.")
