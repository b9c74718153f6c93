"""Telling a database's URL from a file's name."""

import os
import re

from reid_zoo.errors import ReidError
from reid_zoo.files import StrPath

URL_FORM = "postgresql://USER@HOST:5432/DATABASE"

_NEAR_MISS = re.compile(r"://|\bpostgres(ql)?:/|\bpassword=", re.IGNORECASE)


def is_url(location: StrPath) -> bool:
    """A near miss is refused, unquoted: as a file's name it would put a password on the disk and in logs."""
    text = os.fspath(location)
    if text.startswith(("postgresql://", "postgres://")):
        return True
    if _NEAR_MISS.search(text):
        raise ReidError(f"a gallery is a file or a URL like {URL_FORM}; give a URL as text, never as a Path")
    return False
