"""Which of a gallery's people a query shows, and fitting the thresholds for that on its own entries."""

import uuid
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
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
_QUERIES_AT_ONCE = 256  # in one transaction, for which writers wait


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

    def query_of(positions: list[int], codes: dict[int, Codes]) -> _Query:
        own = [records[i] for i in positions]
        own = with_pictures(own, [crops[i] for i in positions], keep_crops) if writes else own
        return _Query(own, np.array([codes[i] for i in positions]))

    def identify_with(model: ImageEncoder) -> list[Identification]:
        calibration = session.calibration
        if threshold is not None and model.fingerprint != session.fingerprint:
            raise session.model_changed()
        decide = _Identifier(calibration, check_threshold(threshold, model.bits), enrol, update)
        if enrol and not decide.can_decide(cameras):
            raise ReidError(f"cannot tell strangers to enrol: {why_uncalibrated(calibration)}")
        codes = readable_results(model.encode_each(crops, [r.camera for r in records]), len(crops), on_error)

        queries = [list(codes)] if track and crops else [[position] for position in codes]
        # An answer that adds entries changes the next one, so it is decided alone.
        step, answers = 1 if writes else _QUERIES_AT_ONCE, dict[int, Identification]()
        for start in range(0, len(queries), step):
            batch = queries[start : start + step]
            asked = [query_of(positions, codes) for positions in batch]
            # Deciding and enrolling are one transaction, so two processes never enrol one stranger twice.
            with session.transaction(writes, model.fingerprint) as transaction:
                answers.update(zip((query[0] for query in batch), decide(transaction, asked), strict=True))
        if track:
            return list(answers.values())
        return [answers.get(position, Identification("unreadable")) for position in range(len(crops))]

    return session.with_model(identify_with)


class _Query(NamedTuple):
    """One person's images."""

    records: Sequence[EntryRecord]
    codes: Codes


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

    def __call__(self, transaction: Transaction, queries: Sequence[_Query]) -> list[Identification]:
        """Who each query shows. They share one search, so each must have equally many images."""
        found = zip(queries, self._candidates(transaction, queries), strict=True)
        return [self._answer(transaction, *query, candidates) for query, candidates in found]

    def _answer(
        self,
        transaction: Transaction,
        records: Sequence[EntryRecord],
        codes: Codes,
        candidates: list[_Candidate],
    ) -> Identification:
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

    def _candidates(self, transaction: Transaction, queries: Sequence[_Query]) -> Iterator[list[_Candidate]]:
        """For each query the likeliest people, best first."""
        nearest = _nearest_entries(transaction, queries)
        fitted = self.calibration and self.calibration.templates
        if self.calibration and not fitted and self.threshold is None:
            # Calibration format 1 has thresholds only for the nearest entry.
            pairs = len(transaction.select(Filter(named_only=True))) * len(queries[0].codes)
            limit = self.calibration.threshold(pairs)
            yield from ([_Candidate(m, m.distance, limit) for m in own.values()] for own in nearest)
            return
        means, per_camera = (fitted.means, fitted.per_camera) if fitted else ({}, POOLED)
        sightings = _template_codes(transaction, set[str]().union(*nearest), per_camera)
        templates = {name: pool_template(own.items(), means, per_camera) for name, own in sightings.items()}
        people, order = transaction.count_people(), {name: place for place, name in enumerate(templates)}
        for (records, codes), own in zip(queries, nearest, strict=True):
            cameras, candidates = [record.camera for record in records], []
            query = pool_template(zip(cameras, codes[:, None], strict=True), means, per_camera)
            for name in sorted(own, key=order.__getitem__):
                person, match = templates[name], own[name]
                # A picture that the gallery holds is its person's, however unlike their other pictures.
                distance = int(template_distances(query.vector, person.vector)) if match.distance else 0
                limits: tuple[Any, ...] = ()
                if self.threshold is not None:
                    limits = self.threshold, _CONFIDENT_SHARE * self.threshold
                elif fitted:
                    sizes = people, _CONFIDENT_PEOPLE * people
                    limits = tuple(fitted.threshold(condition_of(query, person), size) for size in sizes)
                candidates.append(_Candidate(match, distance, *limits))
            yield sorted(candidates, key=lambda c: (not c.matches, c.distance / max(c.threshold or 1, 1)))


def _nearest_entries(transaction: Transaction, queries: Sequence[_Query]) -> list[dict[str, Match]]:
    """For each query, the nearest entry of each of the people who rank best for one of its images."""
    images, codes = len(queries[0].codes), np.concatenate([query.codes for query in queries])
    results = transaction.search(
        codes, max(_CANDIDATES // images, 4), Filter(named_only=True), True, True, True
    )
    nearest: list[dict[str, Match]] = [{} for _ in queries]
    for own, start in zip(nearest, range(0, len(codes), images), strict=True):
        matches = (match for found in results[start : start + images] for match in found)
        for match in sorted(matches, key=lambda match: match.distance):
            own.setdefault(str(match.person), match)
    return nearest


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
