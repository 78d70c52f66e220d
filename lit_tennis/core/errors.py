"""Errors that the user can cure, and the checks that raise them."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

ADVICE = "The preset d4pg_auto suits any task."


class UserError(ValueError):
    """This is a problem with the user's input or machine. Commands print its message and no traceback."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise UserError(message)


def require_range(key: str, value: float, low: float, high: float = math.inf) -> None:
    """Refuse a setting that is not finite, or outside [low, high]."""
    bounds = f"at least {low:,}" if high == math.inf else f"from {low:,} to {high:,}"
    require(math.isfinite(value) and low <= value <= high, f"{key} must be {bounds}, not {value}")


def require_positive(key: str, value: float) -> None:
    require(math.isfinite(value) and value > 0, f"{key} must be above 0, not {value}")


def require_kind(key: str, value: object, kind: type, example: str) -> None:
    """Refuse a part, given from Python, that is neither of this kind nor None."""
    shown = f"the class {value.__name__}" if isinstance(value, type) else f"a {type(value).__name__}"
    require(isinstance(value, kind | None), f"{key} must be an object such as {example}, not {shown}")


def first_line(error: BaseException) -> str:
    """Return another library's error, brief enough to end one of our messages."""
    return next(filter(None, str(error).splitlines()), type(error).__name__).strip()[:300]


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Turn a key that a stored record lacks into a message for the user."""
    try:
        yield
    except KeyError as error:
        raise UserError(f"{name} is damaged or incomplete: it lacks {error}. Use another copy.") from error


@contextmanager
def naming(key: str) -> Iterator[None]:
    """Name the setting in any error that another library raises on using it."""
    try:
        yield
    except (ArithmeticError, TypeError, ValueError) as error:
        raise UserError(f"{key} cannot work with these arguments: {first_line(error)}") from error
