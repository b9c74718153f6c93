"""What a model's card says it was trained on, and who in a data set it has therefore seen."""

import hashlib
from collections.abc import Iterable, Mapping
from typing import Any

from reid_zoo.data.records import BENCHMARKS, CUHK03, CUHK03_NP, Dataset, Record, by_person

_SAME_PEOPLE = {CUHK03_NP: CUHK03}  # both splits number their people from 0001 to 1467


def training_entry(dataset: Dataset, records: Iterable[Record]) -> dict[str, Any]:
    """An entry of `card["trained_on"]`, for a model trained on these records of the data set."""
    groups = by_person(records)
    entry: dict[str, Any] = {"dataset": dataset.name, "people": sorted(groups)}
    if dataset.name not in BENCHMARKS:
        # One checksum a person, so that the data is known again after it is renamed, copied or cut down.
        entry["checksums"] = sorted(_checksum(group[0]) for group in groups.values())
    return entry


def trained_people(card: Mapping[str, Any], dataset: Dataset) -> set[str]:
    """The people of a data set that the card's model was trained on."""
    records = dataset.records
    entries = card.get("trained_on", ())
    owners = {}
    if dataset.name not in BENCHMARKS and any("checksums" in entry for entry in entries):
        owners = {_checksum(record): record.person for record in records}
    seen: set[str] = set()
    for entry in entries:
        known = {owners[checksum] for checksum in entry.get("checksums", ()) if checksum in owners}
        names = {_SAME_PEOPLE.get(name, name) for name in (entry["dataset"], dataset.name)}
        if len(names) == 1 or (known and known <= set(entry["people"])):
            seen.update(entry["people"])
        seen.update(known)
    return seen & {record.person for record in records}


def _checksum(record: Record) -> str:
    return hashlib.sha256(record.encoded()).hexdigest()[:16]
