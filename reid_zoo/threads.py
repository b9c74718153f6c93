"""The threads that kernels run on. numba's own would abort after a fork or under two callers at once."""

import os
import threading
from collections.abc import Callable
from functools import cache, partial
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

Result = TypeVar("Result")


def core_count() -> int:
    """Count the cores that this process is allowed to run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Task(Generic[Result]):
    """Runs `job(*arguments)` on a helper thread, or on the one that asks for the result first.

    A `Future` would cost a tenth of a search of half a million short codes.
    """

    def __init__(self, job: Callable[..., Result], *arguments: Any) -> None:
        self._job: Callable[[], Result] | None = partial(job, *arguments)
        self._running = threading.Lock()
        self._error: BaseException | None = None
        _helpers(os.getpid()).put(self._run)

    def result(self) -> Result:
        """Wait for the job, and return or raise what it did."""
        self._run(wait=True)
        if self._error is not None:
            raise self._error
        return self._result

    def _run(self, wait: bool = False) -> None:
        if self._running.acquire(wait):
            try:
                job, self._job = self._job, None
                if job is not None:
                    self._result: Result = job()
            except BaseException as error:
                self._error = error
            finally:
                self._running.release()


@cache
def _helpers(process: int) -> SimpleQueue[Callable[[], None]]:
    """The helpers' queue. There is one per process id, because a forked child inherits no threads."""
    jobs: SimpleQueue[Callable[[], None]] = SimpleQueue()

    def serve() -> None:
        while True:
            jobs.get()()

    for _ in range(max(1, core_count() - 1)):
        threading.Thread(target=serve, name="reid-zoo-helper", daemon=True).start()
    return jobs


def run_shares(job: Callable[[int], Result], shares: int) -> list[Result]:
    """The results of `job(0)` to `job(shares - 1)`, run side by side, the first on the calling thread."""
    others = [Task(job, share) for share in range(1, shares)]
    return [job(0), *(other.result() for other in others)]
