"""Which of a gallery's people a query shows, and fitting the thresholds for that on its own entries."""

import uuid
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from reid_zoo.codes import Codes
from reid_zoo.data.images import ImageSource
from reid_zoo.errors import ReidError
from reid_zoo.gallery.adding import with_pictures
from reid_zoo.gallery.entries import EntryRecord, Filter, Match
from reid_zoo.gallery.session import Session
from reid_zoo.gallery.store import Transaction
from reid_zoo.retrieval.calibration import Calibration, calibrate, sample_people
from reid_zoo.retrieval.identity import check_threshold, why_uncalibrated
from reid_zoo.retrieval.templates import POOLED, condition_of, pool_template, spread, template_distances
from reid_zoo.zoo.interface import ImageEncoder, OnError, readable_results

_CANDIDATES = 16  # the people whose entries rank best are compared by template
_CONFIDENT_PEOPLE = 10  # a confident match would still be one in a gallery this many times as large
_CONFIDENT_SHARE = 0.9  # or lies within this share of a threshold that was set by hand


@dataclass(frozen=True)
class Identification:
    """The answer to a query. The candidate is the person who comes nearest to matching, however far.

    Attributes:
        status: "match", "unknown" for a stranger, "enrolled" for a stranger who was added, "uncalibrated" if
            there is no threshold to decide by, or "unreadable".
        person: The person's name, after a match or an enrolment.
        nearest: The candidate's nearest entry.
        threshold: The largest `distance` that is a match.
        distance: The distance to the candidate's template, which pools their entries.
        added: How many entries were added, for a new person or a confident match.
    """

    status: Literal["match", "unknown", "enrolled", "uncalibrated", "unreadable"]
    person: str | None = None
    nearest: Match | None = None
    threshold: int | None = None
    distance: int | None = None
    added: int = 0

    def to_dict(self) -> dict[str, Any]:
        """Convert the answer for JSON.

        Returns:
            Its attributes by name.
        """
        return asdict(self) | {"nearest": self.nearest and self.nearest.to_dict()}


def identify(
    session: Session,
    crops: Sequence[ImageSource],
    records: Sequence[EntryRecord],
    *,
    track: bool,
    enrol: bool,
    update: bool,
    threshold: int | None,
    keep_crops: bool,
    on_error: OnError | None,
) -> list[Identification]:
    """Answer `Gallery.identify`. The `records` hold the crops' cameras and times."""
    cameras, writes = [record.camera for record in records], enrol or update
    if track:
        picked = spread(np.arange(len(crops)), POOLED).tolist()
        crops, records = [crops[i] for i in picked], [records[i] for i in picked]

    def identify_with(model: ImageEncoder) -> list[Identification]:
        calibration = session.calibration
        if threshold is not None and model.fingerprint != session.fingerprint:
            raise session.model_changed()
        decide = _Identifier(calibration, check_threshold(threshold, model.bits), enrol, update)
        if enrol and not decide.can_decide(cameras):
            raise ReidError(f"cannot tell strangers to enrol: {why_uncalibrated(calibration)}")
        codes = readable_results(model.encode_each(crops, [r.camera for r in records]), len(crops), on_error)

        def answer(positions: list[int]) -> Identification:
            if not all(position in codes for position in positions):
                return Identification("unreadable")
            query, batch = [records[i] for i in positions], np.array([codes[i] for i in positions])
            if writes:
                query = with_pictures(query, [crops[i] for i in positions], keep_crops)
            # Deciding and enrolling are one transaction, so two processes never enrol one stranger twice.
            with session.transaction(writes, model.fingerprint) as transaction:
                return decide(transaction, query, batch)

        return [answer(list(codes))] if track and crops else [answer([i]) for i in range(len(crops))]

    return session.with_model(identify_with)


class _Candidate(NamedTuple):
    nearest: Match
    distance: int
    threshold: int | None = None
    confident: float = -1  # the largest distance of a confident match

    @property
    def matches(self) -> bool:
        return self.threshold is not None and self.distance <= self.threshold


