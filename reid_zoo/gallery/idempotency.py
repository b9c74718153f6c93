"""Adding entries so that a retry, by any process, does not add them again."""

import hashlib
import os
from collections.abc import Iterable, Sequence

import numpy as np

from reid_zoo.codes import Codes
from reid_zoo.data.images import ImageSource
from reid_zoo.errors import ReidError
from reid_zoo.gallery.entries import Record
from reid_zoo.gallery.pictures import digest_of
from reid_zoo.gallery.store import Receipt, Transaction, encode_text


class KeyReusedError(ReidError):
    """An idempotency key was used before, for other images or labels."""


class Addition:
    """One request to add. `contents` are its images, or its codes if it has none."""

    def __init__(self, records: Sequence[Record], contents: Iterable[ImageSource], key: str | None) -> None:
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
