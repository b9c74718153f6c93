"""Copying a whole gallery from one store to another."""

from functools import partial

from reid_zoo.errors import ReidError
from reid_zoo.files import StrPath
from reid_zoo.gallery.session import Session, open_store
from reid_zoo.gallery.store import Header, Transaction
from reid_zoo.progress import track

# The salt goes along, because tombstones and receipts are hashed with it.
_COPIED = {*Header._fields, "last_id", "salt"} - {"size"}


def copy_gallery(session: Session, to: StrPath) -> None:
    """Make a new gallery from one snapshot of this one, all or nothing."""
    store, created = open_store(to, session.timeout), False
    if not store.exists():
        with session.transaction() as source:
            created = store.create(partial(_copy_all, source))
    if not created:
        raise ReidError(f"nothing was copied: {store.location} already exists; choose another name")


def _copy_all(source: Transaction, target: Transaction) -> None:
    """Fill a new gallery, a bounded batch of entries at a time."""
    target.set_meta(**{key: value for key, value in source.meta.items() if key in _COPIED})
    target.set_model_files(source.model_files())
    target.set_tombstones(source.tombstones(), erased=True)
    target.add_receipts(source.receipts())
    with track(None, "copying", total=source.header().size, unit="entry") as bar:
        for ids, codes in source.scan():
            target.append(source.records(ids, crops=True), codes, source.times_added(ids))
            bar.update(len(ids))
    target.revise()
