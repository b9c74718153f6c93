"""Moving a gallery to another model, all at once or not at all."""

import numpy as np

from reid_zoo.codes import Codes, binarize
from reid_zoo.errors import ImageError, ReidError
from reid_zoo.gallery.entries import Entry, Filter
from reid_zoo.gallery.pictures import Origin, recover
from reid_zoo.gallery.store import Store
from reid_zoo.gallery.tables import Rows, Tables
from reid_zoo.progress import track
from reid_zoo.zoo.interface import ImageEncoder

Lost = list[tuple[Entry, str]]
"""Entries that cannot be encoded again, each with the reason."""


class ReencodeError(ReidError):
    def __init__(self, lost: Lost) -> None:
        entry, reason = lost[0]
        super().__init__(
            f"nothing was changed: {len(lost)} of the entries cannot be re-encoded "
            f"(entry {entry.id}: {reason}); restore their images, or allow dropping them with --drop-missing"
        )
        self.lost = lost


class Reencoding:
    """The gallery stays in use while its pictures are encoded; then one transaction swaps model and codes."""

    def __init__(self, store: Store, model: ImageEncoder, drop_missing: bool) -> None:
        self._store, self._model, self._drop_missing = store, model, drop_missing
        self._codes: dict[int, bytes] = {}
        self._lost: Lost = []
        self._last_id = 0

    def run(self) -> Lost:
        with self._store.open() as tables:
            size = tables.get("size")
        with track(None, "re-encoding", total=size, unit="image") as bar:
            while True:
                with self._store.open() as tables:
                    batch = self._next_batch(tables)
                self._encode(batch)
                bar.update(len(batch))
                if len(batch) < 8:  # no need to wait for a gallery that keeps growing to stand still
                    break
        with self._store.open(write=True) as tables:
            while batch := self._next_batch(tables):
                self._encode(batch)
            self._swap(tables)
        self._store.fingerprint = self._model.fingerprint
        return self._lost

    def _next_batch(self, tables: Tables) -> list[tuple[Entry, Origin]]:
        entries = [entry for rows, _ in tables.chunks(self._last_id, 8) for entry in tables.entries(rows)]
        self._last_id = entries[-1].id if entries else self._last_id
        return [(entry, tables.origin(entry.id) or Origin()) for entry in entries]

    def _encode(self, batch: list[tuple[Entry, Origin]]) -> None:
        entries, pictures = [], []
        for entry, origin in batch:
            try:
                pictures.append(recover(origin))
                entries.append(entry)
            except ImageError as error:
                self._lost.append((entry, str(error)))
        if self._lost and not self._drop_missing:
            return  # it will be refused; only the list of what is missing still matters
        results = self._model.embed_each(pictures, [entry.camera for entry in entries])
        for entry, result in zip(entries, results, strict=True):
            if isinstance(result, ImageError):
                self._lost.append((entry, str(result)))
            else:
                self._codes[entry.id] = binarize(result).tobytes()

    def _swap(self, tables: Tables) -> None:
        def recoded(rows: Rows, *_: object) -> tuple[Rows, Codes]:
            return rows, np.frombuffer(b"".join(self._codes[id] for id in rows["id"].tolist()), np.uint8)

        if self._lost and not self._drop_missing:
            raise ReencodeError(self._lost)
        tables.delete(tables.select(Filter(ids=[entry.id for entry, _ in self._lost])))
        tables.rewrite(tables.rows(), recoded)
        tables.set_model(self._model)
        tables.set(removals=tables.get("removals") + 1)  # the old codes
