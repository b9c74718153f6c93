"""The people of a gallery as `link` sees them, so that each keeps one id from run to run."""

import math
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from reid_zoo.codes import Codes
from reid_zoo.gallery.entries import EntryRecord
from reid_zoo.gallery.gallery import Gallery
from reid_zoo.grouping.tracks import Track

_RECENT = 16  # so many of a person's entries under one camera stand for them
_LINKED = re.compile(r"linked-([1-9]\d*)")


class Sighting(NamedTuple):
    """A known person under one camera."""

    person: str
    camera: str | None
    codes: Codes


class Roster:
    """A gallery's named people, as they were when this was made. `restore` overlooks what was erased."""

    def __init__(self, gallery: Gallery, tracks: list[Track], restore: bool) -> None:
        self._gallery, self._restore = gallery, restore
        entries, codes = gallery.named_codes()
        rows: dict[tuple[str, str | None], list[int]] = {}
        self._held: dict[tuple[str, bytes], str] = {}
        for row, entry in enumerate(entries):
            rows.setdefault((str(entry.person), entry.camera), []).append(row)
            if entry.source and "#" in entry.source:
                self._held[Path(entry.source).name, bytes(codes[row])] = str(entry.person)
        self.sightings = [Sighting(*key, codes[own[-_RECENT:]]) for key, own in rows.items()]
        with gallery._session.transaction() as transaction:
            self._erased = transaction.erased(() if restore else (d for t in tracks for d in t.digests))

    def was_erased(self, track: Track) -> bool:
        """Whether an earlier run stored crops of the track, and all of those have been erased."""
        return not self._erased.isdisjoint(track.digests) and not any(map(self._held.get, _keys(track)))

    def person_of(self, track: Track) -> str | None:
        """Who a track is, if an earlier run stored these very crops."""
        people = {self._held.get(key) for key in self._not_erased(track).values()}
        return people.pop() if len(people) == 1 else None

    def enrol(
        self, tracks: list[Track], groups: list[int], names: dict[int, str], starts: dict[str, float]
    ) -> list[tuple[int, str]]:
        """Store all the tracks or none, and return each one's id and name.

        Groups without one of the `names` are new. `starts` has each sequence's time in Unix seconds, or NaN.
        """
        crops = [
            (group, track, position)
            for group, track in zip(groups, tracks, strict=True)
            for position, key in self._not_erased(track).items()
            if group not in names or key not in self._held
        ]
        # A new person is named after their first entry, whose id the gallery never gives again.
        firsts: dict[int, tuple[int, Track, int]] = {}
        for crop in crops:
            if crop[0] not in names:
                firsts.setdefault(crop[0], crop)
        crops = [*firsts.values(), *(crop for crop in crops if crop is not firsts.get(crop[0]))]
        with self._gallery._session.transaction(True, self._gallery.fingerprint) as transaction:
            numbered = enumerate(firsts, transaction.meta["last_id"] + 1)
            names = names | {group: f"linked-{id}" for id, group in numbered}
            records = [_record(track, at, names[group], starts) for group, track, at in crops]
            transaction.insert(records, np.array([track.codes[at] for _, track, at in crops]))
            if self._restore:
                transaction.set_erased((track.digests[at] for _, track, at in crops), erased=False)
        ids = self._ids({names[group] for group in groups})
        return [(ids[names[group]], names[group]) for group in groups]

    def _not_erased(self, track: Track) -> dict[int, tuple[str, bytes]]:
        """The keys of the track's crops by their positions, less those that were erased."""
        keys = enumerate(_keys(track))
        return {at: key for at, key in keys if key in self._held or track.digests[at] not in self._erased}

    def _ids(self, names: set[str]) -> dict[str, int]:
        """The number in a name that `link` gave. Anybody else has the id of their oldest entry."""
        ids = {name: int(match[1]) for name in self._gallery.people() if (match := _LINKED.fullmatch(name))}
        taken = set(ids.values())
        entries = self._gallery.entries(people=names - ids.keys())
        for entry in sorted(entries, key=lambda entry: entry.id in taken):
            ids.setdefault(str(entry.person), entry.id)
        return ids


def _record(track: Track, position: int, person: str, starts: dict[str, float]) -> EntryRecord:
    """With its digest, the gallery remembers a crop's erasure as it does a file's."""
    sequence, row = track.sequence, track.chosen[position]
    elapsed = max(int(sequence.rows.frames[row]) - 1, 0) / (sequence.footage.rate or math.nan)
    return EntryRecord(
        person,
        sequence.camera,
        starts[sequence.name] + elapsed,
        tuple(sequence.rows.boxes[row].tolist()),
        _source(track, position),
        track.digests[position],
        crop=track.crops[position],
    )


def _source(track: Track, position: int) -> str:
    footage = track.sequence.footage.path.absolute()
    return f"{footage}#{track.sequence.rows.frames[track.chosen[position]]}"


def _keys(track: Track) -> list[tuple[str, bytes]]:
    """What stored crops are recognised by, even after their video has moved to another folder."""
    return [(Path(_source(track, at)).name, bytes(code)) for at, code in enumerate(track.codes)]
