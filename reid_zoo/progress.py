"""The one progress bar."""

import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm


def track(items: Iterable[Any] | None, description: str, **options: Any) -> tqdm:
    """A tqdm bar on stderr that appears only once the job has taken two seconds."""
    interval = 0.2 if sys.stderr.isatty() else 15  # keeps log files short
    return tqdm(items, description, delay=2, mininterval=interval, maxinterval=60, leave=False, **options)
