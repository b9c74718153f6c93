"""Locks that a forked child never inherits while another thread holds them."""

# Imported first for its own fork handler, which must run after ours: a lock's holder may need a thread pool.
import concurrent.futures.thread  # noqa: F401
import os
import threading
from contextlib import AbstractContextManager
from typing import Any
from weakref import WeakSet

_locks: WeakSet[Any] = WeakSet()
_registering = threading.RLock()
_held: list[Any] = []


def fork_safe_lock() -> AbstractContextManager[Any]:
    """A re-entrant lock that `os.fork` waits for."""
    with _registering:
        _locks.add(lock := threading.RLock())
    return lock


def _acquire_all() -> None:
    """Wait for one lock at a time while holding no other, as its holder may need them."""
    awaited = _registering
    while True:
        with awaited:
            if (busy := _try_all()) is None:
                return
        awaited = busy


def _try_all() -> Any:
    """Take every lock, or else take none and return one that is busy."""
    if not _registering.acquire(blocking=False):
        return _registering
    for lock in list(_locks):
        if not lock.acquire(blocking=False):
            _release_all()
            return lock
        _held.append(lock)
    return None


def _release_all() -> None:
    while _held:
        _held.pop().release()
    _registering.release()


if hasattr(os, "register_at_fork"):  # Windows has no fork
    os.register_at_fork(before=_acquire_all, after_in_parent=_release_all, after_in_child=_release_all)
