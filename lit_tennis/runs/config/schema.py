"""Settings, checked against the signatures that take them. Each is checked by itself, so that a mistake has a name."""

import difflib
import inspect
import sys
from collections import ChainMap
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import is_dataclass
from enum import Enum
from functools import cache, partial
from inspect import Parameter
from numbers import Real
from pathlib import PurePath
from types import NoneType, UnionType
from typing import Any, Literal, NamedTuple, Union, get_args, get_origin

import torch
from jsonargparse import ArgumentError, ArgumentParser
from pytorch_lightning.utilities.exceptions import MisconfigurationException

from lit_tennis.core.describe import as_plain, class_path, describe, subclasses
from lit_tennis.core.errors import UserError, first_line, require
from lit_tennis.core.importing import import_object
from lit_tennis.core.secrets import is_secret
from lit_tennis.runs.config.merging import CARRIED, Config, as_part, names_a_class

SEQUENCES = (list, tuple, Sequence, Iterable)
KINDS = {int: "a whole number", float: "a number", bool: "true or false", str: "text", dict: "lines of `key: value`"}
KINDS |= dict.fromkeys(SEQUENCES, "a list in square brackets")


Vet = Callable[[str, Any], None]
"""It is called with each setting that names code, before that is imported, and may refuse it by raising."""


class Mode(NamedTuple):
    """Settings are either made into objects, or only checked and written out in full."""

    make: bool = False
    vet: Vet = lambda key, name: None


def parameters_of(cls: Any) -> dict[str, Parameter]:
    """Return a constructor's parameters, apart from `self` and the starred ones."""
    try:
        _, *found = inspect.signature(cls.__init__, eval_str=True).parameters.values()
    except NameError:  # of a type that is imported only for a type checker
        _, *found = (each.replace(annotation=Any) for each in inspect.signature(cls.__init__).parameters.values())
    return {each.name: each for each in found if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)}


def arguments(given: Config, parameters: dict[str, Parameter], key: str, mode: Mode) -> Config:
    """Return them all, with the defaults. A part that is not made stays as its `class_path` and `init_args`."""
    prefix = f"{key}." if key else ""
    for name in given.keys() - parameters.keys():
        close = difflib.get_close_matches(name, parameters, 1)
        advice = f"Did you mean {prefix}{close[0]}?" if close else "`lit-tennis fit --print_config` lists them all."
        raise UserError(f"there is no setting {prefix}{name}. {advice}")
    found: Config = {}
    for name, parameter in parameters.items():
        value = given.get(name, parameter.default)
        require(value is not Parameter.empty, f"{key} also needs {name}.")
        if value is None and parameter.default is None:
            found[name] = None
        elif name in given or is_plain(value):
            found[name] = _setting(value, parameter.annotation, prefix + name, mode)
    return found


def is_plain(value: Any) -> bool:
    """Return whether a config file could hold it."""
    if isinstance(value, dict):
        return all(isinstance(key, str) and is_plain(each) for key, each in value.items())
    if isinstance(value, list | tuple):
        return all(map(is_plain, value))
    return isinstance(value, str | Real | None) and not isinstance(value, Enum)


def _setting(value: Any, hint: Any, key: str, mode: Mode) -> Any:
    options = get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)
    is_data = is_plain(value) or isinstance(value, dict | list | tuple | type | PurePath) or hasattr(value, "tolist")
    if not is_data or {Any, Parameter.empty} & set(options):  # the caller's own object is the one that runs
        return value
    if value is None:
        require(NoneType in options, f"{key} has no value. Give it one, or remove the line.")
        return None
    bases = [each for each in options if _base_of(each)]
    if bases and (isinstance(value, dict) or names_a_class(value) or (isinstance(value, str) and str not in options)):
        return _part(as_part(value), bases, key, mode)
    for option in options:
        kind, inner = get_origin(option), _types_in(option)
        if kind in SEQUENCES and isinstance(value, list | tuple) and any(map(_base_of, inner)):
            return [_setting(each, get_args(option)[0], key, mode) for each in value]
        if kind in (dict, list) and isinstance(value, kind) and Any in inner:  # other people's values stay as they are
            return value
    return value if type(value) in options else _converted(as_plain(value), options, key, mode)


