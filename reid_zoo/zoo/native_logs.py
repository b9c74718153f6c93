"""Silences libraries that write to descriptor 2 at any log level."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from reid_zoo.locks import fork_safe_lock

_lock = fork_safe_lock()


@contextmanager
def muted_stderr() -> Iterator[None]:
    """Discard what any thread writes to descriptor 2 meanwhile, so keep it short."""
    with _lock, Path(os.devnull).open("w") as sink:
        original = os.dup(2)
        try:
            os.dup2(sink.fileno(), 2)
            yield
        finally:
            os.dup2(original, 2)
            os.close(original)
