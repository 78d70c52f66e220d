"""A signal as a request to stop where there is a whole state to save."""

import signal
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any

from lit_tennis.core.processes import stop_signals


class Stopped(SystemExit):
    """A signal has ended something that could not wait for the end of the round."""


class Interruption:
    """The first signal is only noted. A second breaks off at once where that loses nothing, and a third anywhere."""

    def __init__(self) -> None:
        self.signals: list[int] = []
        self._previous: dict[int, Any] = {}

    def __bool__(self) -> bool:
        return bool(self.signals)

    @property
    def exit_status(self) -> int:
        return 128 + (self.signals[0] if self.signals else signal.SIGTERM)

    def remember_handlers(self) -> None:
        """Call it before Lightning adds its own, which it has taken away again by the time that these are restored."""
        if threading.current_thread() is threading.main_thread():
            self._previous = {
                number: handler for number in stop_signals() if (handler := signal.getsignal(number)) is not None
            }

    def listen(self, can_break_off: Callable[[], bool]) -> None:
        self.signals, self._can_break_off = [], can_break_off
        for number in self._previous:
            signal.signal(number, self._note)

    def restore(self) -> None:
        while self._previous:
            signal.signal(*self._previous.popitem())

    def _note(self, number: int, frame: FrameType | None) -> None:
        self.signals.append(number)
        if len(self.signals) > (1 if self._can_break_off() else 2):
            raise Stopped(self.exit_status)
