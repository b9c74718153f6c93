"""The interface between a gallery and the database that holds it."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from reid_zoo.codes import Codes
from reid_zoo.gallery.entries import Entry, Filter, Match, Record
from reid_zoo.zoo.interface import ImageEncoder

IdArray = NDArray[np.int64]


class Header(NamedTuple):
    model: str
    bits: int
    fingerprint: str
    has_copy: bool  # of the model; there is none of one behind a server
    calibration: dict[str, Any] | None
    size: int


class Transaction(ABC):
    """One consistent view of a gallery. All that it writes is durable when it ends, or else none of it is."""

    @abstractmethod
    def header(self) -> Header: ...

    @abstractmethod
    def model_files(self) -> dict[str, bytes]: ...

    @abstractmethod
    def summary(self) -> dict[str, Any]:
        """The counts of `people`, `unlabelled`, `crops` and each of `cameras`; `first_time`, `last_time`."""

    @abstractmethod
    def people(self, among: Iterable[str] | None = None) -> list[str]:
        """The names that have entries."""

    @abstractmethod
    def count_people(self) -> int: ...

    @abstractmethod
    def people_of_entries(self) -> tuple[IdArray, list[int]]:
        """The ids of the entries that have a person, in order, and for each a number that stands for them."""

    @abstractmethod
    def select(self, wanted: Filter, limit: int | None = None) -> IdArray:
        """The ids that pass the filter, in order."""

    @abstractmethod
    def records(self, ids: Iterable[int], crops: bool = False) -> dict[int, Record]:
        """The records of those ids that exist, in order of id."""

    @abstractmethod
    def with_files(self, digests: Collection[bytes], sources: Collection[str] = ()) -> dict[int, Record]:
        """The records whose picture is a whole file with one of these digests or paths, in order of id."""

    @abstractmethod
    def erased(self, digests: Iterable[bytes]) -> set[bytes]:
        """Those of the digests that have a tombstone."""

    @abstractmethod
    def scan(self) -> Iterator[tuple[IdArray, Codes]]:
        """All ids and codes in order of id, a bounded batch at a time."""

    @abstractmethod
    def search(
        self, codes: Codes, k: int, wanted: Filter, per_person: bool, exact: bool, fair: bool
    ) -> list[list[Match]]:
        """The best k matches of each code, with ties by id.

        `fair` ranks by a `FairRanking` of all entries, whatever the filter, with copies of the code first.
        """

    @abstractmethod
    def template_codes(self, people: Iterable[str], per_camera: int) -> dict[str, dict[str | None, Codes]]:
        """Each of these people's codes by camera: those of the entries that `templates.spread` picks.

        Templates are pooled from these when needed and never stored, so they follow relabelling and erasing.
        """

    @abstractmethod
    def preload(self) -> None:
        """Prepare for quick searches."""

    @abstractmethod
    def insert(self, records: Sequence[Record], codes: Codes) -> list[int]:
        """Add entries under new ids."""

    @abstractmethod
    def update(self, records: Mapping[int, Record]) -> None:
        """Replace records, keeping each entry's code and age, and its crop unless the record has one."""

    @abstractmethod
    def set_codes(self, codes: Mapping[int, bytes]) -> None:
        """Replace codes. Codes of another length must be given for all entries."""

    @abstractmethod
    def delete(self, ids: Iterable[int]) -> None:
        """Erase entries with all that is known of them."""

    @abstractmethod
    def set_tombstones(self, digests: Iterable[bytes], erased: bool) -> None:
        """Remember that these pictures were erased, or forget it."""

    @abstractmethod
    def set_model(self, model: ImageEncoder) -> None:
        """Record the model, with a copy unless it is behind a server, and the calibration on its card."""

    @abstractmethod
    def set_calibration(self, calibration: dict[str, Any]) -> None: ...

    def entries(self, ids: Iterable[int]) -> list[Entry]:
        return [record.entry(id) for id, record in self.records(ids).items()]


class Store(ABC):
    """A gallery's database, which any number of threads and processes may use at once."""

    location: Any  # what users call it by; it is safe to print
    created: bool  # by opening this object

    @abstractmethod
    def transaction(self, write: bool = False) -> AbstractContextManager[Transaction]:
        """Transactions that write take turns with each other."""

    @abstractmethod
    def size_in_bytes(self) -> int: ...

    @abstractmethod
    def unload(self) -> None:
        """Free what is held in memory. The store stays usable."""

    @abstractmethod
    def discard_if_unused(self) -> None:
        """Delete the gallery if nothing was ever stored in it."""
