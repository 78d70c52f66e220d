"""Layers of settings as one config. No layer is changed, and no value in one is copied.

A part, such as the network, comes out flat: its `class_path` stands beside its arguments.
"""

from functools import reduce
from typing import Any

Config = dict[str, Any]

ARGUMENTS = ("init_args", "dict_kwargs")
CARRIED = "<<"
"""This holds the arguments of the class that a part had before. Its new class keeps those that it takes too."""


def merge(*layers: Config) -> Config:
    """Later layers win. A key may be dotted, and one that ends in `+` adds to a list."""
    return reduce(lambda config, layer: _overlaid(config, layer, ()), layers, {})


def as_part(value: Any) -> Config:
    """Return a part's mapping from a class, its name, or a mapping with or without `init_args`."""
    if isinstance(value, str | type):
        return {"class_path": value}
    if not isinstance(value, dict):
        return {}
    nested = [value[name] for name in ARGUMENTS if isinstance(value.get(name), dict)]
    rest = {name: each for name, each in value.items() if name not in ARGUMENTS or not isinstance(each, dict | None)}
    return reduce(dict.__or__, nested, rest)


def class_name(part: Config) -> str:
    path = part.get("class_path", "")
    return path.__name__ if isinstance(path, type) else str(path).rpartition(".")[2]


def names_a_class(value: Any) -> bool:
    """Lightning takes a word such as `ddp` where it takes a class."""
    return isinstance(value, type) or (isinstance(value, str) and not value.islower())


def _overlaid(old: Any, new: Any, path: tuple[str, ...]) -> Any:
    if isinstance(old, dict) and "class_path" in old and names_a_class(new):
        new = {"class_path": new}
    # Sections and parts merge. Any other mapping, such as a task's options, is one value.
    is_part = isinstance(new, dict) and (len(path) <= 2 or {"class_path", "init_args"} & set(new))
    if not is_part or path == ("run", "tags") or "options" in path:
        return new
    merged, new = as_part(old), as_part(new)
    if "class_path" in merged and "class_path" in new and class_name(merged) != class_name(new):
        earlier = merged.pop(CARRIED, {}) | merged
        # Each algorithm has its own defaults, such as TD3's two critics, which another's must not replace.
        merged = {} if path == ("model", "algorithm") else {CARRIED: earlier}
    for key, value in new.items():
        merged = _assigned(merged, str(key), value, path)
    return merged


def _assigned(old: Any, key: str, value: Any, path: tuple[str, ...]) -> Any:
    if isinstance(old, list) and old:  # as in --trainer.callbacks.patience, which means the last callback's
        return [*old[:-1], _assigned(old[-1], key, value, path)]
    name, _, rest = (key, "", "") if path == ("run", "tags") else key.partition(".")
    merged = as_part(old)
    if name in ARGUMENTS and rest:
        return _assigned(merged, rest, value, path)
    if name in ARGUMENTS and isinstance(value, dict):
        return merged | value
    if rest:
        return merged | {name: _assigned(merged.get(name), rest, value, (*path, name))}
    if name.endswith("+"):
        return merged | {name[:-1]: as_list(merged.get(name[:-1]) or None) + as_list(value)}
    return merged | {name: _overlaid(merged.get(name), value, (*path, name))}


def as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [] if value is None else [value]
