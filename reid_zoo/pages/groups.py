"""The page on which a user corrects groups of crops and saves them as a CSV."""

import secrets
from bisect import bisect_right
from collections.abc import Sequence
from pathlib import Path

from reid_zoo.data.spreadsheets import as_cell
from reid_zoo.files import StrPath
from reid_zoo.pages.render import thumbnail, write_page
from reid_zoo.pages.results import MAX_TILES
from reid_zoo.retrieval.labelling import File


def write_groups(path: StrPath, groups: Sequence[Sequence[File]], table_name: str) -> None:
    """Draw groups in this order. The files of one group have one person, which is None for the leftovers.

    Past `MAX_TILES`, large groups show a selection. The other crops stay with their group, and are saved too.
    """
    sizes = [len(group) for group in groups[:MAX_TILES]]
    quota = bisect_right(
        range(1, MAX_TILES + 1), MAX_TILES, key=lambda n: sum(min(n, size) for size in sizes)
    )
    listed = []
    for position, group in enumerate(groups):
        count = min(quota, len(group)) if position < MAX_TILES else 0
        shown = {step * len(group) // count for step in range(count)}
        crops = [
            {
                # The browser saves to any folder, from which only an absolute path leads to the image.
                "path": Path(file.path).absolute().as_posix(),
                "camera": as_cell(file.camera or ""),
                "picture": thumbnail(file.path) if row in shown else None,
            }
            for row, file in enumerate(group)
        ]
        listed.append({"name": group[0].person, "crops": crops})
    write_page(path, "groups.html", groups=listed, table_name=table_name, nonce=secrets.token_urlsafe())
