"""Slow courts mostly wait, for a socket or another process. On threads they wait together."""

import time
from collections.abc import Callable, Sequence
from queue import SimpleQueue
from threading import Thread

Job = Callable[[int], None]

MOST_THREADS = 256


class Threads:
    """Python waits at its exit for a ThreadPoolExecutor, so with one a step that hangs could not be stopped."""

    def __init__(self, are_used: bool) -> None:
        self._are_used = are_used
        self._threads: list[Thread] = []
        self._jobs: SimpleQueue[tuple[Job, int, SimpleQueue] | None] = SimpleQueue()

    def each(self, job: Job, courts: Sequence[int]) -> None:
        """Do the job for all these courts: at once if threads are used, and otherwise in turn."""
        if not self._are_used:
            for court in courts:
                job(court)
            return
        while len(self._threads) < min(len(courts), MOST_THREADS):
            self._threads.append(Thread(target=self._serve, name="court", daemon=True))
            self._threads[-1].start()
        finished: SimpleQueue[tuple[int, BaseException | None]] = SimpleQueue()
        for court in courts:
            self._jobs.put((job, court, finished))
        for _, error in sorted(finished.get() for _ in courts):
            if error is not None:
                error.add_note("This court ran on a thread. If the task cannot, set data.task.side_by_side to false.")
                raise error

    def close(self) -> None:
        for _ in self._threads:
            self._jobs.put(None)
        deadline = time.monotonic() + 1  # after an interruption a job may be under way, or may hang
        while self._threads:
            self._threads.pop().join(max(deadline - time.monotonic(), 0))

    def _serve(self) -> None:
        for job, court, finished in iter(self._jobs.get, None):
            try:
                job(court)
            except BaseException as error:
                finished.put((court, error))
            else:
                finished.put((court, None))
