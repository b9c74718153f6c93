"""A gallery's tables in PostgreSQL, within one transaction."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reid_zoo.codes import Codes
from reid_zoo.gallery.entries import NOBODY, Creator, EntryRecord, Filter, Match, Priority
from reid_zoo.gallery.pictures import this_host
from reid_zoo.gallery.postgresql import schema
from reid_zoo.gallery.postgresql.connections import Connection
from reid_zoo.gallery.postgresql.names import Names
from reid_zoo.gallery.postgresql.schema import CODE_BYTES, as_binary_bit_string, as_bit_string, stack_codes
from reid_zoo.gallery.postgresql.search import INDEX, Condition, Sample, Search, draw_sample
from reid_zoo.gallery.ranking import as_matches
from reid_zoo.gallery.store import IdArray, Receipt, Sightings, Transaction, decode_text, encode_text
from reid_zoo.gallery.times import time_span

_BATCH = 1024  # rows in one statement
_RECORD = {  # a record's columns and their types
    "person": "int4",
    "camera": "int4",
    "seconds": "float8",
    "box": "float8[]",
    "source": "bytea",
    "digest": "bytea",
    "framed": "bool",
    "creator": "int2",
    "person_priority": "int2",
    "camera_priority": "int2",
    "host": "bytea",
    "digest_hash": "int4",
    "source_hash": "int4",
}
_AMONG = "id = ANY(%b::bigint[])"


@dataclass
class Memory:
    """What a process remembers from one transaction to the next."""

    sample: Sample | None = None
    has_index: bool = False


class Tables(Transaction):
    """Implements `Transaction` in SQL, with a row for each entry."""

    def __init__(self, db: Connection, memory: Memory) -> None:
        self._db, self._memory = db, memory
        self._people, self._cameras = Names(db, "people"), Names(db, "cameras")

    def create(self) -> None:
        """Make the tables of an empty gallery in the current schema."""
        self._db.execute(schema.CREATE)
        self.set_meta(format=schema.FORMAT)
        self.start_empty()

    def read_meta(self) -> Iterable[tuple[str, str]]:
        return self._rows("SELECT key, json FROM meta")

    def write_meta(self, rows: Sequence[tuple[str, str]]) -> None:
        self._many(
            "INSERT INTO meta VALUES (%s, %s) ON CONFLICT (key) DO UPDATE SET json = excluded.json", rows
        )

    def model_files(self) -> dict[str, bytes]:
        return dict(self._rows("SELECT name, content FROM model"))

    def set_model_files(self, files: Mapping[str, bytes]) -> None:
        self._db.execute("DELETE FROM model")
        self._many("INSERT INTO model VALUES (%s, %s)", files.items())

    def summary(self) -> dict[str, Any]:
        ((named, crops, first, last),) = self._rows(
            "SELECT (SELECT coalesce(sum(entries), 0) FROM people), (SELECT count(*) FROM crops), "
            "min(seconds), max(seconds) FROM entries"
        )
        return {
            "people": self.count_people(),
            "unlabelled": self.meta["size"] - int(named),
            "cameras": self._cameras.page(),
            **time_span(first, last),
            "crops": crops,
        }

    def people(self, limit: int | None = None, after: str = "") -> dict[str, int]:
        return self._people.page(limit, after)

    def known_people(self, names: Collection[str]) -> set[str]:
        return set(self._people.numbers(names))

    def count_people(self) -> int:
        return self._people.count()

    def people_of_entries(self) -> tuple[IdArray, list[int]]:
        named = f"FROM entries WHERE person <> {NOBODY} ORDER BY id"
        return self._integers(f"SELECT id {named}"), self._integers(f"SELECT person {named}").tolist()

    def select(self, wanted: Filter, limit: int | None = None, by_time: bool = False) -> IdArray:
        where, order = self._where(wanted), "seconds, id" if by_time else "id"
        query = f"SELECT id FROM entries WHERE {where.sql} ORDER BY {order} LIMIT %(limit)s"
        return self._integers(query, where.values | {"limit": limit})

    def records(self, ids: Iterable[int], crops: bool = False) -> dict[int, EntryRecord]:
        records: dict[int, EntryRecord] = {}
        for batch in _batches(sorted(map(int, ids))):
            records |= self._records(_AMONG, [batch], crops)
        return records

    def codes(self, ids: IdArray) -> Codes:
        found = dict(self._rows(f"SELECT id, {CODE_BYTES} FROM entries WHERE {_AMONG}", [ids.tolist()]))
        return stack_codes([found[id] for id in ids.tolist()], self.meta["bits"])

    def times_added(self, ids: IdArray) -> NDArray[np.float64]:
        return np.ravel(self._rows(f"SELECT added FROM entries WHERE {_AMONG} ORDER BY id", [ids.tolist()]))

    def candidate_files(self, digests: Collection[bytes], sources: Collection[str]) -> dict[int, EntryRecord]:
        hashes = [[self.file_hash(key) for key in keys] for keys in (digests, sources)]
        return self._records("digest_hash = ANY(%s::int4[]) OR source_hash = ANY(%s::int4[])", hashes)

    def scan(self) -> Iterator[tuple[IdArray, Codes]]:
        query, last_id = f"SELECT id, {CODE_BYTES} FROM entries WHERE id > %s ORDER BY id LIMIT {_BATCH}", 0
        while rows := self._rows(query, [last_id]):
            ids, codes = zip(*rows, strict=True)
            yield np.array(ids, np.int64), stack_codes(codes, self.meta["bits"])
            last_id = ids[-1]

    def search(
        self, codes: Codes, k: int, wanted: Filter, per_person: bool, exact: bool, fair: bool
    ) -> list[list[Match]]:
        search = Search(
            self._db, self.meta["size"], self._where(wanted), self._sample() if fair else None, exact
        )
        self._memory.has_index = search.pgvector.has_index
        results = search.run(codes, k, per_person)
        return as_matches(results, lambda rows: self.records(rows["id"]))

    def sightings(self, people: Collection[str]) -> tuple[Sightings, Callable[[NDArray[Any]], Codes]]:
        names = {number: name for name, number in self._people.numbers(people).items()}
        groups = self._rows(
            "SELECT person, camera, array_agg(id ORDER BY id) FROM entries "
            "WHERE person = ANY(%s::int4[]) GROUP BY person, camera ORDER BY min(id)",
            [list(names)],
        )
        cameras = self._cameras.names(camera for _, camera, _ in groups)
        return {
            (names[person], cameras.get(camera)): np.array(ids) for person, camera, ids in groups
        }, self.codes

    def preload(self) -> None:
        self._sample()

    def append(self, records: Mapping[int, EntryRecord], codes: Codes, added: NDArray[np.float64]) -> None:
        rows = zip(records, added.tolist(), codes, self._as_rows(records.values()), strict=True)
        statement = f"COPY entries (id, added, code, {', '.join(_RECORD)}) FROM STDIN (FORMAT BINARY)"
        with self._db.cursor().copy(statement) as copy:
            copy.set_types(["int8", "float8", "bytea", *_RECORD.values()])
            for id, seconds, code, row in rows:
                copy.write_row((id, seconds, as_binary_bit_string(code.tobytes()), *row))
        self._put_crops(records)
        self.set_meta(size=self.meta["size"] + len(records))
        self.revise()

    def update(self, records: Mapping[int, EntryRecord]) -> None:
        change = ", ".join(f"{column} = %s::{type}" for column, type in _RECORD.items())
        for ids in _batches(records):
            former = self._rows(f"SELECT person, camera FROM entries WHERE {_AMONG}", [ids])
            rows = zip(self._as_rows([records[id] for id in ids]), ids, strict=True)
            self._many(f"UPDATE entries SET {change} WHERE id = %s", ((*row, id) for row, id in rows))
            self._release(former)
        self._put_crops(records)

    def set_codes(self, codes: Mapping[int, bytes]) -> None:
        if not codes:
            return
        if len(codes) == self.meta["size"]:  # building the graph again is quicker than changing all of it
            self._db.execute(f"DROP INDEX IF EXISTS {INDEX}")
        for ids in _batches(codes):
            self._db.execute(
                "UPDATE entries SET code = new FROM unnest(%s::bigint[], %s::varbit[]) AS codes (entry, new) "
                "WHERE id = entry",
                [ids, [as_bit_string(codes[id]) for id in ids]],
            )
        self.revise()

    def delete(self, ids: Iterable[int]) -> None:
        for batch in _batches(sorted(map(int, ids))):
            self._db.execute(f"DELETE FROM crops WHERE {_AMONG}", [batch])
            former = self._rows(f"DELETE FROM entries WHERE {_AMONG} RETURNING person, camera", [batch])
            self.set_meta(size=self.meta["size"] - len(former))
            self._release(former)

    def tombstones(self, among: Collection[int] | None = None) -> Iterable[int]:
        if among is None:
            return map(int, self._integers("SELECT hash FROM tombstones"))
        return self._integers(
            "SELECT hash FROM tombstones WHERE hash = ANY(%s::int8[])", [list(among)]
        ).tolist()

    def set_tombstones(self, hashes: Iterable[int], erased: bool) -> None:
        add = "INSERT INTO tombstones SELECT unnest(%s::int8[]) ON CONFLICT DO NOTHING"
        change = add if erased else "DELETE FROM tombstones WHERE hash = ANY(%s::int8[])"
        self._many(change, zip(_batches(hashes)))

    def receipts(self, key: int | None = None) -> Iterable[Receipt]:
        if key is None:
            return map(Receipt._make, self._db.cursor().stream("SELECT * FROM receipts"))
        return map(Receipt._make, self._rows("SELECT * FROM receipts WHERE key = %s", [key]))

    def add_receipts(self, receipts: Iterable[Receipt]) -> None:
        self._many("INSERT INTO receipts VALUES (%s, %s, %s, %s)", receipts)

    def _rows(self, query: str, values: Any = None) -> list[Any]:
        return self._db.execute(query, values, binary=True).fetchall()

    def _many(self, statement: str, rows: Iterable[Sequence[Any]]) -> None:
        for batch in _batches(rows):
            self._db.cursor().executemany(statement, batch)

    def _integers(self, query: str, values: Any = None) -> IdArray:
        """A query's one column as one value, since a million rows would take a second and 100 MB."""
        packing = f"SELECT string_agg(int8send(number), '') FROM ({query}) AS numbers (number)"
        return np.frombuffer(self._rows(packing, values)[0][0] or b"", ">i8").astype(np.int64)

    def _where(self, wanted: Filter) -> Condition:
        people = None if wanted.people is None else list(self._people.numbers(wanted.people).values())
        cameras = wanted.cameras and wanted.camera_numbers(self._cameras.names())
        conditions = {
            "ids": ("id = ANY(%(ids)b::bigint[])", wanted.ids),
            "after": ("id > %(after)s", wanted.after or None),
            "people": ("person = ANY(%(people)s::int4[])", people),
            "nobody": ("person <> %(nobody)s", NOBODY if wanted.named_only else None),
            "cameras": ("camera = ANY(%(cameras)s::int4[])", cameras),
            "since": ("seconds >= %(since)s", wanted.since),
            "until": ("seconds < %(until)s", wanted.until),
            "expiry": ("coalesce(seconds, added) < %(expiry)s", wanted.expired_by),
        }
        values = {name: value for name, (_, value) in conditions.items() if value is not None}
        return Condition(" AND ".join(conditions[name][0] for name in values) or "true", values)

    def _sample(self) -> Sample:
        sample = self._memory.sample
        if sample is None or sample.revision != self.meta["revision"]:
            sample = self._memory.sample = draw_sample(self._db, self.meta, self._cameras.sizes())
        return sample

    def _records(self, condition: str, values: Any, crops: bool = False) -> dict[int, EntryRecord]:
        found = self._rows(
            "SELECT id, (SELECT name FROM people WHERE number = person), "
            "(SELECT name FROM cameras WHERE number = camera), "
            "seconds, box, source, digest, framed, creator, person_priority, camera_priority, host, "
            f"{'(SELECT crop FROM crops WHERE id = entries.id)' if crops else 'NULL'} "
            f"FROM entries WHERE {condition} ORDER BY id",
            values,
        )
        return {row[0]: _as_record(row[1:]) for row in found}

    def _as_rows(self, records: Collection[EntryRecord]) -> Iterator[tuple[Any, ...]]:
        """The values of `_RECORD`'s columns. The names are acquired at once, and the rows made on demand."""
        people = self._people.acquire([record.person for record in records])
        cameras = self._cameras.acquire([record.camera for record in records])
        return map(self._as_row, records, people, cameras)

    def _as_row(self, record: EntryRecord, person: int, camera: int) -> tuple[Any, ...]:
        return (
            person,
            camera,
            None if math.isnan(record.seconds) else record.seconds,
            record.box and list(map(float, record.box)),
            None if record.source is None else encode_text(record.source),
            record.digest,
            record.framed,
            *map(int, (record.creator, record.person_priority, record.camera_priority)),
            record.digest and (record.host or this_host()),
            *(self.file_hashes(record) or (None, None)),
        )

    def _put_crops(self, records: Mapping[int, EntryRecord]) -> None:
        self._many(
            "INSERT INTO crops VALUES (%s, %s) ON CONFLICT (id) DO UPDATE SET crop = excluded.crop",
            ((id, record.crop) for id, record in records.items() if record.crop is not None),
        )

    def _release(self, labels: Sequence[tuple[int, int]]) -> None:
        """Count out entries that were changed or erased."""
        self._people.release(person for person, _ in labels)
        self._cameras.release(camera for _, camera in labels)
        self.revise()


def _as_record(row: tuple[Any, ...]) -> EntryRecord:
    person, camera, seconds, box, source, digest, framed, creator, *priorities, host, crop = row
    person, camera, source = (
        None if text is None else decode_text(text) for text in (person, camera, source)
    )
    labels = person, camera, math.nan if seconds is None else seconds, box and tuple(box), source
    return EntryRecord._make(
        (*labels, digest, framed, Creator(creator), *map(Priority, priorities), host, crop)
    )


def _batches(items: Iterable[Any]) -> Iterator[list[Any]]:
    remaining = iter(items)
    while batch := list(islice(remaining, _BATCH)):
        yield batch
