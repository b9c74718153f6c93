"""Moving a gallery to another model, all at once or not at all."""

from reid_zoo.errors import ImageError, ReidError
from reid_zoo.gallery.entries import Entry, EntryRecord, Filter
from reid_zoo.gallery.pictures import recover
from reid_zoo.gallery.session import Session
from reid_zoo.gallery.store import Transaction
from reid_zoo.progress import track
from reid_zoo.zoo.interface import ImageEncoder

Lost = list[tuple[Entry, str]]
"""Entries that cannot be encoded again, each with the reason."""

_BATCH = 2048
_FEW = 8  # a gallery that keeps growing never stands still, so the last few are encoded during the swap


class ReencodeError(ReidError):
    """Some entries have no picture to encode again, so nothing was changed.

    Args:
        lost: Those entries, each with the reason. They are kept in the attribute `lost`.
    """

    def __init__(self, lost: Lost) -> None:
        entry, reason = lost[0]
        super().__init__(
            f"nothing was changed: {len(lost)} of the entries cannot be re-encoded "
            f"(entry {entry.id}: {reason}); restore their images, or allow dropping them with --drop-missing"
        )
        self.lost = lost


def reencode(session: Session, model: ImageEncoder, drop_missing: bool) -> Lost:
    """Replace a gallery's model and all its codes, and return the entries that had to be dropped."""
    job = _Reencoding(model, drop_missing)
    job.prepare(session)
    with session.changing_model(model) as transaction:
        return job.swap(transaction)


class _Reencoding:
    """The gallery stays in use during `prepare`; then `swap` changes model and codes in one transaction."""

    def __init__(self, model: ImageEncoder, drop_missing: bool) -> None:
        self._model, self._drop_missing = model, drop_missing
        self._codes: dict[int, bytes] = {}
        self._cameras: dict[int, str | None] = {}  # that the codes were made for
        self._lost: dict[int, tuple[Entry, str]] = {}

    def prepare(self, session: Session) -> None:
        """Encode the entries' pictures, and then those of the entries that were added meanwhile."""
        last_id = 0
        while True:
            with session.transaction() as transaction:
                ids = transaction.select(Filter(after=last_id))
            with track(None, "re-encoding", total=len(ids), unit="image") as bar:
                for start in range(0, len(ids), _BATCH):
                    with session.transaction() as transaction:
                        records = transaction.records(ids[start : start + _BATCH], crops=True)
                    self._encode(records)
                    bar.update(len(records))
            if len(ids) < _FEW:
                return
            last_id = int(ids[-1])

    def swap(self, transaction: Transaction) -> Lost:
        """Catch up with what others have added, moved, relabelled or removed, and store the codes."""
        ids = transaction.select(Filter()).tolist()
        still = transaction.records(self._lost).items()  # one that has moved gets another try
        self._lost = {id: self._lost[id] for id, record in still if record.source == self._lost[id][0].source}
        for start in range(0, len(ids), _BATCH):
            records = transaction.records(ids[start : start + _BATCH])
            due = [id for id, record in records.items() if self._is_due(id, record)]
            self._encode(transaction.records(due, crops=True))
        lost = [self._lost[id] for id in sorted(self._lost)]
        if lost and not self._drop_missing:
            raise ReencodeError(lost)
        transaction.delete(self._lost)
        transaction.set_codes({id: self._codes[id] for id in ids if id not in self._lost})
        transaction.set_model(self._model)
        return lost

    def _is_due(self, id: int, record: EntryRecord) -> bool:
        return id not in self._lost and (id not in self._codes or self._cameras[id] != record.camera)

    def _encode(self, records: dict[int, EntryRecord]) -> None:
        pictures = {}
        for id, record in records.items():
            try:
                pictures[id] = recover(record)
            except ImageError as error:
                self._lost[id] = record.entry(id), str(error)
        if self._lost and not self._drop_missing:
            return  # it will be refused; only the list of what is missing still matters
        results = self._model.encode_each(list(pictures.values()), [records[id].camera for id in pictures])
        for id, result in zip(pictures, results, strict=True):
            if isinstance(result, ImageError):
                self._lost[id] = records[id].entry(id), str(result)
            else:
                self._codes[id], self._cameras[id] = result.tobytes(), records[id].camera
