"""Secrets in settings. Each is stored as a placeholder, and comes back from the user or from the environment."""

import os
import re
from collections.abc import Callable
from typing import Any

from lit_tennis.core.errors import require

HIDDEN, HIDDEN_NUMBER = "<secret>", "<secret number>"
SECRET_NAME = re.compile(
    r"passw(or)?d|passphrase|secret|credential|authorization|(api|access|auth|private)_?(key|token)"
    r"|(^|_)(key|token)_?\d*$"
)


def is_secret(name: str) -> bool:
    """Return whether a setting is named like a secret, in any style, such as `api_key`, `apiKey` or `X-Api-Key`."""
    return bool(SECRET_NAME.search(re.sub(r"\W|(?<=[a-z])(?=[A-Z])", "_", name).lower()))


def without_secrets(settings: Any, key: str = "") -> Any:
    """Return a copy of plain settings, with a placeholder for each secret."""
    return _each_secret(settings, key, lambda _, value: HIDDEN if isinstance(value, str) else HIDDEN_NUMBER)


def secret_variables(settings: Any) -> dict[str, str]:
    """Return the environment variables from which `with_secrets` would restore these settings."""
    found: dict[str, str] = {}
    _each_secret(settings, "", lambda key, value: found.setdefault(_variable(key), str(value)))
    return found


def with_secrets(settings: Any, key: str = "") -> Any:
    """Return the settings with each placeholder filled from its environment variable, or ask for it."""

    def fill(key: str, value: Any) -> Any:
        if not isinstance(value, str) or value not in (HIDDEN, HIDDEN_NUMBER) or key.startswith("run.tags."):
            return value
        text = os.environ.get(variable := _variable(key), "")
        require(
            variable in os.environ and (value == HIDDEN or re.fullmatch(r"-?\d+(\.\d+)?", text)),
            f"{key} is a secret, so it was not stored. Give it again, or set the environment variable {variable}.",
        )
        return text if value == HIDDEN else float(text) if "." in text else int(text)

    return _each_secret(settings, key, fill) if secret_variables(settings) else settings


def _variable(key: str) -> str:
    return "LIT_TENNIS_" + re.sub(r"\W", "_", key).upper()


def _each_secret(value: Any, key: str, change: Callable[[str, Any], Any], is_named: bool = False) -> Any:
    """Change every value under a secret's name or flag, and every text that holds a secret, as an address may."""
    if type(value) is dict:
        return {
            name: _each_secret(each, key, change, is_named)
            if name in ("class_path", "init_args")
            else _each_secret(each, f"{key}.{name}".lstrip("."), change, is_named or is_secret(str(name)))
            for name, each in value.items()
        }
    if type(value) is list:
        flags = [None, *(isinstance(each, str) and re.fullmatch(r"-[-\w]+", each) for each in value)]
        return [
            _each_secret(each, f"{key}.{place}", change, is_named or bool(flag and is_secret(flag[0])))
            for place, (each, flag) in enumerate(zip(value, flags, strict=False))
        ]
    if isinstance(value, str):
        is_named |= value in (HIDDEN, HIDDEN_NUMBER) or bool(re.search(r"://[^/\s:]*:[^/\s]*@", value))
        is_named |= any(map(is_secret, re.findall(r"(?:^-|[?&;])([-\w]+)=", value)))
    return change(key, value) if is_named and not isinstance(value, bool | None) else value
