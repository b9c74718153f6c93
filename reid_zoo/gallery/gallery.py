"""A durable, searchable store of people's codes."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import timedelta
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from reid_zoo.codes import Codes, binarize
from reid_zoo.codes import pool as pool_embeddings
from reid_zoo.data.cameras import find_cameras
from reid_zoo.data.images import Images, ImageSource
from reid_zoo.errors import ImageError, ReidError
from reid_zoo.files import StrPath
from reid_zoo.gallery import pictures
from reid_zoo.gallery.copying import copy_all
from reid_zoo.gallery.entries import MAX_ID, Entry, Filter, Ids, Match, Priority, Record
from reid_zoo.gallery.erasing import choose, erase
from reid_zoo.gallery.export import export
from reid_zoo.gallery.idempotency import Addition
from reid_zoo.gallery.identification import Identification, Identifier, calibrate_entries
from reid_zoo.gallery.indexing import Indexing, IndexReport
from reid_zoo.gallery.locations import is_url
from reid_zoo.gallery.pictures import OnError
from reid_zoo.gallery.reencoding import Lost, Reencoding
from reid_zoo.gallery.sqlite.file import SQLiteStore
from reid_zoo.gallery.store import Header, Store, Transaction
from reid_zoo.gallery.times import Time, Times, expiry
from reid_zoo.hamming.distances import as_codes, check_count
from reid_zoo.locks import fork_safe_lock
from reid_zoo.retrieval.calibration import FALSE_MATCH_RATE, Calibration
from reid_zoo.retrieval.frames import crop_boxes
from reid_zoo.retrieval.identity import calibrate_on, calibration_of, check_threshold, why_uncalibrated
from reid_zoo.retrieval.labelling import File, list_files
from reid_zoo.retrieval.templates import POOLED, spread
from reid_zoo.zoo.encoder import Encoder
from reid_zoo.zoo.interface import ImageEncoder, Label, Labels, list_crops, per_image
from reid_zoo.zoo.probe import require_distinct_codes
from reid_zoo.zoo.registry import DEFAULT_MODEL, as_encoder

Model = ImageEncoder | StrPath
Result = TypeVar("Result")

_QUERIES_PER_TRANSACTION = 256  # writers wait for no more than this


class ModelChangedError(ReidError):
    """The gallery was re-encoded, so codes of its former model do not fit it."""


class NoSuchEntryError(ReidError):
    """The gallery has no entry with this id."""


class Gallery:
    """People's codes and labels, stored with a copy of the model that made them.

    Any number of threads and processes may use a gallery at once. If another one re-encodes it, this object
    carries on with the new model. It refuses only what the caller made for the former model: codes, a
    calibration or a threshold.

    Args:
        path: The gallery's file, or a `postgresql://` URL. Afterwards `self.path` opens it again, and
            prints without a password.
        model: A zoo name, a saved folder or an encoder. An existing gallery needs none.
        create: Whether to create a gallery that does not exist.
        keep_crops: Whether what this object adds is stored with its picture.
        timeout: How many seconds a call waits for other processes.

    Raises:
        ReidError: If it is no gallery, or holds the codes of another model.
        StoreError: From any call, if the file or the server cannot be used.

    Example:
        >>> gallery = Gallery("site.gallery", "fusion")
        >>> gallery.index("crops")
        >>> nearest = gallery.search("query.jpg", k=5)[0]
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
        self._store, self._timeout = _open_store(path, timeout), timeout
        self.path, self.keep_crops, self._created = self._store.location, keep_crops, False
        if not self._store.exists():
            if not create:
                name = path if isinstance(self.path, Path) else self.path
                raise ReidError(
                    f"there is no gallery {name}; make one: reid-zoo index IMAGES --gallery {name}"
                )
            model = first = _usable(DEFAULT_MODEL if model is None else model)
            self._created = self._store.create(lambda transaction: transaction.set_model(first))
        header = self._header()
        self._fingerprint = self._latest = header.fingerprint  # as the caller knows it, and as last seen
        self._models: dict[str, ImageEncoder] = {}  # by fingerprint
        self._loading = fork_safe_lock()
        is_own_name = (
            header.has_copy and model == header.model and not Path(header.model, "config.json").exists()
        )
        if model is not None and not is_own_name:
            encoder = as_encoder(model)
            self._check_fingerprint(encoder.fingerprint, header)
            self._models[encoder.fingerprint] = encoder

    @property
    def model(self) -> ImageEncoder:
        """The encoder that was given, or else the gallery's own copy, as of the latest call."""
        if (model := self._models.get(self._latest)) is not None:
            return model
        with self._loading:
            with self._transaction() as transaction:
                header = transaction.header()
                if (model := self._models.get(header.fingerprint)) is not None:
                    return model
                files = transaction.model_files()
            if not files:
                raise ReidError(
                    f"{self.path} has no copy of the served model {header.model}; "
                    "give that model again (--model)"
                )
            self._models = {header.fingerprint: (model := Encoder(files, f"the model in {self.path}"))}
        return model

    @property
    def fingerprint(self) -> str:
        """That of the model which the gallery had when this object opened it, or last re-encoded it.

        It does not follow another process's re-encoding, so that it never vouches for a former model's codes.
        `model.fingerprint` does.
        """
        return self._fingerprint

    def __len__(self) -> int:
        return self._header().size

    def __enter__(self) -> "Gallery":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Gallery({str(self.path)!r}, model={self._header().model!r}, entries={len(self)})"

    def close(self) -> None:
        """Free the codes held in memory and any idle connections. Nothing is lost without it."""
        self._store.unload()

    def discard_if_new(self) -> None:
        """Delete the gallery if this object created it and no entry was ever added, as after a failure."""
        if self._created:
            self._store.discard_if_unused()

    def preload(self, exact: bool = True) -> None:
        """Prepare now what searches with this `exact` would otherwise prepare when they first need it."""
        if not exact:
            self._store.prepare_shortlists()
        with self._transaction() as transaction:
            transaction.preload()

    def add(
        self,
        images: Images,
        person: Labels = None,
        camera: Labels = None,
        *,
        time: Times = None,
        box: ArrayLike | None = None,
        source: Labels = None,
        bgr: bool = False,
        xywh: bool = False,
        key: str | None = None,
    ) -> list[int]:
        """Add all of these crops or none. Each label is one for all the images or one for each.

        Args:
            images: A folder, or one or a list of: path, encoded bytes, PIL image, uint8 array.
            person: Who they show.
            camera: What took them. Without it, a file's camera is read from its name.
            time: When they were taken.
            box: Where each crop lay in its frame.
            source: A description of an image that is no file.
            bgr: Whether arrays have OpenCV's channel order.
            xywh: Whether boxes are left, top, width, height.
            key: An idempotency key, such as a UUID. If any process has added with it before, nothing is
                added and the ids of that add are returned, even if those entries were erased since.

        Returns:
            The new entries' ids.

        Raises:
            ImageError: If an image cannot be read.
            KeyReusedError: If `key` was used for other images, people, cameras or boxes.
        """
        crops, cameras = list_crops(images, camera, bgr)
        records = pictures.new_records(len(crops), person, cameras, time, box, source, xywh)
        return self._add(pictures.with_pictures(records, crops, self.keep_crops), crops, key)

    def add_frame(
        self,
        frame: ImageSource,
        boxes: ArrayLike,
        person: Labels = None,
        camera: Labels = None,
        *,
        bgr: bool = False,
        xywh: bool = False,
        time: Times = None,
        source: Labels = None,
        key: str | None = None,
    ) -> list[int | None]:
        """Add what lies in each box of a frame. Boxes are as for `crop_boxes`, and the rest as for `add`.

        Returns:
            An id for each box, or None for one that covers no pixel of the frame.
        """
        cut = crop_boxes(frame, boxes, bgr, xywh)
        camera = find_cameras([frame])[0] if camera is None else camera
        labelled = pictures.new_records(
            len(cut), person, camera, time, boxes, source, xywh, check_boxes=False
        )
        records = [record for record, crop in zip(labelled, cut, strict=True) if crop is not None]
        crops = [crop for crop in cut if crop is not None]
        ids = iter(self._add(pictures.with_pictures(records, crops, self.keep_crops, frame), crops, key))
        return [None if crop is None else next(ids) for crop in cut]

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
        xywh: bool = False,
        key: str | None = None,
    ) -> list[int]:
        """Add codes that were made elsewhere, with labels as for `add`, and return their ids.

        Raises:
            ReidError: If `fingerprint`, that of the model which made the codes, is not the gallery's.
        """
        self._check_fingerprint(str(fingerprint), header := self._header())
        codes = as_codes(codes, header.bits)
        records = pictures.new_records(len(codes), person, camera, time, box, source, xywh)
        addition = Addition(records, codes, key)
        with self._transaction(True, str(fingerprint)) as transaction:
            return addition.store(transaction, codes)

    def index(
        self,
        paths: StrPath | Iterable[StrPath],
        person: Label = None,
        camera: Label = None,
        *,
        time: Time | None = None,
        labels: bool | None = None,
        pattern: str | None = None,
        restore: bool = False,
    ) -> IndexReport:
        """Add new pictures, follow those that moved, and update labels. What `add` made is left alone.

        Args:
            paths: Folders, image files and tables.
            person: The person in all the images, in place of what their paths say.
            camera: Their camera, likewise.
            time: When they were taken, or "file" for each file's time of modification.
            labels: Whether paths name people. By default they do where that is beyond doubt.
            pattern: How to read paths, such as "{camera}/{person}_*".
            restore: Whether to add pictures again that `remove` erased.

        Returns:
            What became of the files. A bad image is reported there, and the rest go in.

        Raises:
            ReidError: If a path does not exist or holds no images.
        """
        paths = [paths] if isinstance(paths, str | os.PathLike) else paths
        files = list_files(paths, labels, person, camera, pattern)
        if labels:  # asked for, so they overrule an earlier `labels=False`
            files = [replace(file, person_given=True) if file.person else file for file in files]
        return self.index_files(files, time, restore=restore)

    def index_files(
        self, files: Sequence[File], time: Time | None = None, restore: bool = False
    ) -> IndexReport:
        """`index`, for rows from `list_files`."""

        def index_with(model: ImageEncoder) -> IndexReport:
            write = partial(self._transaction, True, model.fingerprint)
            return Indexing(write, model, time, self.keep_crops, restore).run(files)

        return self._with_model(index_with)

    def search(
        self,
        images: Images,
        k: int = 10,
        camera: Labels = None,
        *,
        pool: str | None = None,
        bgr: bool = False,
        on_error: OnError | None = None,
        **options: Any,
    ) -> list[list[Match]]:
        """Find the entries nearest to each image.

        Args:
            images: The queries, as for `add`.
            k: How many entries to find for each.
            camera: What took the queries. Without it, a file's camera is read from its name.
            pool: "mean" or "max" makes one query of all the images.
            bgr: Whether arrays have OpenCV's channel order.
            on_error: Called with an unreadable query's position and error, in place of a logged warning.
            **options: The filters and choices of `search_codes`.

        Returns:
            For each query its matches, best first. An unreadable query has none.

        Raises:
            ImageError: If no query can be read.
        """
        crops, cameras = list_crops(images, camera, bgr)

        def search_with(model: ImageEncoder) -> list[list[Match]]:
            if pool is not None:
                embeddings = pictures.embed_queries(model, crops, cameras, on_error, np.asarray)
                code = binarize(pool_embeddings(np.array(list(embeddings.values())), pool))
                return self._search(model.fingerprint, code, k, **options)
            codes = pictures.embed_queries(model, crops, cameras, on_error, binarize)
            batch = np.array(list(codes.values()), np.uint8).reshape(-1, model.bits // 8)
            found = dict(zip(codes, self._search(model.fingerprint, batch, k, **options), strict=True))
            return [found.get(position, []) for position in range(len(crops))]

        return self._with_model(search_with)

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
        fair: bool = True,
        fingerprint: str | None = None,
    ) -> list[list[Match]]:
        """Find the entries nearest to each code. Filters apply before the top k.

        Args:
            codes: Packed codes of the gallery's model.
            k: How many entries to find for each.
            cameras: Only entries from these cameras.
            people: Only entries of these people.
            since: Only entries from this time on.
            until: Only entries before this time.
            per_person: Only each person's nearest entry.
            exact: False rescores a shortlist, which is faster but can miss a neighbour.
            fair: Whether to allow for how near each camera's entries lie to the query as a whole.
                False ranks by `distance` alone.
            fingerprint: That of the model which made the codes. By default it is `self.fingerprint`.

        Returns:
            For each code its matches, best first.

        Raises:
            ModelChangedError: If the gallery now holds the codes of another model.
        """
        filters: dict[str, Any] = {"cameras": cameras, "people": people, "since": since, "until": until}
        return self._search(fingerprint or self._fingerprint, codes, k, per_person, exact, fair, **filters)

    def similar(self, id: int, k: int = 10, **options: Any) -> list[Match]:
        """Search with an entry's stored code, which needs neither its picture nor the model.

        Args:
            id: The entry.
            k: How many entries to find.
            **options: The filters and choices of `search_codes`.

        Returns:
            The matches, best first. The entry itself is among them, at distance 0, if it passes the filters.

        Raises:
            NoSuchEntryError: If there is no such entry.
        """
        while True:
            with self._transaction() as transaction:
                code = transaction.codes(transaction.select(Filter([id])))
                fingerprint = transaction.header().fingerprint
            if not len(code):
                raise NoSuchEntryError(f"there is no entry {id}; see `reid-zoo gallery list`")
            with suppress(ModelChangedError):
                return self._search(fingerprint, code, k, **options)[0]

    @property
    def calibration(self) -> Calibration | None:
        """The gallery's own, which starts as that of its model."""
        if stored := self._header().calibration:
            return Calibration.from_dict(stored)
        given = self._models.get(self._latest)  # it may have been calibrated since the copy was made
        return None if given is None else calibration_of(given)

    @calibration.setter
    def calibration(self, calibration: Calibration) -> None:
        self._set_calibration(calibration, self._fingerprint)

    def calibrate(
        self,
        data: StrPath | None = None,
        false_match_rate: float = FALSE_MATCH_RATE,
        pattern: str | None = None,
    ) -> Calibration:
        """Fit and store the thresholds that `identify` decides by.

        Args:
            data: Labelled images. Without them, the entries that have a person are used.
            false_match_rate: How often a stranger may be taken for anybody.
            pattern: How to read the paths in `data`, as for `index`.

        Returns:
            The calibration.

        Raises:
            ReidError: If there are too few labelled people.
        """
        with self._transaction() as transaction:
            fingerprint = transaction.header().fingerprint
            if data is None:
                source = f"the entries of {self.path.name}"
                calibration = calibrate_entries(transaction, false_match_rate, source)
        if data is not None:
            calibration = calibrate_on(self.model, data, false_match_rate, pattern)
        self._set_calibration(calibration, fingerprint)
        return calibration

    def identify(
        self,
        images: Images,
        camera: Labels = None,
        *,
        track: bool = False,
        enrol: bool = False,
        update: bool | None = None,
        threshold: int | None = None,
        time: Times = None,
        bgr: bool = False,
        on_error: OnError | None = None,
    ) -> list[Identification]:
        """Say which of the gallery's people each image shows. Other arguments are as for `search`.

        Args:
            track: Whether all the images show one person, and so get one answer.
            enrol: Whether to add strangers under new names.
            update: Whether to add confident matches to their person, which improves that person's template.
                By default they are added when enrolling.
            threshold: The largest distance from a template that is a match, in place of the calibrated ones.
            time: When the images were taken, for those that are added.

        Returns:
            An answer for each image, or one for the track.

        Raises:
            ImageError: If no image can be read.
            ReidError: If asked to enrol with neither a threshold nor a calibration for these cameras.

        Example:
            >>> (answer,) = gallery.identify(track_crops, camera="c2", track=True, enrol=True)
            >>> answer.status, answer.person
        """
        crops, cameras = list_crops(images, camera, bgr)
        records = pictures.new_records(len(crops), None, cameras, time)
        if track:
            picked = spread(np.arange(len(crops)), POOLED).tolist()
            crops, records = [crops[i] for i in picked], [records[i] for i in picked]
        update = enrol if update is None else update

        def identify_with(model: ImageEncoder) -> list[Identification]:
            calibration, writes = self.calibration, enrol or update
            if threshold is not None and model.fingerprint != self._fingerprint:
                raise self._model_changed()
            decide = Identifier(calibration, check_threshold(threshold, model.bits), enrol, update)
            if enrol and not decide.can_decide(cameras):
                raise ReidError(f"cannot tell strangers to enrol: {why_uncalibrated(calibration)}")
            codes = pictures.embed_queries(model, crops, [r.camera for r in records], on_error, binarize)

            def answer(positions: list[int]) -> Identification:
                if not all(position in codes for position in positions):
                    return Identification("unreadable")
                query, batch = [records[i] for i in positions], np.array([codes[i] for i in positions])
                if writes:
                    query = pictures.with_pictures(query, [crops[i] for i in positions], self.keep_crops)
                # Deciding and enrolling are one transaction, so two processes never enrol one stranger twice.
                with self._transaction(writes, model.fingerprint) as transaction:
                    return decide(transaction, query, batch)

            return [answer(list(codes))] if track and crops else [answer([i]) for i in range(len(crops))]

        return self._with_model(identify_with)

    def entries(
        self, ids: Ids | None = None, limit: int | None = None, *, after: int | None = None, **filters: Any
    ) -> list[Entry]:
        """List entries in the order of adding.

        Args:
            ids: Only these entries.
            limit: The most to return.
            after: Only entries with a higher id. For the next page, give the last id of this one.
            **filters: `people`, `cameras`, `since` and `until`, as for `search_codes`.

        Returns:
            The entries. Pages neither repeat nor skip any, whatever is added or erased between them.
        """
        with self._transaction() as transaction:
            return transaction.entries(transaction.select(Filter(ids, after=after, **filters), _count(limit)))

    def named_codes(self) -> tuple[list[Entry], Codes]:
        """The entries that have a person, in the order of adding, and their codes.

        Raises:
            ModelChangedError: If another process has re-encoded the gallery.
        """
        with self._transaction(fingerprint=self._fingerprint) as transaction:
            ids = transaction.select(Filter(named_only=True))
            return transaction.entries(ids), transaction.codes(ids)

    def people(self, limit: int | None = None, *, after: str | None = None) -> list[str]:
        """The names of the people who have entries, sorted. The arguments are as for `entry_counts`."""
        return list(self.entry_counts(limit, after=after))

    def entry_counts(self, limit: int | None = None, *, after: str | None = None) -> dict[str, int]:
        """List people with their numbers of entries.

        Args:
            limit: The most people to return.
            after: Only names that sort after this. For the next page, give the last name of this one.

        Returns:
            Each name's number of entries, with the names sorted.
        """
        with self._transaction() as transaction:
            return transaction.people(_count(limit), after or "")

    def sightings(
        self, person: Label, limit: int | None = None, offset: int = 0, **filters: Any
    ) -> list[Entry]:
        """List where and when one person was seen.

        Args:
            person: Their name.
            limit: The most entries to return.
            offset: How many to pass over first.
            **filters: `cameras`, `since` and `until`, as for `search_codes`.

        Returns:
            Their entries, earliest first, and then those with no time. An unknown name has none.
        """
        wanted, page = Filter(people=[person], **filters), slice(_count(offset, "offset"), None)
        with self._transaction() as transaction:
            ids = transaction.select(wanted, by_time=True)[page][: _count(limit)].tolist()
            records = transaction.records(ids)
        return [records[id].entry(id) for id in ids]

    def picture(self, id: int) -> ImageSource | None:
        """An entry's kept crop, or its file if that is still as it was."""
        with self._transaction() as transaction:
            records = transaction.records([int(id)] if 0 < int(id) <= MAX_ID else [], crops=True)
        try:
            return pictures.recover(records.get(int(id), Record()))
        except ImageError:
            return None

    def info(self) -> dict[str, Any]:
        """The gallery's model, size, counts of labels and calibration."""
        calibration, size = self.calibration, self._store.size_in_bytes()
        with self._transaction() as transaction:
            header = transaction.header()
            return {
                "path": str(self.path),
                "bytes": size,
                **{key: getattr(header, key) for key in ("model", "bits", "fingerprint", "has_copy")},
                "entries": header.size,
                **transaction.summary(),
                "calibration": calibration and calibration.to_dict(),
            }

    def label(self, person: Label, ids: Ids | None = None, people: Labels = None) -> int:
        """Name entries, or rename or merge people. Indexing never changes such a name.

        Args:
            person: The name to give, or None for none.
            ids: Only these entries.
            people: Only these people's entries.

        Returns:
            How many entries there were.

        Raises:
            ReidError: If no entries are chosen, or one of several `people` matches nobody.
        """
        (name,), wanted = per_image(person, 1, "person"), Filter(ids, people)
        with self._transaction(write=True) as transaction:
            records = transaction.records(choose(transaction, wanted))
            transaction.update(
                {id: r._replace(person=name, person_priority=Priority.MANUAL) for id, r in records.items()}
            )
        return len(records)

    def remove(
        self,
        ids: Ids | None = None,
        person: Labels = None,
        *,
        older_than: timedelta | None = None,
        before: Time | None = None,
        dry_run: bool = False,
    ) -> int:
        """Erase the entries that meet every condition given. `index` does not add their pictures again.

        Args:
            ids: Only these entries.
            person: Only the entries of this person, or of these people.
            older_than: Only entries of this age or more. One with no time is as old as its adding.
            before: Only entries before this time, likewise.
            dry_run: Whether only to count them.

        Returns:
            How many entries there were.

        Raises:
            ReidError: If there is no condition, a time or a mask is ambiguous, or one of several names
                matches nobody. Nothing is erased then.
        """
        wanted = Filter(ids, person, expired_by=expiry(older_than, before))
        with self._transaction(write=not dry_run) as transaction:
            count = erase(transaction, wanted, dry_run)
        if count and not dry_run:
            self.close()
        return count

    def reencode(self, model: Model, drop_missing: bool = False) -> Lost:
        """Move to another model, from kept crops or unchanged files, keeping ids and labels.

        Args:
            model: A zoo name, a saved folder or an encoder.
            drop_missing: Whether to remove the entries that have no picture.

        Returns:
            The entries that were dropped, each with the reason.

        Raises:
            ReencodeError: If an entry has no picture and may not be dropped. Nothing is changed then.
        """
        encoder = _usable(model)
        job = Reencoding(encoder, drop_missing)
        job.prepare(self._transaction)
        with self._transaction(write=True) as transaction:
            lost = job.swap(transaction)
            self._models[encoder.fingerprint] = encoder  # before the commit lets other threads look for it
        self._fingerprint = self._latest = encoder.fingerprint
        self._models = {encoder.fingerprint: encoder}
        self.close()
        return lost

    def export(self, path: StrPath) -> int:
        """Write the entries as .npz, .npy, .csv or .faiss, and return how many there are."""
        if is_url(path):
            raise ReidError("an export is a file; to fill a database, use `reid-zoo gallery copy`")
        if Path(path).resolve() == self.path:
            raise ReidError(f"{path} is the gallery itself; export to another name")
        with self._transaction() as transaction:
            return export(transaction, path)

    def copy(self, to: StrPath) -> "Gallery":
        """Copy the whole gallery as it is at one moment, all or nothing.

        The copy has the same ids, labels, ages, crops, model and calibration. It knows the same erased
        pictures and idempotency keys.

        Args:
            to: A file or a `postgresql://` URL at which there is no gallery yet.

        Returns:
            The copy, opened.

        Raises:
            ReidError: If there is a gallery already.

        Example:
            >>> shared = Gallery("site.gallery").copy("postgresql://reid@db/site")
        """
        store, created = _open_store(to, self._timeout), False
        if not store.exists():
            with self._transaction() as source:
                created = store.create(partial(copy_all, source))
        if not created:
            raise ReidError(f"nothing was copied: {store.location} already exists; choose another name")
        return Gallery(store.location, create=False, keep_crops=self.keep_crops, timeout=self._timeout)

    @contextmanager
    def _transaction(self, write: bool = False, fingerprint: str | None = None) -> Iterator[Transaction]:
        """A transaction, which with a fingerprint is only on the codes of that model."""
        with self._store.transaction(write) as transaction:
            self._latest = found = transaction.header().fingerprint
            if fingerprint not in (None, found):
                raise self._model_changed()
            yield transaction

    def _model_changed(self) -> ModelChangedError:
        return ModelChangedError(
            f"{self.path} was re-encoded, so codes and thresholds for its former model do not fit; "
            "open it again and use its `model`"
        )

    def _with_model(self, job: Callable[[ImageEncoder], Result]) -> Result:
        """Run a job that encodes, and run it again if the gallery was re-encoded before it could finish."""
        while True:
            model = self.model
            try:
                return job(model)
            except ModelChangedError:
                if model.fingerprint == self._header().fingerprint:
                    raise

    def _header(self) -> Header:
        with self._transaction() as transaction:
            return transaction.header()

    def _check_fingerprint(self, fingerprint: str, header: Header) -> None:
        if fingerprint == header.fingerprint:
            return
        if fingerprint == self._fingerprint:
            raise self._model_changed()
        raise ReidError(
            f"{self.path} holds codes of {header.model} ({header.fingerprint[:12]}), not of this model "
            f"({fingerprint[:12]}); leave it out, or move to it with `reid-zoo gallery reencode`"
        )

    def _add(self, records: Sequence[Record], crops: Sequence[ImageSource], key: str | None) -> list[int]:
        addition = Addition(records, crops, key)

        def add_with(model: ImageEncoder) -> list[int]:
            codes = model.encode(crops, camera=[record.camera for record in records])
            with self._transaction(True, model.fingerprint) as transaction:
                return addition.store(transaction, codes)

        return self._with_model(add_with)

    def _search(
        self,
        fingerprint: str,
        codes: ArrayLike,
        k: int,
        per_person: bool = False,
        exact: bool = True,
        fair: bool = True,
        **filters: Any,
    ) -> list[list[Match]]:
        queries: Codes = as_codes(codes)
        k, wanted, results = check_count(k, "k"), Filter(**filters), []
        if not exact:
            self._store.prepare_shortlists()
        for start in range(0, len(queries), _QUERIES_PER_TRANSACTION):
            with self._transaction(False, fingerprint) as transaction:
                batch = as_codes(queries[start : start + _QUERIES_PER_TRANSACTION], transaction.header().bits)
                results += transaction.search(batch, k, wanted, per_person, exact, fair)
        return results

    def _set_calibration(self, calibration: Calibration, fingerprint: str) -> None:
        with self._transaction(True, fingerprint) as transaction:
            calibration.check_bits(transaction.header().bits)
            transaction.set_meta(calibration=calibration.to_dict())


def _usable(model: Model) -> ImageEncoder:
    """An encoder that the user wrote is tried first, because equal codes would make everybody match."""
    encoder = as_encoder(model)
    if not isinstance(encoder, Encoder):
        require_distinct_codes(encoder)
    return encoder


def _open_store(location: StrPath, timeout: float) -> Store:
    if not is_url(location):
        return SQLiteStore(location, timeout)
    if not find_spec("psycopg"):
        raise ReidError("PostgreSQL needs an extra; install it: pip install 'reid-zoo[postgresql]'")
    from reid_zoo.gallery.postgresql.database import PostgreSQLStore

    return PostgreSQLStore(os.fspath(location), timeout)


def _count(value: int | None, name: str = "limit") -> int | None:
    if value is not None and not (isinstance(value, int | np.integer) and value >= 0):
        raise ReidError(f"{name} must be a whole number of 0 or more, not {value!r}")
    return None if value is None else min(int(value), MAX_ID)
