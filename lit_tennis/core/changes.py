"""Which settings may change when a run is resumed."""

import re
from typing import Any

from lit_tennis.core.describe import dotted
from lit_tennis.core.errors import UserError


def require_unchanged(saved: dict[str, Any], now: dict[str, Any], fixed: str) -> None:
    """`fixed` is a pattern for the dotted names of the settings that what is stored depends on."""
    before, after = dict(dotted(saved)), dict(dotted(now))
    for key in before:
        if key in after and re.match(fixed, key) and _brief(before[key]) != _brief(after[key]):
            raise UserError(
                f"{key} was {_shown(before[key])}, and a resume cannot change it to {_shown(after[key])}. "
                "Keep it, or start a new run from this one with --init."
            )


def _brief(value: Any) -> Any:
    """A script's class has another module when the script is imported."""
    return value.rpartition(".")[2] if isinstance(value, str) and re.fullmatch(r"(\w+\.)+[A-Z]\w*", value) else value


def _shown(value: Any) -> str:
    return "null" if value is None else str(_brief(value))[:60]
