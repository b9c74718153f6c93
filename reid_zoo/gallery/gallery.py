"""A durable, searchable store of people's codes."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from reid_zoo.codes import Codes
from reid_zoo.data.cameras import find_cameras
from reid_zoo.data.images import Images, ImageSource
from reid_zoo.errors import ImageError, ReidError
from reid_zoo.files import StrPath
from reid_zoo.gallery.adding import Addition, add_crops, new_records, with_pictures
from reid_zoo.gallery.copying import copy_gallery
from reid_zoo.gallery.editing import erase, relabel
from reid_zoo.gallery.entries import MAX_ID, Entry, EntryRecord, Filter, Ids, Match
from reid_zoo.gallery.export import export
from reid_zoo.gallery.identification import Identification, calibrate_entries, identify
from reid_zoo.gallery.indexing import Indexing, IndexReport
from reid_zoo.gallery.locations import is_url
from reid_zoo.gallery.pictures import recover
from reid_zoo.gallery.reencoding import Lost, reencode
from reid_zoo.gallery.searching import search_codes, search_crops, search_entry
from reid_zoo.gallery.session import Session
from reid_zoo.gallery.times import Time, Times, expiry
from reid_zoo.hamming.distances import as_codes
from reid_zoo.retrieval.calibration import FALSE_MATCH_RATE, Calibration
from reid_zoo.retrieval.frames import crop_boxes
from reid_zoo.retrieval.identity import calibrate_on
from reid_zoo.retrieval.labelling import File, list_files
from reid_zoo.zoo.interface import ImageEncoder, Label, Labels, Model, OnError, list_crops, per_image
from reid_zoo.zoo.registry import as_encoder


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
        self._session = Session(path, model, create, timeout)
        self.path, self.keep_crops = self._session.store.location, keep_crops

    @property
    def model(self) -> ImageEncoder:
        """The encoder that was given, or else the gallery's own copy, as of the latest call."""
        return self._session.model

    @property
    def fingerprint(self) -> str:
        """The fingerprint of the model that the gallery had when this object opened or re-encoded it.

        It does not follow another process's re-encoding, so that it never vouches for a former model's codes.
        `model.fingerprint` does.
        """
        return self._session.fingerprint

    def __len__(self) -> int:
        return self._session.header().size

    def __enter__(self) -> "Gallery":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Gallery({str(self.path)!r}, model={self._session.header().model!r}, entries={len(self)})"

    def close(self) -> None:
        """Free the codes held in memory and any idle connections. Nothing is lost without it."""
        self._session.store.unload()

    def discard_if_new(self) -> None:
        """Delete the gallery if this object created it and no entry was ever added, as after a failure."""
        if self._session.created:
            self._session.store.discard_if_unused()

    def preload(self, exact: bool = True) -> None:
        """Prepare now what searches would otherwise prepare when they first need it.

        Args:
            exact: The `exact` of those searches.
        """
        if not exact:
            self._session.store.prepare_shortlists()
        with self._session.transaction() as transaction:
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

        Example:
            >>> ids = gallery.add(["ann_1.jpg", "ann_2.jpg"], person="ann", camera="door")
        """
        crops, cameras = list_crops(images, camera, bgr)
        records = new_records(len(crops), person, cameras, time, box, source, xywh)
        return add_crops(self._session, with_pictures(records, crops, self.keep_crops), crops, key)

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
        """Add what lies in each box of a video frame.

        Args:
            frame: A path, encoded bytes, a PIL image or a uint8 array.
            boxes: Rows of left, top, right, bottom in pixels, as for `crop_boxes`.
            person: Who they show: one name for all the boxes or one for each.
            camera: What took the frame. Without it, a file's camera is read from its name.
            bgr: Whether the frame is an array in OpenCV's channel order.
            xywh: Whether boxes are left, top, width, height.
            time: When the frame was taken.
            source: A description of a frame that is no file.
            key: An idempotency key, as for `add`.

        Returns:
            An id for each box, or None for one that covers no pixel of the frame.

        Raises:
            ReidError: If the frame cannot be read, or the boxes are in another form.
        """
        cut = crop_boxes(frame, boxes, bgr, xywh)
        camera = find_cameras([frame])[0] if camera is None else camera
        labelled = new_records(len(cut), person, camera, time, boxes, source, xywh, check_boxes=False)
        records = [record for record, crop in zip(labelled, cut, strict=True) if crop is not None]
        crops = [crop for crop in cut if crop is not None]
        ids = iter(
            add_crops(self._session, with_pictures(records, crops, self.keep_crops, frame), crops, key)
        )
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
        """Add codes that were made elsewhere. Each label is one for all the codes or one for each.

        Args:
            codes: Packed codes at the model's full length.
            fingerprint: The fingerprint of the model that made them.
            person: Who they show.
            camera: What took the images.
            time: When they were taken.
            box: Where each crop lay in its frame.
            source: A description of where each came from.
            xywh: Whether boxes are left, top, width, height.
            key: An idempotency key, as for `add`.

        Returns:
            The new entries' ids.

        Raises:
            ReidError: If the fingerprint or the codes' length is not that of the gallery's model.
        """
        self._session.check_fingerprint(str(fingerprint), header := self._session.header())
        codes = as_codes(codes, header.bits)
        records = new_records(len(codes), person, camera, time, box, source, xywh)
        addition = Addition(records, codes, key)
        with self._session.transaction(True, str(fingerprint)) as transaction:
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

        Example:
            >>> gallery.index("crops", pattern="{camera}/{person}_*").added
        """
        paths = [paths] if isinstance(paths, str | os.PathLike) else paths
        files = list_files(paths, labels, person, camera, pattern)
        if labels:  # asked for, so they overrule an earlier `labels=False`
            files = [replace(file, person_given=True) if file.person else file for file in files]
        return self.index_files(files, time, restore=restore)

    def index_files(
        self, files: Sequence[File], time: Time | None = None, restore: bool = False
    ) -> IndexReport:
        """Index files that have been listed already, as `index` does.

        Args:
            files: Some of what `list_files` returns.
            time: When they were taken, or "file" for each file's time of modification.
            restore: Whether to add pictures again that `remove` erased.

        Returns:
            What became of the files. A bad image is reported there, and the rest go in.
        """
        return self._session.with_model(
            lambda model: Indexing(self._session, model, time, self.keep_crops, restore).run(files)
        )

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

        Example:
            >>> (matches,) = gallery.search("query.jpg", k=5, per_person=True)
            >>> matches[0].person, matches[0].distance
        """
        return search_crops(self._session, *list_crops(images, camera, bgr), k, pool, on_error, **options)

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
        return search_codes(
            self._session,
            fingerprint or self._session.fingerprint,
            codes,
            k,
            per_person,
            exact,
            fair,
            **filters,
        )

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
        return search_entry(self._session, id, k, **options)

    @property
    def calibration(self) -> Calibration | None:
        """The thresholds that `identify` decides by. They start as the model's, and can be assigned."""
        return self._session.calibration

    @calibration.setter
    def calibration(self, calibration: Calibration) -> None:
        self._session.set_calibration(calibration, self._session.fingerprint)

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
        with self._session.transaction() as transaction:
            fingerprint = transaction.header().fingerprint
            if data is None:
                source = f"the entries of {self.path.name}"
                calibration = calibrate_entries(transaction, false_match_rate, source)
        if data is not None:
            calibration = calibrate_on(self.model, data, false_match_rate, pattern)
        self._session.set_calibration(calibration, fingerprint)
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
        """Say which of the gallery's people each image shows.

        Args:
            images: The queries, as for `add`.
            camera: What took them. Without it, a file's camera is read from its name.
            track: Whether all the images show one person, and so get one answer.
            enrol: Whether to add strangers under new names.
            update: Whether to add confident matches to their person, which improves that person's template.
                By default they are added when enrolling.
            threshold: The largest distance from a template that is a match, in place of the calibrated ones.
            time: When the images were taken, for those that are added.
            bgr: Whether arrays have OpenCV's channel order.
            on_error: Called with an unreadable image's position and error, in place of a logged warning.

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
        return identify(
            self._session,
            crops,
            new_records(len(crops), None, cameras, time),
            track=track,
            enrol=enrol,
            update=enrol if update is None else update,
            threshold=threshold,
            keep_crops=self.keep_crops,
            on_error=on_error,
        )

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

        Raises:
            ReidError: If an id, a time or the limit is malformed.
        """
        with self._session.transaction() as transaction:
            return transaction.entries(transaction.select(Filter(ids, after=after, **filters), _count(limit)))

    def named_codes(self) -> tuple[list[Entry], Codes]:
        """Read all the entries that have a person, together with their codes.

        Returns:
            The entries in the order of adding, and a packed code for each.

        Raises:
            ModelChangedError: If another process has re-encoded the gallery.
        """
        with self._session.transaction(fingerprint=self._session.fingerprint) as transaction:
            ids = transaction.select(Filter(named_only=True))
            return transaction.entries(ids), transaction.codes(ids)

    def people(self, limit: int | None = None, *, after: str | None = None) -> list[str]:
        """List the people who have entries.

        Args:
            limit: The most people to return.
            after: Only names that sort after this. For the next page, give the last name of this one.

        Returns:
            Their names, sorted.
        """
        return list(self.entry_counts(limit, after=after))

    def entry_counts(self, limit: int | None = None, *, after: str | None = None) -> dict[str, int]:
        """List people with their numbers of entries.

        Args:
            limit: The most people to return.
            after: Only names that sort after this. For the next page, give the last name of this one.

        Returns:
            Each name's number of entries, with the names sorted.
        """
        with self._session.transaction() as transaction:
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
        with self._session.transaction() as transaction:
            ids = transaction.select(wanted, by_time=True)[page][: _count(limit)].tolist()
            records = transaction.records(ids)
        return [records[id].entry(id) for id in ids]

    def picture(self, id: int) -> ImageSource | None:
        """Get back the picture that an entry was made from.

        Args:
            id: The entry.

        Returns:
            The kept crop, or else the entry's file if that has not changed, or else None.
        """
        with self._session.transaction() as transaction:
            records = transaction.records([int(id)] if 0 < int(id) <= MAX_ID else [], crops=True)
        try:
            return recover(records.get(int(id), EntryRecord()))
        except ImageError:
            return None

    def info(self) -> dict[str, Any]:
        """Describe the gallery, as `reid-zoo gallery info` does.

        Returns:
            Its path, model and size, the counts of its labels, and its calibration, ready for JSON.
        """
        calibration, size = self.calibration, self._session.store.size_in_bytes()
        with self._session.transaction() as transaction:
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
        with self._session.transaction(write=True) as transaction:
            return relabel(transaction, wanted, name)

    def remove(
        self,
        ids: Ids | None = None,
        person: Labels = None,
        *,
        older_than: timedelta | None = None,
        before: Time | None = None,
        dry_run: bool = False,
    ) -> int:
        """Erase the entries that meet every condition given. `index` and `link` do not add them again.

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
        with self._session.transaction(write=not dry_run) as transaction:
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
        return reencode(self._session, as_encoder(model), drop_missing)

    def export(self, path: StrPath) -> int:
        """Write the entries for other programs to read.

        Args:
            path: A file whose name ends in .npz, .npy, .csv or .faiss, which chooses the format.

        Returns:
            How many entries were written.

        Raises:
            ReidError: If the name has another ending, or is the gallery's own.
        """
        if is_url(path):
            raise ReidError("an export is a file; to fill a database, use `reid-zoo gallery copy`")
        if Path(path).resolve() == self.path:
            raise ReidError(f"{path} is the gallery itself; export to another name")
        with self._session.transaction() as transaction:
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
        copy_gallery(self._session, to)
        return Gallery(to, create=False, keep_crops=self.keep_crops, timeout=self._session.timeout)


def _count(value: int | None, name: str = "limit") -> int | None:
    if value is not None and not (isinstance(value, int | np.integer) and value >= 0):
        raise ReidError(f"{name} must be a whole number of 0 or more, not {value!r}")
    return None if value is None else min(int(value), MAX_ID)
