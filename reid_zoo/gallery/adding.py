"""Making new entries, and adding them so that a retry, by any process, does not add them again."""

import hashlib
import math
import os
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from reid_zoo.codes import Codes
from reid_zoo.data.images import ImageSource, as_file
from reid_zoo.errors import ReidError
from reid_zoo.gallery.entries import EntryRecord
from reid_zoo.gallery.pictures import digest_of, locate
from reid_zoo.gallery.session import Session
from reid_zoo.gallery.store import Receipt, Transaction, encode_text
from reid_zoo.gallery.times import Times, seconds_per_image
from reid_zoo.retrieval.frames import as_boxes, check_corners
from reid_zoo.zoo.interface import ImageEncoder, Labels, per_image


class KeyReusedError(ReidError):
    """An idempotency key was used before, for other images or labels."""


def new_records(
    count: int,
    person: Labels,
    camera: Labels,
    time: Times,
    box: ArrayLike | None = None,
    source: Labels = None,
    xywh: bool = False,
    check_boxes: bool = True,
) -> list[EntryRecord]:
    """The labels of new entries. They are checked first, so that a mistake costs no encoding."""
    boxes: list[Any] = [None] * count
    if box is not None:
        corners = as_boxes(box, xywh)
        if check_boxes:
            check_corners(corners)
        boxes = [tuple(row) if all(map(math.isfinite, row)) else None for row in corners.tolist()]
    if len(boxes) != count:
        raise ReidError(f"there are {len(boxes)} boxes for {count} images; give one per image")
    people, cameras = per_image(person, count, "person"), per_image(camera, count, "camera")
    times, sources = seconds_per_image(time, count), per_image(source, count, "source")
    return list(map(EntryRecord, people, cameras, times, boxes, sources))


def with_pictures(
    records: Sequence[EntryRecord], crops: Sequence[ImageSource], keep: bool, frame: ImageSource | None = None
) -> list[EntryRecord]:
    """Add the files that these crops, or else their `frame`, came from, and with `keep` the crops too."""

    def file_of(image: ImageSource) -> tuple[str | None, bytes | None]:
        return (locate(image), digest_of(image)) if isinstance(image, str | os.PathLike) else (None, None)

    files = map(file_of, crops) if frame is None else [file_of(frame)] * len(crops)
    return [
        record._replace(
            source=path or record.source,
            digest=digest,
            framed=frame is not None,
            crop=as_file(crop) if keep else None,
        )
        for record, (path, digest), crop in zip(records, files, crops, strict=True)
    ]


def add_crops(
    session: Session, records: Sequence[EntryRecord], crops: Sequence[ImageSource], key: str | None
) -> list[int]:
    """Encode the crops, store all of them or none, and return their ids."""
    addition = Addition(records, crops, key)

    def add_with(model: ImageEncoder) -> list[int]:
        codes = model.encode(crops, camera=[record.camera for record in records])
        with session.transaction(True, model.fingerprint) as transaction:
            return addition.store(transaction, codes)

    return session.with_model(add_with)


class Addition:
    """One request to add. `contents` are its images, or its codes if it has none."""

    def __init__(
        self, records: Sequence[EntryRecord], contents: Iterable[ImageSource], key: str | None
    ) -> None:
        self._records, self._key, self._request = records, b"", b""
        if key is None:
            return
        if not isinstance(key, str) or not key.strip():
            raise ReidError(f"an idempotency key is text that no other add has, such as a UUID, not {key!r}")
        # The key is never stored, so without it nobody can test a receipt for a name or a picture.
        self._key = encode_text(key)
        request = hashlib.sha256(self._key)
        for record, content in zip(records, contents, strict=True):
            # Not the time, since a caller may read the clock again for a retry.
            request.update(ascii((record.person, record.camera, record.box)).encode() + _digest(content))
        self._request = request.digest()

    def store(self, transaction: Transaction, codes: Codes) -> list[int]:
        """Add the entries unless the key has a receipt, and return their ids either way."""
        if not self._key:
            return transaction.insert(self._records, codes)
        key, request = transaction.hash(self._key), transaction.hash(self._request)
        for receipt in transaction.receipts(key):
            if receipt.request != request:
                raise KeyReusedError(
                    "nothing was added: this idempotency key was used for other images or labels; "
                    "give each add a key of its own"
                )
            return list(range(receipt.first_id, receipt.first_id + receipt.entries))
        ids = transaction.insert(self._records, codes)
        if ids:
            transaction.add_receipts([Receipt(key, request, ids[0], len(ids))])
        return ids


def _digest(content: ImageSource) -> bytes:
    if isinstance(content, str | os.PathLike):
        return digest_of(content)
    return hashlib.sha256(content if isinstance(content, bytes) else np.asarray(content).tobytes()).digest()
