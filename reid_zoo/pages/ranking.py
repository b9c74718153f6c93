"""A query beside its ranked results, as the macro in ranking.html draws it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Tile:
    """One picture with its caption."""

    picture: str | None  # from `thumbnail`
    heading: str
    details: Sequence[str | None] = ()
    tooltip: str | None = None
    verdict: Literal["right", "wrong"] | None = None  # only where labels tell


@dataclass(frozen=True)
class Ranking:
    query: Tile
    results: Sequence[Tile]
