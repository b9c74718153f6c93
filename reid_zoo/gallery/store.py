"""The interface between a gallery and the database that holds it, with what every store does alike."""

import hashlib
import json
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from reid_zoo.codes import Codes
from reid_zoo.errors import ReidError
from reid_zoo.gallery.entries import Entry, EntryRecord, Filter, Match
from reid_zoo.zoo.interface import ImageEncoder

IdArray = NDArray[np.int64]
Sightings = dict[tuple[str, str | None], NDArray[Any]]
"""For each person and camera, numbers that stand for their entries, in order of id."""

LOCKED = "another process keeps it locked; try again when that has finished"


class StoreError(ReidError):
    """The file or the server cannot be used just now, whatever the request."""


class Header(NamedTuple):
    """Says which model a gallery has and how many entries. Every transaction can read it cheaply."""

    model: str
    bits: int
    fingerprint: str
    has_copy: bool  # of the model; there is none of one behind a server
    calibration: dict[str, Any] | None
    size: int


class Receipt(NamedTuple):
    """What is remembered of an add that had an idempotency key: two salted hashes, and the ids it gave."""

    key: int
    request: int
    first_id: int
    entries: int


class Transaction(ABC):
    """One consistent view of a gallery. All that it writes is durable when it ends, or else none of it is."""

    @abstractmethod
    def read_meta(self) -> Iterable[tuple[str, str]]:
        """The keys and JSON texts of `meta`."""

    @abstractmethod
    def write_meta(self, rows: Sequence[tuple[str, str]]) -> None:
        """Insert or replace these keys and JSON texts."""

    @abstractmethod
    def model_files(self) -> dict[str, bytes]:
        """Read the gallery's copy of its model, which is empty if it has none."""

    @abstractmethod
    def set_model_files(self, files: Mapping[str, bytes]) -> None:
        """Replace the gallery's copy of its model."""

    @abstractmethod
    def summary(self) -> dict[str, Any]:
        """The counts of `people`, `unlabelled`, `crops` and each of `cameras`; `first_time`, `last_time`."""

    @abstractmethod
    def people(self, limit: int | None = None, after: str = "") -> dict[str, int]:
        """The names that sort after this one, in order, each with its number of entries."""

    @abstractmethod
    def known_people(self, names: Collection[str]) -> set[str]:
        """Those of the names that have entries."""

    @abstractmethod
    def count_people(self) -> int:
        """Count the people who have entries."""

    @abstractmethod
    def people_of_entries(self) -> tuple[IdArray, list[int]]:
        """The ids of the entries that have a person, in order, and for each a number that stands for them."""

    @abstractmethod
    def select(self, wanted: Filter, limit: int | None = None, by_time: bool = False) -> IdArray:
        """The ids that pass the filter, in order. `by_time` orders by time first, and no time comes last."""

    @abstractmethod
    def records(self, ids: Iterable[int], crops: bool = False) -> dict[int, EntryRecord]:
        """The records of those ids that exist, in order of id."""

    @abstractmethod
    def codes(self, ids: IdArray) -> Codes:
        """The codes of these ids, which must exist, in the order given."""

    @abstractmethod
    def times_added(self, ids: IdArray) -> NDArray[np.float64]:
        """When these entries were added, in Unix seconds and in order of id."""

    @abstractmethod
    def candidate_files(self, digests: Collection[bytes], sources: Collection[str]) -> dict[int, EntryRecord]:
        """The records that share a `file_hash` with one of these digests or paths, in order of id."""

    @abstractmethod
    def scan(self) -> Iterator[tuple[IdArray, Codes]]:
        """All ids and codes in order of id, a bounded batch at a time."""

    @abstractmethod
    def search(
        self, codes: Codes, k: int, wanted: Filter, per_person: bool, exact: bool, fair: bool
    ) -> list[list[Match]]:
        """The best k matches of each code, as `ranking.rank` chooses them.

        `fair` ranks by a `FairRanking` of all entries, whatever the filter.
        """

    @abstractmethod
    def sightings(self, people: Collection[str]) -> tuple[Sightings, Callable[[NDArray[Any]], Codes]]:
        """These people's entries, in groups ordered by their first id, and a function to get their codes."""

    @abstractmethod
    def preload(self) -> None:
        """Prepare for quick searches."""

    @abstractmethod
    def append(self, records: Mapping[int, EntryRecord], codes: Codes, added: NDArray[np.float64]) -> None:
        """Store entries under ids above all that are held, with the times of their adding."""

    @abstractmethod
    def update(self, records: Mapping[int, EntryRecord]) -> None:
        """Replace records, keeping each entry's code and age, and its crop unless the record has one."""

    @abstractmethod
    def set_codes(self, codes: Mapping[int, bytes]) -> None:
        """Replace codes. Codes of another length must be given for all entries."""

    @abstractmethod
    def delete(self, ids: Iterable[int]) -> None:
        """Erase entries with all that is known of them."""

    @abstractmethod
    def tombstones(self, among: Collection[int] | None = None) -> Iterable[int]:
        """The hashes of erased pictures."""

    @abstractmethod
    def set_tombstones(self, hashes: Iterable[int], erased: bool) -> None:
        """Store these hashes of erased pictures, or with `erased=False` delete them."""

    @abstractmethod
    def receipts(self, key: int | None = None) -> Iterable[Receipt]:
        """The receipt with this key, if there is one, or else all."""

    @abstractmethod
    def add_receipts(self, receipts: Iterable[Receipt]) -> None:
        """Store receipts, whose keys must be new."""

    @cached_property
    def meta(self) -> dict[str, Any]:
        """The header's fields, `last_id`, `salt` and `revision`."""
        return {key: json.loads(text) for key, text in self.read_meta()}

    def set_meta(self, **values: Any) -> None:
        """Change some values of `meta`, both here and in the database."""
        self.meta.update(values)
        self.write_meta([(key, json.dumps(value)) for key, value in values.items()])

    def start_empty(self, last_id: int = 0) -> None:
        """Write the `meta` of a gallery with no entries, and give it a new salt."""
        self.set_meta(size=0, last_id=last_id, salt=uuid.uuid4().hex)

    def revise(self) -> None:
        """Mark whatever any process holds in memory as out of date."""
        self.set_meta(revision=uuid.uuid4().hex)

    def header(self) -> Header:
        """Pick the header's fields out of `meta`."""
        return Header(*(self.meta[key] for key in Header._fields))

    def set_model(self, model: ImageEncoder) -> None:
        """Record the model, with a copy unless it is behind a server, and the calibration on its card."""
        self.set_model_files(getattr(model, "files", dict)())
        self.set_meta(model=model.name, bits=model.bits, fingerprint=model.fingerprint)
        self.set_meta(calibration=model.card.get("calibration"), has_copy=hasattr(model, "files"))
        self.revise()

    def insert(self, records: Sequence[EntryRecord], codes: Codes) -> list[int]:
        """Add entries under new ids, which are consecutive."""
        first = self.meta["last_id"] + 1
        ids = list(range(first, first + len(records)))
        if ids:
            self.append(dict(zip(ids, records, strict=True)), codes, np.full(len(ids), time.time()))
            self.set_meta(last_id=ids[-1])
        return ids

    def entries(self, ids: Iterable[int]) -> list[Entry]:
        """Read the labels of those ids that exist, in order of id."""
        return [record.entry(id) for id, record in self.records(ids).items()]

    def hash(self, content: bytes, size: int = 8) -> int:
        """A number of `size` bytes that cannot be read back, and is another in every other gallery."""
        digest = hashlib.blake2b(content, digest_size=size, key=self.meta["salt"].encode()).digest()
        return int.from_bytes(digest, signed=True)

    def file_hash(self, key: bytes | str) -> int:
        """What a file is found by, given its digest or its path. It is too short to identify one."""
        return self.hash(encode_text(key) if isinstance(key, str) else key, 4)

    def file_hashes(self, record: EntryRecord) -> tuple[int, ...]:
        """Those of the record's digest and path, if its picture is a whole file."""
        if record.digest and record.source and not record.framed:
            return self.file_hash(record.digest), self.file_hash(record.source)
        return ()

    def with_files(self, digests: Collection[bytes], sources: Collection[str] = ()) -> dict[int, EntryRecord]:
        """The records whose picture is a whole file with one of these digests or paths, in order of id."""
        found = self.candidate_files(digests, sources).items()
        return {id: r for id, r in found if r.digest in digests or r.source in sources}

    def erased(self, digests: Iterable[bytes]) -> set[bytes]:
        """Those of the digests that have a tombstone."""
        by_hash = {self.hash(digest): digest for digest in digests}
        return {by_hash[found] for found in self.tombstones(by_hash)}

    def set_erased(self, digests: Iterable[bytes], erased: bool) -> None:
        """Remember that these pictures were erased, or forget it."""
        self.set_tombstones(map(self.hash, digests), erased)


