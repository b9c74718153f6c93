"""A durable, searchable store of people's codes."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from reid_zoo.data.images import Images, ImageSource, list_images
from reid_zoo.errors import ImageError, ReidError
from reid_zoo.files import StrPath
from reid_zoo.gallery.additions import Additions
from reid_zoo.gallery.entries import Entry, Filter, Match, Time, Times
from reid_zoo.gallery.export import export
from reid_zoo.gallery.finder import Finder
from reid_zoo.gallery.indexing import IndexReport, index_files
from reid_zoo.gallery.pictures import Origin, recover
from reid_zoo.gallery.reencoding import Lost, Reencoding
from reid_zoo.gallery.store import Store
from reid_zoo.hamming.distances import as_codes, check_count
from reid_zoo.retrieval import identity
from reid_zoo.retrieval.calibration import FALSE_MATCH_RATE, Calibration
from reid_zoo.retrieval.frames import crop_boxes, encode_track
from reid_zoo.retrieval.labelling import File, list_files
from reid_zoo.zoo.encoder import Encoder
from reid_zoo.zoo.interface import ImageEncoder, Label, Labels
from reid_zoo.zoo.registry import DEFAULT_MODEL, as_encoder

Model = ImageEncoder | StrPath

_QUERIES_PER_TRANSACTION = 256  # writers wait for no more than this
_FRAMES_PER_TRACK = 8


class Gallery:
    """One SQLite file of codes and labels, with a copy of the model that made them.

    Any number of threads and processes may use it at once; each waits up to `timeout` seconds for the others.
    With `keep_crops`, what this object adds is stored with its picture.
    """

    def __init__(
        self,
        path: StrPath,
        model: Model | None = None,
        *,
        create: bool = True,
        keep_crops: bool = False,
        timeout: float = 120,
    ) -> None:
        def first_model() -> ImageEncoder:
            nonlocal model
            model = as_encoder(DEFAULT_MODEL if model is None else model)
            return model

        self._store = Store(path, first_model if create else None, timeout)
        self._finder = Finder()
        self.path, self.keep_crops = self._store.path, keep_crops
        with self._store.open() as tables:
            name, has_copy = tables.get("model"), tables.get("has_copy")
        if model is None or (has_copy and model == name and not Path(name, "config.json").exists()):
            return
        self.model = as_encoder(model)
        self._check_fingerprint(self.model.fingerprint)

    @cached_property
    def model(self) -> ImageEncoder:
        with self._store.open() as tables:
            files, name = tables.model_files(), tables.get("model")
        if not files:
            raise ReidError(
                f"{self.path} has no copy of the served model {name}; give that model again (--model)"
            )
        return Encoder(files, f"the model in {self.path}")

    @property
    def fingerprint(self) -> str:
        return self._store.fingerprint

    def __len__(self) -> int:
        return int(self._get("size"))

    def __enter__(self) -> "Gallery":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Gallery({str(self.path)!r}, model={self._get('model')!r}, entries={len(self)})"

    def close(self) -> None:
        """Free the codes held in memory. Nothing is lost without it: no file stays open between calls."""
        self._finder = Finder()

    def preload(self) -> None:
        """Load the codes into memory now, which otherwise the second search does."""
        with self._store.open() as tables:
            self._finder.load(tables).search(np.zeros(tables.get("bits") // 8, np.uint8))

    def add(
        self,
        images: Images,
        person: Labels = None,
        camera: Labels = None,
        *,
        time: Times = None,
        box: ArrayLike | None = None,
        source: Labels = None,
    ) -> list[int]:
        """Add all of these crops or none, and return their ids. Each label is one for all or one per image.

        `box` records where a crop lay in its frame. `source` describes an image that is no file.
        """
        sources = list_images(images)
        new = Additions.labelled(len(sources), person, camera, time, box, source)
        return self._insert(new.encoded(self.model, sources, self.keep_crops))

    def add_frame(
        self,
        frame: ImageSource,
        boxes: ArrayLike,
        person: Labels = None,
        camera: Labels = None,
        *,
        bgr: bool = False,
        time: Times = None,
        source: Labels = None,
    ) -> list[int]:
        """Add what lies in each box (left, top, right, bottom). `bgr` is for an array from OpenCV."""
        crops = crop_boxes(frame, boxes, bgr)
        new = Additions.labelled(len(crops), person, camera, time, boxes, source)
        return self._insert(new.encoded(self.model, crops, self.keep_crops, frame))

    def add_codes(
        self,
        codes: ArrayLike,
        fingerprint: str,
        person: Labels = None,
        camera: Labels = None,
        *,
        time: Times = None,
        box: ArrayLike | None = None,
        source: Labels = None,
    ) -> list[int]:
        """Add codes made elsewhere, by the model with this fingerprint."""
        self._check_fingerprint(str(fingerprint))
        codes = as_codes(codes, self._get("bits"))
        return self._insert(
            replace(Additions.labelled(len(codes), person, camera, time, box, source), codes=codes)
        )

    def index(
        self,
        paths: StrPath | Iterable[StrPath],
        person: Label = None,
        camera: Label = None,
        *,
        time: Time | None = None,
        labels: bool | None = None,
    ) -> IndexReport:
        """Add the files that are new or changed, with labels from their names; bad ones are only reported.

        `time="file"` takes each file's time of modification. For `labels`, see `list_files`.
        """
        files = list_files([paths] if isinstance(paths, str | os.PathLike) else paths, labels, person, camera)
        return self.index_files(files, time)

    def index_files(self, files: Sequence[File], time: Time | None = None) -> IndexReport:
        return index_files(self._store, self.model, files, time, self.keep_crops)

    def search(
        self, images: Images, k: int = 10, camera: Labels = None, *, pool: str | None = None, **options: Any
    ) -> list[list[Match]]:
        """The k nearest entries of each image, or of all as one query if `pool` is "mean" or "max".

        `camera` is the one that took the images. `options` are the filters and choices of `search_codes`.
        """
        model = self.model
        codes = (
            model.encode(images, camera=camera) if pool is None else encode_track(model, images, pool, camera)
        )
        return self.search_codes(codes, k, **options)

    def search_codes(
        self,
        codes: ArrayLike,
        k: int = 10,
        *,
        cameras: Labels = None,
        people: Labels = None,
        since: Time | None = None,
        until: Time | None = None,
        per_person: bool = False,
        exact: bool = True,
    ) -> list[list[Match]]:
        """Filters apply before the top k. `per_person` gives each person's nearest entry only."""
        codes, k = as_codes(codes, self._get("bits")), check_count(k, "k")
        wanted, results = Filter(None, people, cameras, since, until), []
        for start in range(0, len(codes), _QUERIES_PER_TRANSACTION):
            with self._store.open() as tables:
                batch = codes[start : start + _QUERIES_PER_TRANSACTION]
                results += self._finder.find(tables, batch, k, wanted, per_person, exact)[0]
        return results

    @property
    def calibration(self) -> Calibration | None:
        """The gallery's own, which starts as that of its model."""
        stored = self._get("calibration")
        if not stored and "model" in vars(self):  # the model given may be calibrated since the copy was made
            return identity.calibration_of(self.model)
        return Calibration.from_dict(stored) if stored else None

    @calibration.setter
    def calibration(self, calibration: Calibration) -> None:
        with self._store.open(write=True) as tables:
            calibration.check_bits(tables.get("bits"))
            tables.set(calibration=calibration.to_dict())

    def calibrate(
        self, data: StrPath | None = None, false_match_rate: float = FALSE_MATCH_RATE
    ) -> Calibration:
        """Fit and store thresholds, on labelled `data` or else on the entries that have a person."""
        if data is not None:
            calibration = identity.calibrate_on(self.model, data, false_match_rate)
        else:
            with self._store.open() as tables:
                calibration = identity.calibrate_entries(tables, false_match_rate, self.path.name)
        self.calibration = calibration
        return calibration

    def identify(
        self,
        images: Images,
        camera: Labels = None,
        *,
        track: bool = False,
        enrol: bool = False,
        time: Times = None,
    ) -> list[identity.Identification]:
        """Who is in each image, or in all of them if they are one `track`. `enrol` adds strangers."""
        sources = list_images(images)
        new, calibration = Additions.labelled(len(sources), None, camera, time), self.calibration
        if enrol and not (calibration and all(map(calibration.covers, new.cameras))):
            raise ReidError(f"cannot tell strangers to enrol: {identity.why_uncalibrated(calibration)}")
        if track and len(sources) > _FRAMES_PER_TRACK:
            spread = np.linspace(0, len(sources) - 1, _FRAMES_PER_TRACK).round().astype(int).tolist()
            sources, new = [sources[i] for i in spread], new.take(spread)
        new = new.encoded(self.model, sources, self.keep_crops)
        results = []
        for query in [new] if track and sources else (new.take([i]) for i in range(len(sources))):
            # Deciding and enrolling are one transaction, so two processes never enrol one stranger twice.
            with self._store.open(write=enrol) as tables:
                results.append(identity.identify(self._finder, tables, query, calibration, enrol))
        return results

    def entries(
        self, ids: int | Iterable[int] | None = None, limit: int | None = None, **filters: Any
    ) -> list[Entry]:
        """The entries in the order of adding, chosen by `ids`, `people`, `cameras`, `since` and `until`."""
        with self._store.open() as tables:
            return tables.entries(tables.select(Filter(ids, **filters))[:limit])

    def people(self) -> list[str]:
        with self._store.open() as tables:
            return sorted(tables.names("person").values())

    def picture(self, id: int) -> ImageSource | None:
        """An entry's kept crop, or its file if that is still as it was."""
        with self._store.open() as tables:
            origin = tables.origin(int(id))
        try:
            return recover(origin or Origin())
        except ImageError:
            return None

    def info(self) -> dict[str, Any]:
        calibration = self.calibration
        with self._store.open() as tables:
            return {"path": str(self.path), "bytes": self.path.stat().st_size, **tables.summary()} | {
                "calibration": calibration and calibration.to_dict()
            }

    def label(self, person: str | None, ids: int | Iterable[int] | None = None, people: Labels = None) -> int:
        """Give some entries, or all of some people, to `person`. Returns how many there were."""
        with self._store.open(write=True) as tables:
            chosen = tables.select(_some(Filter(ids, people)))
            tables.relabel(chosen, person)
        return len(chosen)

    def remove(
        self,
        ids: int | Iterable[int] | None = None,
        person: Labels = None,
        *,
        older_than: timedelta | None = None,
        before: Time | None = None,
    ) -> int:
        """Erase the entries that meet every condition given, and return how many there were.

        An entry with no time is as old as its adding. The file is rebuilt, so remove in batches.
        """
        if older_than is not None:
            if before is not None or not isinstance(older_than, timedelta) or older_than < timedelta(0):
                raise ReidError("give an age as older_than=timedelta(days=30), or else a time as before=")
            before = datetime.now(UTC).timestamp() - older_than.total_seconds()
        with self._store.open(write=True) as tables:
            chosen = tables.select(_some(Filter(ids, person, expired_by=before)))
            tables.delete(chosen)
        if len(chosen):
            self.close()
        self._store.sweep()
        return len(chosen)

    def reencode(self, model: Model, drop_missing: bool = False) -> Lost:
        """Move to another model, keeping ids and labels. Returns what `drop_missing` allowed it to drop."""
        encoder = as_encoder(model)
        lost = Reencoding(self._store, encoder, drop_missing).run()
        self.model = encoder
        self.close()
        self._store.sweep()
        return lost

    def export(self, path: StrPath) -> int:
        """Write the entries as .npz, .npy, .csv or .faiss, and return how many there are."""
        if Path(path).resolve() == self.path:
            raise ReidError(f"{path} is the gallery itself; export to another name")
        with self._store.open() as tables:
            return export(tables, path)

    def _get(self, key: str) -> Any:
        with self._store.open() as tables:
            return tables.get(key)

    def _check_fingerprint(self, fingerprint: str) -> None:
        if fingerprint != self.fingerprint:
            raise ReidError(
                f"{self.path} holds codes of {self._get('model')} ({self.fingerprint[:12]}), not of this "
                f"model ({fingerprint[:12]}); leave it out, or move to it with `reid-zoo gallery reencode`"
            )

    def _insert(self, new: Additions) -> list[int]:
        with self._store.open(write=True) as tables:
            return tables.insert(new)


def _some(wanted: Filter) -> Filter:
    if wanted.allows_all:
        raise ReidError("say which entries: by id, by person or, to remove them, by age")
    return wanted
