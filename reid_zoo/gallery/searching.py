"""Searching a gallery by images, by codes, or by one of its entries."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from reid_zoo.codes import binarize, pool
from reid_zoo.data.images import ImageSource
from reid_zoo.errors import ReidError
from reid_zoo.gallery.entries import Filter, Match
from reid_zoo.gallery.session import ModelChangedError, Session
from reid_zoo.hamming.distances import as_codes, check_count
from reid_zoo.zoo.interface import ImageEncoder, OnError, readable_results

_QUERIES_PER_TRANSACTION = 256  # writers wait for no more than this


class NoSuchEntryError(ReidError):
    """The gallery has no entry with this id."""


def search_codes(
    session: Session,
    fingerprint: str,
    codes: ArrayLike,
    k: int,
    per_person: bool = False,
    exact: bool = True,
    fair: bool = True,
    **filters: Any,
) -> list[list[Match]]:
    """Find the best k entries for each code, provided that the gallery's model has this fingerprint."""
    queries, k, wanted, results = as_codes(codes), check_count(k, "k"), Filter(**filters), []
    if not exact:
        session.store.prepare_shortlists()
    for start in range(0, len(queries), _QUERIES_PER_TRANSACTION):
        with session.transaction(False, fingerprint) as transaction:
            batch = as_codes(queries[start : start + _QUERIES_PER_TRANSACTION], transaction.header().bits)
            results += transaction.search(batch, k, wanted, per_person, exact, fair)
    return results


def search_crops(
    session: Session,
    crops: Sequence[ImageSource],
    cameras: Sequence[str | None],
    k: int,
    pooling: str | None,
    on_error: OnError | None,
    /,  # since a filter is called `cameras` too
    **options: Any,
) -> list[list[Match]]:
    """Encode the crops and search for each, or with `pooling` for all of them as one query."""

    def search_with(model: ImageEncoder) -> list[list[Match]]:
        if pooling is not None:
            embeddings = readable_results(model.embed_each(crops, cameras), len(crops), on_error)
            code = binarize(pool(np.array(list(embeddings.values())), pooling))
            return search_codes(session, model.fingerprint, code, k, **options)
        codes = readable_results(model.encode_each(crops, cameras), len(crops), on_error)
        batch = np.array(list(codes.values()), np.uint8).reshape(-1, model.bits // 8)
        found = dict(zip(codes, search_codes(session, model.fingerprint, batch, k, **options), strict=True))
        return [found.get(position, []) for position in range(len(crops))]

    return session.with_model(search_with)


def search_entry(session: Session, id: int, k: int, **options: Any) -> list[Match]:
    """Search with an entry's stored code, and read it again if the gallery is re-encoded meanwhile."""
    while True:
        with session.transaction() as transaction:
            code = transaction.codes(transaction.select(Filter([id])))
            fingerprint = transaction.header().fingerprint
        if not len(code):
            raise NoSuchEntryError(f"there is no entry {id}; see `reid-zoo gallery list`")
        with suppress(ModelChangedError):
            return search_codes(session, fingerprint, code, k, **options)[0]
