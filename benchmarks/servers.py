"""A `reid-zoo serve` of a benchmark's own."""

import re
import subprocess
import sys
from contextlib import contextmanager

CLI = [sys.executable, "-m", "reid_zoo"]


@contextmanager
def serve(*arguments):
    """Yields the server's process id and URL, once it answers."""
    command = [*CLI, "serve", *arguments, "--port=0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            addresses = (re.search(r"http://[\d.:]+", line) for line in server.stderr)
            yield server.pid, next(filter(None, addresses))[0]
        finally:
            server.terminate()