class Store(ABC):
    """A gallery's database, which any number of threads and processes may use at once."""

    location: Any  # opens the gallery again, has a short `name`, and is safe to print

    @abstractmethod
    def exists(self) -> bool:
        """Tell whether anything has been created at this location."""

    @abstractmethod
    def create(self, fill: Callable[[Transaction], None]) -> bool:
        """Make the gallery and `fill` it, all or nothing. Returns False if another process was first."""

    @abstractmethod
    def transaction(self, write: bool = False) -> AbstractContextManager[Transaction]:
        """Transactions that write take turns with each other."""

    @abstractmethod
    def size_in_bytes(self) -> int:
        """Measure the room that the gallery takes on disk."""

    @abstractmethod
    def unload(self) -> None:
        """Free what is held in memory. The store stays usable."""

    @abstractmethod
    def discard_if_unused(self) -> None:
        """Delete the gallery if nothing was ever stored in it."""

    def prepare_shortlists(self) -> None:  # noqa: B027
        """Build what searches with `exact=False` need, for a store in which they need anything."""


def check_format(location: object, found: int, known: int) -> None:
    """Refuse a gallery that a later version has written."""
    if found > known:
        raise ReidError(f"{location} has gallery format {found}, newer than {known}; upgrade reid_zoo")


def encode_text(text: str) -> bytes:
    """Names and sources are stored as bytes, because they may hold NUL or a file name that is not UTF-8."""
    return text.encode(errors="surrogatepass")


def decode_text(blob: bytes) -> str:
    """Undo `encode_text`."""
    return blob.decode(errors="surrogatepass")
