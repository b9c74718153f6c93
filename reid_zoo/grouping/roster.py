"""The people of a gallery as `link` sees them, so that each keeps one id from run to run."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from reid_zoo.codes import Codes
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
    """A gallery's named people, as they were when this was made."""

    def __init__(self, gallery: Gallery) -> None:
        self._gallery = gallery
        entries, codes = gallery.named_codes()
        rows: dict[tuple[str, str | None], list[int]] = {}
        self._held: dict[tuple[str, bytes], str] = {}
        for row, entry in enumerate(entries):
            rows.setdefault((str(entry.person), entry.camera), []).append(row)
            if entry.source and "#" in entry.source:
                self._held[Path(entry.source).name, bytes(codes[row])] = str(entry.person)
        self.sightings = [Sighting(*key, codes[own[-_RECENT:]]) for key, own in rows.items()]

    def person_of(self, track: Track) -> str | None:
        """Who a track is, if an earlier run stored these very crops."""
        people = [self._held.get(key) for key in _keys(track)]
        return people[0] if len(set(people)) == 1 else None

    def enrol(self, tracks: list[Track], groups: list[int], names: dict[int, str]) -> list[tuple[int, str]]:
        """Store the tracks, and return each one's id and name. Groups without one of the `names` are new."""
        crops = [
            (group, track, position)
            for group, track in zip(groups, tracks, strict=True)
            for position, key in enumerate(_keys(track))
            if group not in names or key not in self._held
        ]
        # A new person is named after their first entry, whose id the gallery never gives again.
        firsts: dict[int, tuple[int, Track, int]] = {}
        for crop in crops:
            if crop[0] not in names:
                firsts.setdefault(crop[0], crop)
        names = dict(names)
        for group, id in zip(firsts, self._add(list(firsts.values()), names), strict=True):
            names[group] = f"linked-{id}"
            self._gallery.label(names[group], id)
        self._add([crop for crop in crops if crop is not firsts.get(crop[0])], names)
        ids = self._ids({names[group] for group in groups})
        return [(ids[names[group]], names[group]) for group in groups]

    def _add(self, crops: list[tuple[int, Track, int]], names: dict[int, str]) -> list[int]:
        if not crops:
            return []
        return self._gallery.add_codes(
            np.array([track.codes[at] for _, track, at in crops]),
            self._gallery.fingerprint,
            [names.get(group) for group, _, _ in crops],
            [track.sequence.camera for _, track, _ in crops],
            box=[track.sequence.rows.boxes[track.chosen[at]] for _, track, at in crops],
            source=[_source(track, at) for _, track, at in crops],
        )

    def _ids(self, names: set[str]) -> dict[str, int]:
        """The number in a name that `link` gave. Anybody else has the id of their oldest entry."""
        ids = {name: int(match[1]) for name in self._gallery.people() if (match := _LINKED.fullmatch(name))}
        taken = set(ids.values())
        entries = self._gallery.entries(people=names - ids.keys())
        for entry in sorted(entries, key=lambda entry: entry.id in taken):
            ids.setdefault(str(entry.person), entry.id)
        return ids


def _source(track: Track, position: int) -> str:
    footage = track.sequence.footage.path.absolute()
    return f"{footage}#{track.sequence.rows.frames[track.chosen[position]]}"


def _keys(track: Track) -> list[tuple[str, bytes]]:
    """What stored crops are recognised by, even after their video has moved to another folder."""
    return [(Path(_source(track, at)).name, bytes(code)) for at, code in enumerate(track.codes)]