@dataclass(frozen=True)
class _Identifier:
    """The decision of `Gallery.identify`, whose arguments these are."""

    calibration: Calibration | None
    threshold: int | None = None
    enrol: bool = False
    update: bool = False

    def can_decide(self, cameras: Sequence[str | None]) -> bool:
        return self.threshold is not None or bool(
            self.calibration and all(map(self.calibration.covers, cameras))
        )

    def __call__(
        self, transaction: Transaction, records: Sequence[EntryRecord], codes: Codes
    ) -> Identification:
        """Who one person's images show."""
        candidates = self._candidates(transaction, [record.camera for record in records], codes)
        answer = Identification("unknown", threshold=self.threshold)
        if candidates:
            best = candidates[0]
            answer = Identification("unknown", None, best.nearest, best.threshold, best.distance)
        if not self.can_decide([record.camera for record in records]):
            return replace(answer, status="uncalibrated", threshold=None)
        if candidates and best.matches:
            answer = replace(answer, status="match", person=best.nearest.person)
            is_sure = best.distance <= best.confident and not any(other.matches for other in candidates[1:])
            if not (self.update and is_sure and best.nearest.distance):  # a stored picture adds nothing
                return answer
        elif self.enrol:
            answer = replace(answer, status="enrolled", person=f"person-{uuid.uuid4().hex[:12]}")
        else:
            return answer
        ids = transaction.insert([record._replace(person=answer.person) for record in records], codes)
        return replace(answer, added=len(ids))

    def _candidates(
        self, transaction: Transaction, cameras: Sequence[str | None], codes: Codes
    ) -> list[_Candidate]:
        """The likeliest people, best first."""
        count, nearest = max(_CANDIDATES // len(codes), 4), dict[str, Match]()
        results = transaction.search(codes, count, Filter(named_only=True), True, True, True)
        for match in sorted((match for found in results for match in found), key=lambda m: m.distance):
            nearest.setdefault(str(match.person), match)
        fitted = self.calibration and self.calibration.templates
        if self.calibration and not fitted and self.threshold is None:
            # Calibration format 1 has thresholds only for the nearest entry.
            limit = self.calibration.threshold(len(transaction.select(Filter(named_only=True))) * len(codes))
            return [_Candidate(match, match.distance, limit) for match in nearest.values()]
        means, per_camera = (fitted.means, fitted.per_camera) if fitted else ({}, POOLED)
        query = pool_template(zip(cameras, codes[:, None], strict=True), means, per_camera)
        people, candidates = transaction.count_people(), []
        for name, sightings in _template_codes(transaction, nearest, per_camera).items():
            person, match = pool_template(sightings.items(), means, per_camera), nearest[name]
            # A picture that the gallery holds is its person's, however unlike their other pictures.
            distance = int(template_distances(query.vector, person.vector)) if match.distance else 0
            limits: tuple[Any, ...] = ()
            if self.threshold is not None:
                limits = self.threshold, _CONFIDENT_SHARE * self.threshold
            elif fitted:
                sizes = people, _CONFIDENT_PEOPLE * people
                limits = tuple(fitted.threshold(condition_of(query, person), size) for size in sizes)
            candidates.append(_Candidate(match, distance, *limits))
        return sorted(candidates, key=lambda c: (not c.matches, c.distance / max(c.threshold or 1, 1)))


def _template_codes(
    transaction: Transaction, people: Collection[str], per_camera: int
) -> dict[str, dict[str | None, Codes]]:
    """Each person's codes by camera. Templates are never stored, so they follow relabelling and erasing."""
    sightings, codes_of = transaction.sightings(people)
    picked = [spread(entries, per_camera) for entries in sightings.values()]
    codes, done = codes_of(np.concatenate([np.empty(0, np.intp), *picked])), 0
    found: dict[str, dict[str | None, Codes]] = defaultdict(dict)
    for (person, camera), entries in zip(sightings, picked, strict=True):
        found[person][camera] = codes[done : (done := done + len(entries))]
    return found


def calibrate_entries(transaction: Transaction, false_match_rate: float, source: str) -> Calibration:
    """Calibrate on the entries that have a person."""
    ids, people = transaction.people_of_entries()
    ids = ids[np.sort(np.concatenate(sample_people(people)))]
    codes, entries = transaction.codes(ids), transaction.entries(ids)
    names = [f"entry {entry.id}" + (f" ({entry.source})" if entry.source else "") for entry in entries]
    cameras = [entry.camera for entry in entries]
    return calibrate(codes, [entry.person for entry in entries], cameras, false_match_rate, source, names)
