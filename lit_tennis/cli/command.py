"""What every command shares: a quick start, and errors without tracebacks."""

import atexit
import functools
import gc
import os
import signal
import socket
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from lit_tennis.core.errors import UserError
from lit_tennis.core.processes import stop_signals

Main = Callable[[Sequence[str]], int | None]

GRACE_SECONDS = 8
POLICY_HELP = (
    "a run's id or name, `latest`, a checkpoint, a model file, `pretrained`, `scripted`, `random` or module:name"
)
OPPONENT_HELP = "who plays the other side; the two change sides after each episode"
TASK_HELP = "Tennis, Duel, a Gymnasium id, module:name, or a config whose task to take; default: the policy's own"


def command(main: Main) -> Callable[[Sequence[str]], int]:
    """Turn a command's errors into one message and an exit status."""

    @functools.wraps(main)
    def run(arguments: Sequence[str]) -> int:
        for number in set(stop_signals()) - {signal.SIGINT}:  # unwind, so that players and workers are closed
            signal.signal(number, lambda number, _: sys.exit(128 + number))
        try:
            with _ending_on_a_second_signal():
                return main(arguments) or 0
        except (UserError, OSError) as error:
            print(f"error: {error}", file=sys.stderr)
            return 1
        except MemoryError:
            print("error: there is not enough memory. For a run, lower data.buffer_size.", file=sys.stderr)
            return 1
        except KeyboardInterrupt:
            return 130

    return run


@contextmanager
def _ending_on_a_second_signal() -> Iterator[None]:
    """End the process on a second signal. A thread still hears it while a library's own code hangs."""
    ended, stops = threading.Event(), stop_signals()

    def watch() -> None:
        heard: list[int] = []
        while len(heard) < 2 and (number := reader.recv(1)):
            heard += [number[0]] * (number[0] in stops)
        if len(heard) == 2 and not ended.wait(GRACE_SECONDS):
            os._exit(128 + heard[0])

    reader, writer = socket.socketpair()
    writer.setblocking(False)
    previous, watcher = signal.set_wakeup_fd(writer.fileno()), threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        ended.set()
        signal.set_wakeup_fd(previous)
        writer.shutdown(socket.SHUT_RDWR)
        watcher.join()
        writer.close()
        reader.close()


@contextmanager
def quick_imports(always_says: bool = False) -> Iterator[None]:
    """Hide from the garbage collector the million lasting objects that importing torch and Lightning makes."""
    if (always_says or sys.stderr.isatty()) and "torch" not in sys.modules and os.environ.get("LOCAL_RANK", "0") == "0":
        print("Loading torch, which takes a few seconds...", file=sys.stderr, flush=True)
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
        if "triton" in sys.modules:  # at exit, it would list its frozen objects as leaks. Collecting takes a second.
            atexit.register(gc.unfreeze)


def count(text: str) -> int:
    """Read an argument such as 100, 1e3 or 1_000."""
    number = float(text)
    if not (number.is_integer() and number >= 1):
        raise ValueError(text)
    return int(number)
