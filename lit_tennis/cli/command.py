"""What every command shares: a quick start, and errors without tracebacks."""

import functools
import gc
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from lit_tennis.core.errors import UserError

Main = Callable[[Sequence[str]], int | None]

POLICY_HELP = "a run's id or name, `latest`, a checkpoint, an exported file, `pretrained` or `scripted`"


def command(main: Main) -> Callable[[Sequence[str]], int]:
    """Turn a command's errors into one message and an exit status."""

    @functools.wraps(main)
    def run(arguments: Sequence[str]) -> int:
        for number in (signal.SIGTERM, signal.SIGHUP):  # unwind, so that players and workers are closed
            signal.signal(number, lambda number, _: sys.exit(128 + number))
        try:
            return main(arguments) or 0
        except (UserError, OSError) as error:
            print(f"error: {error}", file=sys.stderr)
            return 1
        except KeyboardInterrupt:
            return 130

    return run


@contextmanager
def quick_imports() -> Iterator[None]:
    """Importing torch and Lightning makes a million objects that live for ever. Spare them the garbage collector."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def count(text: str) -> int:
    """An argument such as 100, 1e3 or 1_000."""
    number = float(text)
    if not (number.is_integer() and number >= 1):
        raise ValueError(text)
    return int(number)
