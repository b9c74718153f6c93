"""The threads that kernels run on. numba's own would abort after a fork or under two callers at once."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

Result = TypeVar("Result")


def core_count() -> int:
    """Count the cores that this process is allowed to run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One pool per process id, because a forked child inherits a pool without its threads."""
    return ThreadPoolExecutor(core_count(), "hamming")


def run_shares(job: Callable[[int], Result], shares: int) -> list[Result]:
    """The results of `job(0)` to `job(shares - 1)`, run side by side, the first on the calling thread."""
    others = [_pool(os.getpid()).submit(job, share) for share in range(1, shares)]
    return [job(0), *(other.result() for other in others)]
