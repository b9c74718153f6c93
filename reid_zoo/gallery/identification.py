"""Which of a gallery's people a query shows, and fitting the thresholds for that on its own entries."""

import uuid
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal

import numpy as np

from reid_zoo.codes import Codes
from reid_zoo.gallery.entries import Filter, Match, Record
from reid_zoo.gallery.store import Transaction
from reid_zoo.retrieval.calibration import Calibration, calibrate, sample_people


@dataclass(frozen=True)
class Identification:
    status: Literal["match", "unknown", "enrolled", "uncalibrated", "unreadable"]
    person: str | None = None  # only after a match or an enrolment
    nearest: Match | None = None  # the nearest entry that has a person, however far
    threshold: int | None = None

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"nearest": self.nearest and self.nearest.to_dict()}


def identify(
    transaction: Transaction,
    records: Sequence[Record],
    codes: Codes,
    calibration: Calibration | None,
    enrol: bool,
) -> Identification:
    """Who one person's images show. Each of them is one more chance of a false match with each entry."""
    results, entries = transaction.search(codes, 1, Filter(named_only=True))
    nearest = min((match for matches in results for match in matches), key=lambda m: m.distance, default=None)
    if calibration is None or not all(calibration.covers(record.camera) for record in records):
        return Identification("uncalibrated", None, nearest)
    threshold = calibration.threshold(entries * len(codes))
    if nearest is not None and nearest.distance <= threshold:
        return Identification("match", nearest.person, nearest, threshold)
    if not enrol:
        return Identification("unknown", None, nearest, threshold)
    name = f"person-{uuid.uuid4().hex[:12]}"
    transaction.insert([record._replace(person=name) for record in records], codes)
    return Identification("enrolled", name, nearest, threshold)


def calibrate_entries(transaction: Transaction, false_match_rate: float, source: str) -> Calibration:
    """Calibrate on the entries that have a person."""
    ids, people = transaction.people_of_entries()
    ids = ids[np.sort(np.concatenate(sample_people(people)))]
    codes = np.concatenate([codes[np.isin(held, ids)] for held, codes in transaction.scan()])
    entries = transaction.entries(ids)
    names = [f"entry {entry.id}" + (f" ({entry.source})" if entry.source else "") for entry in entries]
    cameras = [entry.camera for entry in entries]
    return calibrate(codes, [entry.person for entry in entries], cameras, false_match_rate, source, names)
