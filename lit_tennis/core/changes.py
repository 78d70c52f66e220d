"""Which settings may change when a run is resumed, and which while it runs."""

import re
from collections.abc import Iterator
from typing import Any

from lit_tennis.core.describe import argument_names, describe, dotted
from lit_tennis.core.errors import UserError


def require_unchanged(saved: dict[str, Any], now: dict[str, Any], fixed: str) -> None:
    """`fixed` is a pattern for the dotted names of the settings that what is stored depends on."""
    if change := first_change(saved, now, fixed):
        key, before, after = change
        raise UserError(
            f"{key} was {before}, and a resume cannot change it to {after}. "
            "Keep it, or start a new run from this one with --init."
        )


def first_change(saved: dict[str, Any], now: dict[str, Any], pattern: str) -> tuple[str, str, str] | None:
    """Return the first changed setting whose dotted name matches, with its two values as they are shown."""
    before, after = dict(dotted(describe(saved))), dict(dotted(describe(now)))
    for key in before:
        if key in after and re.match(pattern, key) and _brief(before[key]) != _brief(after[key]):
            return key, _shown(before[key]), _shown(after[key])
    return None


class FixedSettings:
    """This refuses a change that a callback makes to a setting which is read only once."""

    def __init__(self, owner: object, section: str, live: str) -> None:
        """`live` is a pattern for the dotted names of the settings that are read anew in each round."""
        self._settings = [
            each for each in _settings(owner, section) if not re.fullmatch(rf"{section}\.({live})", each[2])
        ]
        self._values = [getattr(owner, name) for owner, name, _ in self._settings]

    def require_unchanged(self) -> None:
        for (owner, name, key), before in zip(self._settings, self._values, strict=True):
            if (now := getattr(owner, name)) is not before and describe(now) != describe(before):
                raise UserError(f"{key} cannot change during a fit. Give it to the constructor, or set it before.")


def _settings(owner: object, key: str) -> Iterator[tuple[object, str, str]]:
    """Yield the settings that our own classes take. What a user's class does with its own is its affair."""
    ours = next((cls for cls in type(owner).__mro__ if cls.__module__.startswith("lit_tennis.")), None)
    for name in argument_names(ours) if ours else ():
        if name in vars(owner) or name in vars(owner).get("_modules", ()):
            yield owner, name, f"{key}.{name}"
            yield from _settings(getattr(owner, name), f"{key}.{name}")


def _brief(value: Any) -> Any:
    """Drop a class's module, since a script's class has another when the script is imported."""
    return value.rpartition(".")[2] if isinstance(value, str) and re.fullmatch(r"(\w+\.)+[A-Z]\w*", value) else value


def _shown(value: Any) -> str:
    return "null" if value is None else str(_brief(value))[:60]
