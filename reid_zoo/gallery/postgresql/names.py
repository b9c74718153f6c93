"""The numbers that stand for people and cameras. A name is erased with its last entry."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from reid_zoo.gallery.entries import NOBODY, as_name
from reid_zoo.gallery.postgresql.connections import Connection
from reid_zoo.gallery.store import decode_text, encode_text


class Names:
    """Reads and changes the table of people or that of cameras, within one transaction."""

    def __init__(self, db: Connection, table: str) -> None:
        self._db, self._table = db, table

    def names(self, numbers: Iterable[int] | None = None) -> dict[int, str]:
        """The names of these numbers, or else all."""
        query = f"SELECT number, name FROM {self._table}"
        found = (
            self._db.execute(query)
            if numbers is None
            else self._db.execute(f"{query} WHERE number = ANY(%s::integer[])", [list(set(numbers))])
        )
        return {number: decode_text(name) for number, name in found}

    def numbers(self, names: Iterable[str]) -> dict[str, int]:
        """The numbers of those names that have entries."""
        by_digest = {hashlib.sha256(encode_text(name)).digest(): name for name in names}
        query = f"SELECT digest, number FROM {self._table} WHERE digest = ANY(%b::bytea[])"
        found = self._db.execute(query, [list(by_digest)]) if by_digest else ()
        return {by_digest[digest]: number for digest, number in found}

    def sizes(self) -> dict[int, int]:
        """How many entries each number has."""
        return dict(self._db.execute(f"SELECT number, entries FROM {self._table}").fetchall())

    def page(self, limit: int | None = None, after: str = "") -> dict[str, int]:
        """Names in order, with their numbers of entries."""
        found = self._db.execute(
            f"SELECT name, entries FROM {self._table} WHERE start >= substring(%(after)s FOR 255) "
            "AND name > %(after)s ORDER BY start, name LIMIT %(limit)s",
            {"after": encode_text(after), "limit": limit},
        )
        return {decode_text(name): entries for name, entries in found}

    def count(self) -> int:
        """Count the names that have entries."""
        return int(next(self._db.execute(f"SELECT count(*) FROM {self._table}"))[0])

    def acquire(self, labels: Sequence[str | None]) -> list[int]:
        """The number for each entry's label. A new name gets a new one."""
        names = {label: name for label in dict.fromkeys(labels) if (name := as_name(label))}
        numbers = self.numbers(names.values())
        if new := [name for name in dict.fromkeys(names.values()) if name not in numbers]:
            found = self._db.execute(
                f"INSERT INTO {self._table} (number, entries, name) "
                f"SELECT (SELECT coalesce(max(number), {NOBODY}) FROM {self._table}) + place, 0, name "
                "FROM unnest(%b::bytea[]) WITH ORDINALITY AS new (name, place) RETURNING name, number",
                [list(map(encode_text, new))],
            )
            numbers |= {decode_text(name): number for name, number in found}
        acquired = [numbers[names[label]] if label in names else NOBODY for label in labels]
        self._add(Counter(acquired))
        return acquired

    def release(self, numbers: Iterable[int]) -> None:
        """Count these entries out, and erase the names that have no others."""
        counts = Counter(numbers)
        self._add({number: -count for number, count in counts.items()})
        unused = f"DELETE FROM {self._table} WHERE number = ANY(%s::integer[]) AND entries = 0"
        self._db.execute(unused, [list(counts)])

    def _add(self, counts: Mapping[int, int]) -> None:
        self._db.execute(
            f"UPDATE {self._table} SET entries = entries + change "
            "FROM unnest(%s::integer[], %s::bigint[]) AS changes (changed, change) WHERE number = changed",
            [list(counts), list(counts.values())],
        )
