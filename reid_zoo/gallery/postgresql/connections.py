"""Connections to the server: shared by threads, not by forked processes, and made again when they drop.

psycopg's own pool does not survive a fork, and turns a wrong password into a timeout.
"""

import os
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from queue import Empty, LifoQueue
from typing import Any

import psycopg

from reid_zoo.gallery.postgresql.address import Address
from reid_zoo.gallery.store import LOCKED, StoreError

Connection = psycopg.Connection[tuple[Any, ...]]
_Pools = dict[int, LifoQueue[Connection | None]]  # by process; None is room for another connection

MAX_CONNECTIONS = 16

# A server that vanishes is noticed within a minute. The URL can overrule these.
_DEFAULTS = {
    "fallback_application_name": "reid_zoo",
    "connect_timeout": "10",
    "keepalives_idle": "30",
    "keepalives_interval": "10",
    "keepalives_count": "3",
    "tcp_user_timeout": "60000",
}
_NO_GALLERY = "its schema holds no gallery; choose another with ?schema=NAME"
_CAUSES = {  # by SQLSTATE
    "55P03": LOCKED,
    "53100": "the server's disk is full; free some space and try again",
    "42P01": _NO_GALLERY,
    "42703": _NO_GALLERY,
    "42501": "{}; an administrator must run CREATE EXTENSION vector, and let this user own the database",
    "0A000": "{}; install pgvector 0.8 or later on the server",
    "58P01": "{}; install pgvector 0.8 or later on the server",
    "25006": "it is read-only, as a standby is; write to the primary server",
}


class Connections:
    """A pool of connections for each process, which turns psycopg's errors into `StoreError`."""

    def __init__(self, address: Address, timeout: float) -> None:
        self._address, self._timeout = address, timeout
        self._pools: _Pools = {}
        weakref.finalize(self, _close_idle, self._pools)

    @contextmanager
    def transaction(self, begin: str) -> Iterator[Connection]:
        """Run the statements in `begin`, the caller's, and then COMMIT."""
        pool = self._pool()
        try:
            db = pool.get(timeout=min(self._timeout, 1e6))
        except Empty:
            raise StoreError(f"cannot use {self._address}: all its connections are busy; try again") from None
        try:
            with self._explained():
                if db is None or not _begins(db, begin):
                    (db := self._connect()).execute(begin)
                yield db
                self._commit(db)
        except BaseException:
            if db is not None:
                db.close()  # which rolls back, whatever state the connection is in
            db = None
            raise
        finally:
            pool.put(db)

    @contextmanager
    def session(self) -> Iterator[Connection]:
        """A connection of its own, for what cannot run in a transaction."""
        with self._explained(), self._connect() as db:
            yield db

    def close_idle(self) -> None:
        """Close the connections that no thread is using. Others are made when they are needed."""
        _close_idle(self._pools)

    def _pool(self) -> LifoQueue[Connection | None]:
        if os.getpid() not in self._pools:
            pool = LifoQueue[Connection | None]()
            for _ in range(MAX_CONNECTIONS):
                pool.put(None)
            self._pools.setdefault(os.getpid(), pool)
        return self._pools[os.getpid()]

    def _connect(self) -> Connection:
        parameters: dict[str, Any] = _DEFAULTS | self._address.parameters | {"client_encoding": "utf8"}
        # Nothing is prepared, since the best plan depends on the filters' values.
        return psycopg.connect(autocommit=True, prepare_threshold=None, **parameters)

    def _commit(self, db: Connection) -> None:
        try:
            db.execute("COMMIT")
        except psycopg.OperationalError as error:
            if not db.broken:
                raise
            raise StoreError(
                f"the connection to {self._address} was lost as the call ended, so any change may or may not "
                "be stored; an add with an idempotency key is safe to repeat"
            ) from error

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except psycopg.Error as error:
            text = error.diag.message_primary or " ".join(str(error).partition("\n")[0].split())
            is_outage = isinstance(error, psycopg.OperationalError)
            advice = "{}; check the server and the URL, and try again" if is_outage else "{}"
            cause = _CAUSES.get(error.sqlstate or "", advice).format(text)
            raise StoreError(f"cannot use {self._address}: {cause}") from error


def _begins(db: Connection, begin: str) -> bool:
    """False if the connection was dropped while it lay idle."""
    try:
        db.execute(begin)
    except psycopg.Error:
        if not db.broken:
            raise
    return not db.broken


def _close_idle(pools: _Pools) -> None:
    """A parent's connections are left alone, since closing one in a child would end it for both."""
    pool, idle = pools.get(os.getpid(), LifoQueue()), []
    with suppress(Empty):
        while True:
            idle.append(pool.get_nowait())
    for db in idle:
        if db is not None:
            db.close()
        pool.put(None)
