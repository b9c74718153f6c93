"""Renaming and erasing entries, where a slip cannot be undone."""

from difflib import get_close_matches

from reid_zoo.errors import ReidError
from reid_zoo.gallery.entries import Creator, Filter, Priority
from reid_zoo.gallery.store import Transaction

_BATCH = 1 << 16  # records in memory at once


def _choose(transaction: Transaction, wanted: Filter) -> list[int]:
    """The ids that pass the filter. Among several names, one that matches nobody would go unnoticed."""
    if wanted.allows_all:
        raise ReidError("say which entries: by id, by person or, to remove them, by age")
    names = set(wanted.people or ())
    if len(names) > 1 and (unknown := names - transaction.known_people(names)):
        raise no_such_person(min(unknown), list(transaction.people()))
    return transaction.select(wanted).tolist()


def no_such_person(name: str, people: list[str]) -> ReidError:
    """Make the error for a name that is not among these people, with the near matches."""
    near = get_close_matches(name, people, n=3)
    advice = f"did you mean {' or '.join(map(repr, near))}?" if near else "see `reid-zoo gallery list`"
    return ReidError(f"nothing was changed: the gallery has no person {name!r}; {advice}")


def relabel(transaction: Transaction, wanted: Filter, person: str | None) -> int:
    """Give the chosen entries a person that indexing never changes, and count them."""
    records = transaction.records(_choose(transaction, wanted))
    transaction.update(
        {id: r._replace(person=person, person_priority=Priority.MANUAL) for id, r in records.items()}
    )
    return len(records)


def erase(transaction: Transaction, wanted: Filter, dry_run: bool) -> int:
    """Delete the chosen entries, keep their pictures from being indexed again, and count them."""
    ids, digests, indexed = _choose(transaction, wanted), set(), set()
    for start in range(0, len(ids), _BATCH):
        for record in transaction.records(ids[start : start + _BATCH]).values():
            if digest := record.picture_digest:
                digests.add(digest)
                if record.creator != Creator.ADD:
                    indexed.add(digest)
    chosen = set(ids)
    if indexed and wanted.ids is None and wanted.expired_by is None:
        # Gallery format 1 indexed a picture once for each path. Its copies go with its person.
        copies = transaction.with_files(indexed).items()
        chosen |= {id for id, record in copies if record.person_priority == Priority.GUESSED}
    if not dry_run:
        transaction.set_erased(digests, erased=True)
        transaction.delete(chosen)
    return len(chosen)
