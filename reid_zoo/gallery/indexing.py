"""Bringing a gallery up to date with files, in steps that an interrupted run does not repeat."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from reid_zoo.codes import binarize
from reid_zoo.data.cameras import camera_name
from reid_zoo.data.images import as_file
from reid_zoo.data.labels import clean
from reid_zoo.errors import ImageError
from reid_zoo.gallery.additions import Additions
from reid_zoo.gallery.entries import Entry, Time, from_seconds, to_seconds
from reid_zoo.gallery.pictures import Origin, origin_of
from reid_zoo.gallery.store import Store
from reid_zoo.gallery.tables import Tables
from reid_zoo.progress import track
from reid_zoo.retrieval.labelling import File
from reid_zoo.zoo.interface import ImageEncoder

STEP = 256
FILE_TIME = "file"


@dataclass
class IndexReport:
    added: int = 0
    updated: int = 0
    unchanged: int = 0
    failed: list[str] = field(default_factory=list)  # a message that names each bad image


@dataclass
class _Candidate:
    file: File
    origin: Origin
    seconds: float

    def inherit(self, entry: Entry, origin: Origin) -> None:
        """Keep what the gallery knows about the same picture, wherever this run says nothing."""
        path, person, camera = self.file
        if person is None or (entry.person and not origin.named_by_index):
            person, self.origin = entry.person, self.origin._replace(named_by_index=origin.named_by_index)
        self.file = File(path, person, camera or entry.camera)
        self.origin = self.origin._replace(box=origin.box, crop=self.origin.crop or origin.crop)
        self.seconds = to_seconds(entry.time) if math.isnan(self.seconds) else self.seconds


def index_files(
    store: Store, model: ImageEncoder, files: Sequence[File], time: Time | None, keep_crops: bool
) -> IndexReport:
    report = IndexReport()
    with track(None, "indexing", total=len(files), unit="image") as bar:
        for start in range(0, len(files), STEP):
            candidates = []
            for file in files[start : start + STEP]:
                try:
                    candidates.append(_inspect(file, time, keep_crops))
                except ImageError as error:
                    report.failed.append(str(error))
            _index_step(store, model, candidates, report)
            bar.update(min(STEP, len(files) - start))
    store.sweep()
    return report


def _inspect(file: File, time: Time | None, keep_crop: bool) -> _Candidate:
    origin = origin_of(file.path)._replace(named_by_index=True)
    seconds = to_seconds(Path(file.path).stat().st_mtime if time == FILE_TIME else time)
    return _Candidate(file, origin._replace(crop=as_file(file.path)) if keep_crop else origin, seconds)


def _index_step(store: Store, model: ImageEncoder, candidates: list[_Candidate], report: IndexReport) -> None:
    with store.open() as tables:
        due = [candidate for candidate in candidates if not _is_current(tables, candidate)]
    report.unchanged += len(candidates) - len(due)
    if not due:
        return
    results = list(model.embed_each([c.file.path for c in due], [c.file.camera for c in due]))
    with store.open(write=True) as tables:
        codes, entering, stale = [], [], []
        for candidate, result in zip(due, results, strict=True):
            if isinstance(result, ImageError):
                report.failed.append(str(result))
            elif _is_current(tables, candidate):  # another process got there meanwhile
                report.unchanged += 1
            else:
                earlier = tables.ids_of_file(str(candidate.origin.source))
                stale += earlier
                report.updated += bool(earlier)
                report.added += not earlier
                codes.append(binarize(result))
                entering.append(candidate)
        if stale:
            tables.delete(np.concatenate([tables.row(id) for id in stale]))
        people, cameras = [c.file.person for c in entering], [c.file.camera for c in entering]
        times, origins = [c.seconds for c in entering], [c.origin for c in entering]
        tables.insert(Additions(people, cameras, times, origins, np.array(codes)))


def _is_current(tables: Tables, candidate: _Candidate) -> bool:
    """Whether the gallery has this very picture, with every label asked for."""
    ids = tables.ids_of_file(str(candidate.origin.source))
    origin = tables.origin(ids[-1]) if ids else None
    if origin is None or origin.digest != candidate.origin.digest:
        return False
    entry = tables.entries(tables.row(ids[-1]))[0]
    candidate.inherit(entry, origin)
    return (
        clean(candidate.file.person or "") == (entry.person or "")
        and camera_name(candidate.file.camera or "") == camera_name(entry.camera or "")
        and from_seconds(candidate.seconds) == entry.time
        and candidate.origin.crop == origin.crop
    )
