"""Bringing a gallery up to date with files, in steps that an interrupted run does not repeat.

A picture is known by its content. However many paths lead to it, it has one entry, which follows it.
"""

import logging
import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from reid_zoo.codes import Codes
from reid_zoo.data.cameras import camera_name
from reid_zoo.data.images import as_file
from reid_zoo.errors import ImageError
from reid_zoo.gallery.entries import Creator, EntryRecord, Priority, as_name
from reid_zoo.gallery.pictures import digest_of, is_intact, locate, this_host
from reid_zoo.gallery.session import Session
from reid_zoo.gallery.store import Transaction
from reid_zoo.gallery.times import Time, to_seconds
from reid_zoo.progress import track
from reid_zoo.retrieval.labelling import File
from reid_zoo.zoo.interface import ImageEncoder

logger = logging.getLogger(__name__)

STEP = 256
FILE_TIME = "file"

_Codes = dict[tuple[bytes | None, str | None], Codes]  # by digest and camera
_Crops = dict[bytes | None, bytes]  # by digest
_BLANK = EntryRecord(
    creator=Creator.INDEX, person_priority=Priority.GUESSED, camera_priority=Priority.GUESSED
)


@dataclass
class IndexReport:
    """What became of the files that were indexed. Each file counts once.

    Attributes:
        added: How many pictures got a new entry.
        updated: How many had changed, moved or been relabelled.
        unchanged: How many were in the gallery just as they are.
        failed: A message for each image that could not be read.
        copies: How many files were further paths to a picture that is counted already.
        erased: How many pictures were left out because they had been removed from the gallery.
    """

    added: int = 0
    updated: int = 0
    unchanged: int = 0
    failed: list[str] = field(default_factory=list)
    copies: int = 0
    erased: int = 0


class _Picture(NamedTuple):
    digest: bytes
    files: dict[str, File]  # by their full paths


class _Plan(NamedTuple):
    """What one picture needs. A new entry has the id None."""

    outcome: str  # a field of the report
    records: dict[int | None, EntryRecord]
    to_encode: list[int | None]
    outdated: list[int]  # entries of what its files held before


