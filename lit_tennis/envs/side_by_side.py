"""Slow courts mostly wait, for a socket or another process. On threads they wait together, and share one torch."""

import time
import warnings
from collections.abc import Sequence
from typing import Any, Literal

from lit_tennis.envs.sharing import SharedState, global_generators
from lit_tennis.envs.threads import Job, Threads

Choice = bool | Literal["auto"]

TRIAL_CALLS, SLOW_IN_A_ROW = 32, 3  # one slow call may be a first load, or a busy machine
LEAST_WAIT = 3e-4  # seconds for each court. Handing a job to a thread would cost much of a shorter one.


class SideBySide:
    """Does a job for each of some courts. With `auto` they take turns until they prove slow, and share nothing."""

    def __init__(self, envs: Sequence[Any], choice: Choice) -> None:
        draws_pictures = getattr(envs[0], "render_mode", None)  # a graphics context belongs to one thread
        self._choice = False if len(envs) == 1 or (choice == "auto" and draws_pictures) else choice
        self._threads = Threads()
        self._shared = SharedState(envs) if self._choice == "auto" else None
        self._trial: list[tuple[Job, Sequence[int]]] = []
        self._slow_steps, self._draws = 0, False

    def each(self, job: Job, courts: Sequence[int], *, is_step: bool) -> None:
        """Only steps show whether the courts are slow."""
        if self._choice == "auto":
            self._on_trial(job, courts, is_step)
        elif not self._choice:
            for court in courts:
                job(court)
        elif errors := self._threads.errors_of(job, courts):
            error = errors[min(errors)]
            error.add_note("This court ran on a thread. If the task cannot, set data.task.side_by_side to false.")
            raise error

    def close(self) -> None:
        self._threads.close()

    def _on_trial(self, job: Job, courts: Sequence[int], is_step: bool) -> None:
        """The checks take half a millisecond, so they end with the trial."""
        was_slow, generators = self._is_slow, global_generators()
        self._trial.append((job, courts))
        if not was_slow:
            has_waited = _waits_in_turn(job, courts)
            if is_step:
                self._slow_steps = self._slow_steps + 1 if has_waited else 0
        elif errors := self._threads.errors_of(job, courts):
            self._play_again(errors)
            return

        self._draws |= global_generators() != generators
        if self._is_slow and self._draws:
            self._take_turns("it draws from a global random generator, and not from its own np_random")
        elif self._is_slow and not was_slow and self._shared and self._shared.may_have_changed():
            self._take_turns("its copies share state, such as a global variable or a connection")
        elif len(self._trial) == TRIAL_CALLS:
            self._choice = was_slow

    @property
    def _is_slow(self) -> bool:
        return self._slow_steps >= SLOW_IN_A_ROW

    def _play_again(self, errors: dict[int, BaseException]) -> None:
        """A step that failed may be half done, so those courts go back to their seeded reset."""
        for job, courts in self._trial:
            for court in filter(errors.__contains__, courts):
                job(court)
        self._take_turns(f"it raised {errors[min(errors)]!r:.200} on another thread")

    def _take_turns(self, reason: str) -> None:
        self._choice = False
        warnings.warn(
            f"The task is slow, but its courts take turns, since {reason}. "
            "Set data.task.side_by_side to true if threads are safe for it, or to false to hide this warning.",
            stacklevel=1,
        )


def _waits_in_turn(job: Job, courts: Sequence[int]) -> bool:
    """Do the job for one court after another, and say whether most of that time went on waiting."""
    start, busy_before = time.perf_counter(), time.thread_time()
    for court in courts:
        job(court)
    busy = time.thread_time() - busy_before
    return time.perf_counter() - start - busy > max(busy, LEAST_WAIT * len(courts))
