"""What a model's card says it was trained on, and who in a data set it has therefore seen."""

import hashlib
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reid_zoo.data.benchmarks import CUHK03_NP_NAME, MARKET_FILES
from reid_zoo.data.known_layouts import CUHK03_NAMES, MSMT17_NAMES
from reid_zoo.data.labels import clean
from reid_zoo.data.records import (
    BENCHMARKS,
    CUHK03,
    CUHK03_NP,
    MARKET1501,
    MSMT17,
    Dataset,
    Record,
    by_person,
    names_somebody,
)

MARKET_CHECKSUMS = Path(__file__).with_name("market1501_checksums.npy")
"""What `market_checksums` gives for Market's training folder."""

_PERSON_BITS = 11
_CHECKSUMS_PER_PERSON = 16
_SAME_PEOPLE = {CUHK03_NP: CUHK03}  # both splits number their people from 0001 to 1467
_CUHK03_PEOPLE_BEFORE_PAIR = (0, *accumulate((843, 440, 77, 58)))
_MARKET_NAME = re.compile(r"(\d{4})_c[1-6]s[1-6]_\d{6}_\d\d\.")
# Numbers that all belong to a benchmark's training half are no coincidence once there are this many.
_TELLING_PEOPLE = {MARKET1501: 3, CUHK03: 10}

Parts = tuple[str, ...]


def training_entry(dataset: Dataset, records: Iterable[Record]) -> dict[str, Any]:
    """An entry of `card["trained_on"]`, for a model trained on these records of the data set."""
    groups = by_person(records)
    entry: dict[str, Any] = {"dataset": dataset.name, "people": sorted(groups)}
    if dataset.name not in BENCHMARKS:
        # By these the data is known again after it is renamed, copied or cut down.
        samples = (group[:: (len(group) - 1) // _CHECKSUMS_PER_PERSON + 1] for group in groups.values())
        entry["checksums"] = sorted(filter(None, (_checksum(r) for sample in samples for r in sample)))
    return entry


def trained_people(card: Mapping[str, Any], dataset: Dataset) -> set[str]:
    """The people of a data set that a model was trained on, however the data is listed or labelled now.

    Args:
        card: The model's card.
        dataset: The data to be scored or calibrated on.

    Returns:
        Those people, under the names that they have in `dataset`.
    """
    records = list(filter(names_somebody, dataset.records)) if card.get("trained_on") else []
    paths = [_parts(record) for record in records]
    checksums = cache(lambda: list(map(_checksum, records)))
    seen: set[str] = set()
    for entry in card.get("trained_on", ()):
        source, people = _SAME_PEOPLE.get(entry["dataset"], entry["dataset"]), set(entry["people"])
        same_data = source == _SAME_PEOPLE.get(dataset.name, dataset.name)
        if stored := set(entry.get("checksums", ())):
            known = {r.person for r, checksum in zip(records, checksums(), strict=True) if checksum in stored}
            same_data |= bool(known) and known <= people
            seen |= known
        if source == MARKET1501 and dataset.name not in BENCHMARKS:
            originals = zip(records, _market_people(checksums()), strict=True)
            seen |= {record.person for record, original in originals if original in people}
        for record, original in zip(records, _original_people(source, people, paths, same_data), strict=True):
            # A benchmark's file name says who it shows, whatever the image's label is now.
            by_label = same_data and not (original and source in BENCHMARKS)
            if original in people or (by_label and record.person in people):
                seen.add(record.person)
    return seen


def market_checksums(records: Iterable[Record]) -> NDArray[np.uint64]:
    """Each file's checksum with its person's number in the lowest bits, sorted. No picture is in it."""
    keys = (int(_checksum(r), 16) >> _PERSON_BITS << _PERSON_BITS | int(r.person) for r in records)
    return np.array(sorted(keys), np.uint64)


def _market_people(checksums: Sequence[str]) -> list[str | None]:
    """The person of each file that is one of Market's training images, whatever it is called now."""
    owners = {
        key >> _PERSON_BITS: f"{key % 2**_PERSON_BITS:04d}" for key in np.load(MARKET_CHECKSUMS).tolist()
    }
    return [owners.get(int(checksum or "0", 16) >> _PERSON_BITS) for checksum in checksums]


def _original_people(
    source: str, people: set[str], paths: Sequence[Parts], same_data: bool
) -> list[str | None]:
    """Each path's person as the data set `source` calls them, if the path shows that it is from there."""
    if source == MSMT17:
        return [(MSMT17_NAMES.read(parts) or [None])[0] for parts in paths]
    if source not in _TELLING_PEOPLE:
        return [_folder_below(source, parts) for parts in paths]
    originals = list(map(_market_person if source == MARKET1501 else _cuhk03_person, paths))
    # Many people give their own images a benchmark's names, so those alone prove nothing.
    numbers = set(originals) - {None}
    all_trained = len(numbers) >= _TELLING_PEOPLE[source] and 10 * len(numbers & people) >= 9 * len(numbers)
    folder = re.compile(r"market[\W_]?1501" if source == MARKET1501 else r"cuhk[\W_]?03", re.IGNORECASE)
    if (
        same_data
        or all_trained
        or (source == MARKET1501 and any(parts[-1] in MARKET_FILES for parts in paths))
    ):
        return originals
    return [
        original if original and any(map(folder.search, parts[:-1])) else None
        for original, parts in zip(originals, paths, strict=True)
    ]


def _folder_below(folder: str, parts: Parts) -> str | None:
    return clean(parts[-2]) if len(parts) > 2 and clean(parts[-3]) == folder else None


def _market_person(parts: Parts) -> str | None:
    match = _MARKET_NAME.match(parts[-1])
    return match[1] if match else None


def _cuhk03_person(parts: Parts) -> str | None:
    if match := CUHK03_NAMES.match(parts):
        return f"{_CUHK03_PEOPLE_BEFORE_PAIR[int(match['pair']) - 1] + int(match['person']):04d}"
    match = CUHK03_NP_NAME.match(parts[-1])
    return match[1] if match else None


def _parts(record: Record) -> Parts:
    path = os.fspath(record.source) if isinstance(record.source, str | os.PathLike) else record.name
    return tuple(path.replace(os.sep, "/").split("/"))


def _checksum(record: Record) -> str:
    """Empty for a file that cannot be read, which whoever encodes it will report."""
    with suppress(OSError):
        return hashlib.sha256(record.encoded()).hexdigest()[:16]
    return ""