class Indexing:
    """One run over some files. It fails if the gallery is moved from `model` to another meanwhile."""

    def __init__(
        self,
        session: Session,
        model: ImageEncoder,
        time: Time | None,
        keep_crops: bool,
        restore: bool,
    ) -> None:
        self._session, self._model, self._keep_crops, self._restore = session, model, keep_crops, restore
        self._file_times = time == FILE_TIME
        self._seconds = None if time is None or self._file_times else to_seconds(time)
        self._report = IndexReport()
        self._pictures: dict[bytes, _Picture] = {}
        self._disputed: dict[bytes, list[str]] = {}

    def run(self, files: Sequence[File]) -> IndexReport:
        """Hash all the files, and then bring their entries up to date a step at a time."""
        # All are hashed first: only then can a file that moved be told from one that was overwritten.
        resolve = cache(Path.resolve)
        for file in track(files, "reading", unit="image"):
            try:
                digest = digest_of(file.path)
                picture = self._pictures.setdefault(digest, _Picture(digest, {}))
                picture.files[locate(file.path, resolve)] = file
            except ImageError as error:
                self._report.failed.append(str(error))
        pictures = list(self._pictures.values())
        with track(None, "indexing", total=len(pictures), unit="image") as bar:
            for start in range(0, len(pictures), STEP):
                self._step(step := pictures[start : start + STEP])
                bar.update(len(step))
        if self._disputed:
            logger.warning(
                "Pictures that are filed under two people got no person (%d); the first is %s",
                len(self._disputed),
                " and ".join(next(iter(self._disputed.values()))[:2]),
            )
        return self._report

    def _step(self, pictures: list[_Picture]) -> None:
        """Encoding happens between transactions, so the plans are made again before they are carried out."""
        codes: _Codes = {}
        crops: _Crops = {}
        while True:
            with self._session.transaction(True, self._model.fingerprint) as transaction:
                plans = self._plan_all(transaction, pictures)
                needed = [plan.records[id] for plan in plans for id in plan.to_encode]
                missing = [record for record in needed if (record.digest, record.camera) not in codes]
                if not missing:
                    self._carry_out(transaction, plans, codes, crops)
                    break
            failed = self._encode(missing, codes, crops)
            pictures = [picture for picture in pictures if picture.digest not in failed]
        for picture, plan in zip(pictures, plans, strict=True):
            setattr(self._report, plan.outcome, getattr(self._report, plan.outcome) + 1)
            self._report.copies += len(picture.files) - 1

    def _plan_all(self, transaction: Transaction, pictures: list[_Picture]) -> list[_Plan]:
        digests = {picture.digest for picture in pictures}
        known = transaction.with_files(digests, {path for picture in pictures for path in picture.files})
        if self._keep_crops:
            known = transaction.records(known, crops=True)
        erased = set() if self._restore else transaction.erased(digests)
        by_digest: dict[bytes | None, dict[int, EntryRecord]] = defaultdict(dict)
        overwritten = defaultdict(list)
        for id, record in known.items():
            by_digest[record.digest][id] = record
            is_indexed_here = record.creator == Creator.INDEX and record.host in (None, this_host())
            if is_indexed_here and record.digest not in self._pictures:
                overwritten[record.source].append(id)
        plans = []
        for picture in pictures:
            outdated = [
                id
                for path, file in picture.files.items()
                for id in overwritten.get(path, ())
                if not _would_lose_name(known[id], file)
            ]
            if entries := by_digest.get(picture.digest):
                plans.append(self._plan_known(picture, entries, outdated))
            elif picture.digest in erased:
                plans.append(_Plan("erased", {}, [], outdated))
            else:
                record = self._revised(_BLANK._replace(digest=picture.digest), picture)
                plans.append(_Plan("updated" if outdated else "added", {None: record}, [None], outdated))
        return plans

    def _plan_known(self, picture: _Picture, entries: dict[int, EntryRecord], outdated: list[int]) -> _Plan:
        plan, changed = _Plan("unchanged", {}, [], outdated), bool(outdated)
        for id, old in entries.items():
            new = old if old.creator == Creator.ADD else self._revised(old, picture)
            lacks_crop = self._keep_crops and old.crop is None and old.creator != Creator.ADD
            if new != old or lacks_crop:
                plan.records[id] = new
                changed |= lacks_crop or new.entry(id) != old.entry(id)
            if new.camera != old.camera or lacks_crop:  # an adapted model's codes depend on the camera
                plan.to_encode.append(id)
        return plan._replace(outcome="updated") if changed else plan

    def _revised(self, record: EntryRecord, picture: _Picture) -> EntryRecord:
        """The record with what this run says about its picture."""
        if record.source not in picture.files and not is_intact(record.source, record.digest):
            record = record._replace(source=next(iter(picture.files)), host=None)
        if record.creator != Creator.INDEX:
            return record
        person, person_priority = self._label(record, picture, "person")
        camera, camera_priority = self._label(record, picture, "camera")
        if camera and record.camera and camera_name(camera) == camera_name(record.camera):
            camera = record.camera
        seconds = record.seconds if self._seconds is None else self._seconds
        if self._file_times and math.isnan(seconds):  # copying a file changes its time
            seconds = to_seconds(Path(str(record.source)).stat().st_mtime)
        return record._replace(
            person=person,
            camera=camera,
            seconds=seconds,
            person_priority=person_priority,
            camera_priority=camera_priority,
        )

    def _label(self, record: EntryRecord, picture: _Picture, kind: str) -> tuple[str | None, Priority]:
        """The person or camera that the entry should have, and its priority."""
        stored, priority = getattr(record, kind), getattr(record, f"{kind}_priority")
        given = {path: file for path, file in picture.files.items() if getattr(file, f"{kind}_given")}
        offered = Priority.GIVEN if given else Priority.GUESSED
        claims = {path: as_name(getattr(file, kind)) for path, file in (given or picture.files).items()}
        if not given:
            claims = {path: label for path, label in claims.items() if label}
        is_about_a_copy = not given and stored and record.source not in picture.files
        if offered < priority or not claims or is_about_a_copy:
            return stored, priority
        if len(claims) > 1:  # a file says more about its picture than a link to it does
            claims = {path: label for path, label in claims.items() if not Path(path).is_symlink()} or claims
        labels = Counter(claims.values())
        if stored in labels:
            return stored, offered
        if len(labels) > 1 and kind == "person":
            self._disputed[picture.digest] = list({label: path for path, label in claims.items()}.values())
            return None, offered
        return labels.most_common(1)[0][0], offered

    def _encode(self, records: list[EntryRecord], codes: _Codes, crops: _Crops) -> set[bytes]:
        """Fill `codes` and `crops`, and return the digests of the pictures that cannot be read."""
        pictures = [self._pictures[record.digest or b""] for record in records]
        paths = [next(iter(picture.files.values())).path for picture in pictures]
        results, failed = self._model.encode_each(paths, [record.camera for record in records]), set()
        for record, picture, path, result in zip(records, pictures, paths, results, strict=True):
            if not isinstance(result, ImageError) and not is_intact(path, picture.digest):
                result = ImageError(f"{path} changed while it was being indexed; index it again")
            if not isinstance(result, ImageError):
                codes[picture.digest, record.camera] = result
                if self._keep_crops:
                    crops[picture.digest] = as_file(path)
            elif picture.digest not in failed:
                failed.add(picture.digest)
                self._report.failed += [str(result).replace(path, f.path) for f in picture.files.values()]
        return failed

    def _carry_out(self, transaction: Transaction, plans: list[_Plan], codes: _Codes, crops: _Crops) -> None:
        new, new_codes, changed, changed_codes = [], [], {}, {}
        for plan in plans:
            for id, record in plan.records.items():
                record = record._replace(crop=crops.get(record.digest))
                if id is None:
                    new.append(record)
                    new_codes.append(codes[record.digest, record.camera])
                else:
                    changed[id] = record
                    if id in plan.to_encode:
                        changed_codes[id] = codes[record.digest, record.camera].tobytes()
        transaction.update(changed)
        transaction.set_codes(changed_codes)
        transaction.insert(new, np.array(new_codes))
        transaction.delete([id for plan in plans for id in plan.outdated])
        if self._restore:
            transaction.set_erased([record.digest for record in new if record.digest], erased=False)


def _would_lose_name(record: EntryRecord, file: File) -> bool:
    """Whether replacing the entry by its file's new picture would discard a name that the user gave."""
    if record.person is None or record.person_priority == Priority.GUESSED:
        return False
    return record.person_priority == Priority.MANUAL or record.person != as_name(file.person)
