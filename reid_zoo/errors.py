"""Errors that a user can fix. Each message is one line: what, why, and what to do."""

from collections.abc import Iterable
from difflib import get_close_matches


class ReidError(ValueError):
    """A mistake in the input or the request."""


class ImageError(ReidError):
    """One image cannot be read."""


def unknown_name(kind: str, name: str, known: Iterable[str]) -> ReidError:
    """The error for a wrong name, with the near matches."""
    names = list(known)
    near = get_close_matches(name, names, n=3)
    advice = f"did you mean {' or '.join(near)}?" if near else f"choose from {', '.join(names)}"
    return ReidError(f"there is no {kind} {name!r}; {advice}")


def first_line(error: object) -> str:
    """The start of a library's message, for one of ours that must fit on a line."""
    return str(error).strip().partition("\n")[0]