def _part(given: Config, hints: list[Any], key: str, mode: Mode) -> Any:
    cls = _class(given.pop("class_path", None), tuple(map(_base_of, hints)), key, mode.vet)
    parameters, is_factory = parameters_of(cls), get_origin(hints[0]) is Callable
    if is_factory:  # the learner supplies an optimiser's weights, and a scheduler's optimiser
        parameters = dict(list(parameters.items())[1:])
    if issubclass(cls, torch.optim.Optimizer):  # where these are not given, the learner's own apply
        parameters |= {key: parameters[key].replace(default=None) for key in parameters.keys() & {"lr", "weight_decay"}}
    passes_on = cls.__init__ is not object.__init__ and inspect.getfullargspec(cls.__init__).varkw
    taken = ChainMap(parameters, *map(parameters_of, cls.__mro__[1:] if passes_on else ()))
    for name, value in given.pop(CARRIED, {}).items():
        if name in taken and name not in given:
            with suppress(UserError):  # it is of a type that this class does not take
                _setting(value, taken[name].annotation, key, mode._replace(make=False))
                given[name] = value
    if passes_on:
        parameters |= {name: taken.get(name) or Parameter("other", Parameter.KEYWORD_ONLY) for name in given}
    values = arguments(given, parameters, key, mode)
    if mode.make:
        return partial(cls, **values) if is_factory else constructed(cls, values, key)
    # A dataclass that is its setting's own type needs no name.
    return values if cls in hints and is_dataclass(cls) else {"class_path": class_path(cls), "init_args": values}


def constructed(cls: Callable[..., Any], values: Config, key: str) -> Any:
    try:
        return cls(**values)
    except UserError:
        raise
    except (MisconfigurationException, ValueError, TypeError, RuntimeError, ImportError) as error:
        raise UserError(f"{key}: {first_line(error)}") from error


def _class(name: Any, bases: tuple[type, ...], key: str, vet: Vet) -> Any:
    """A bare name is that of a class which is imported already. With no name, it is the setting's own type."""
    known = [cls for base in bases for cls in (base, *subclasses(base)) if not inspect.isabstract(cls)]
    public = [cls for cls in known if class_path(cls).startswith("lit_tennis.") and class_path(cls).count(".") == 2]
    ours = "".join(dict.fromkeys(f"{cls.__name__}, " for cls in public))
    advice = f"Give {ours and ours + 'or '}a path such as my_module.MyClass."
    if name is None:
        require(bases[0] in known and bases[0] is not torch.optim.Optimizer, f"{key} also needs its class. {advice}")
        return bases[0]
    is_path = isinstance(name, str) and "." in name
    loaded = [cls for cls in known if name in (cls, cls.__name__, class_path(cls))]
    if not loaded or key.startswith("trainer."):  # Lightning's own parts can write anywhere, and call any server
        vet(key, name)
    cls = import_object(name, key) if is_path else next(iter(loaded), name)
    require(isinstance(cls, type), f"{key}: there is no class {name!s:.80}. {advice}")
    require(issubclass(cls, bases), f"{key} needs a kind of {bases[0].__name__}. {advice}")
    return cls


def _converted(value: Any, options: tuple[Any, ...], key: str, mode: Mode) -> Any:
    parser, types = _parser(options), {each for option in options for each in _types_in(option)}
    may_import = any(_base_of(each) or (get_origin(each) or each) in (Any, Callable, type) for each in types)
    if may_import and not isinstance(value, Real):  # the parser imports any class or function that it finds named
        mode.vet(key, value)
    try:
        typed = parser.parse_object({"value": _loosened(value, types)}).value
    except ArgumentError:
        kinds = [KINDS.get(get_origin(each) or each) or (_base_of(each) and "a class") for each in options]
        kinds += [str(word) for each in options if get_origin(each) is Literal for word in get_args(each)]
        expected = " or ".join(dict.fromkeys(filter(None, kinds))) or f"a {options[0]}"
        shown = "" if is_secret(str(value)) or is_secret(key) else f", not {describe(value)!r:.80}"
        raise UserError(f"{key} must be {expected}{shown}.") from None
    return typed if mode.make or is_plain(typed) else value


def _loosened(value: Any, types: set[Any]) -> Any:
    """A count may be written 1000.0 or "1e3", and a name 7."""
    if isinstance(value, list):
        return [_loosened(each, types) for each in value]
    if isinstance(value, str) and types & {int, float} and str not in types:
        with suppress(ValueError):
            value = float(value)
    if isinstance(value, float) and value.is_integer() and int in types and float not in types:
        return int(value)
    return str(value) if type(value) in (int, float) and types & {str, int, float} == {str} else value


@cache
def _parser(options: tuple[Any, ...]) -> ArgumentParser:
    parser = ArgumentParser(exit_on_error=False)
    parser.add_argument("--value", type=Union[options])  # noqa: UP007
    return parser


def _base_of(hint: Any) -> Any:
    """Return the class that a part with this hint extends, or None if the hint is a plain value's."""
    if get_origin(hint) is Callable and get_args(hint):
        hint = get_args(hint)[-1]
    is_class = get_origin(hint) is None and isinstance(hint, type)
    is_value = not is_class or hint.__module__.partition(".")[0] in sys.stdlib_module_names
    return None if is_value or issubclass(hint, Enum | torch.Tensor | torch.dtype) else hint


def _types_in(hint: Any) -> list[Any]:
    inner = () if get_origin(hint) in (Callable, Literal, type) else get_args(hint)
    return [each for argument in inner for each in _types_in(argument)] or [hint]
