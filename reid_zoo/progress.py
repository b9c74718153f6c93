"""The one progress bar."""

import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm


def track(items: Iterable[Any] | None, description: str, **options: Any) -> tqdm:
    """A tqdm bar on stderr that appears only once the job has taken two seconds."""
    # In a log file, lines are few, and an inner bar does not move the cursor.
    pace = {"mininterval": 0.2} if sys.stderr.isatty() else {"mininterval": 15, "position": 0}
    return tqdm(items, description, delay=2, maxinterval=60, leave=False, **pace, **options)
