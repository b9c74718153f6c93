"""An open gallery's store and model, which are kept in step when any process re-encodes it."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import TypeVar

from reid_zoo.errors import ReidError
from reid_zoo.files import StrPath
from reid_zoo.gallery.locations import is_url
from reid_zoo.gallery.sqlite.file import SQLiteStore
from reid_zoo.gallery.store import Header, Store, Transaction
from reid_zoo.locks import fork_safe_lock
from reid_zoo.retrieval.calibration import Calibration
from reid_zoo.retrieval.identity import calibration_of
from reid_zoo.zoo.encoder import Encoder
from reid_zoo.zoo.interface import ImageEncoder, Model
from reid_zoo.zoo.registry import DEFAULT_MODEL, as_encoder

Result = TypeVar("Result")


class ModelChangedError(ReidError):
    """The gallery was re-encoded, so codes of its former model do not fit it."""


class Session:
    """Lets a job use a store's codes only with the model that made them. Its arguments are `Gallery`'s."""

    def __init__(self, path: StrPath, model: Model | None, create: bool, timeout: float) -> None:
        self.store, self.timeout, self.created = open_store(path, timeout), timeout, False
        if not self.store.exists():
            if not create:
                name = path if isinstance(self.store.location, Path) else self.store.location
                raise ReidError(
                    f"there is no gallery {name}; make one: reid-zoo index IMAGES --gallery {name}"
                )
            model = first = as_encoder(DEFAULT_MODEL if model is None else model)
            self.created = self.store.create(lambda transaction: transaction.set_model(first))
        header = self.header()
        self.fingerprint = self._latest = header.fingerprint  # as the caller knows it, and as last seen
        self._models: dict[str, ImageEncoder] = {}  # by fingerprint
        self._loading = fork_safe_lock()
        is_own_name = (
            header.has_copy and model == header.model and not Path(header.model, "config.json").exists()
        )
        if model is not None and not is_own_name:
            encoder = as_encoder(model)
            self.check_fingerprint(encoder.fingerprint, header)
            self._models[encoder.fingerprint] = encoder

    @property
    def model(self) -> ImageEncoder:
        """The encoder that was given, or else the gallery's own copy, as of the latest call."""
        if (model := self._models.get(self._latest)) is not None:
            return model
        with self._loading:
            with self.transaction() as transaction:
                header = transaction.header()
                if (model := self._models.get(header.fingerprint)) is not None:
                    return model
                files = transaction.model_files()
            if not files:
                raise ReidError(
                    f"{self.store.location} has no copy of the served model {header.model}; "
                    "give that model again (--model)"
                )
            self._models = {
                header.fingerprint: (model := Encoder(files, f"the model in {self.store.location}"))
            }
        return model

    @property
    def calibration(self) -> Calibration | None:
        """The stored calibration, or else that on the card of the model which was given."""
        if stored := self.header().calibration:
            return Calibration.from_dict(stored)
        given = self._models.get(self._latest)  # it may have been calibrated since the copy was made
        return None if given is None else calibration_of(given)

    def set_calibration(self, calibration: Calibration, fingerprint: str) -> None:
        """Store a calibration, provided that the gallery's model still has this fingerprint."""
        with self.transaction(True, fingerprint) as transaction:
            calibration.check_bits(transaction.header().bits)
            transaction.set_meta(calibration=calibration.to_dict())

    @contextmanager
    def transaction(self, write: bool = False, fingerprint: str | None = None) -> Iterator[Transaction]:
        """A transaction, which with a fingerprint is only on the codes of that model."""
        with self.store.transaction(write) as transaction:
            self._latest = found = transaction.header().fingerprint
            if fingerprint not in (None, found):
                raise self.model_changed()
            yield transaction

    def header(self) -> Header:
        """Read the gallery's model and size, in a transaction of its own."""
        with self.transaction() as transaction:
            return transaction.header()

    def with_model(self, job: Callable[[ImageEncoder], Result]) -> Result:
        """Run a job that encodes, and run it again if the gallery was re-encoded before it could finish."""
        while True:
            model = self.model
            try:
                return job(model)
            except ModelChangedError:
                if model.fingerprint == self.header().fingerprint:
                    raise

    def check_fingerprint(self, fingerprint: str, header: Header) -> None:
        """Refuse a model that did not make the gallery's codes."""
        if fingerprint == header.fingerprint:
            return
        if fingerprint == self.fingerprint:
            raise self.model_changed()
        raise ReidError(
            f"{self.store.location} holds codes of {header.model} ({header.fingerprint[:12]}), "
            f"not of this model ({fingerprint[:12]}); leave it out, or move to it with "
            "`reid-zoo gallery reencode`"
        )

    def model_changed(self) -> ModelChangedError:
        """Make the error for codes or thresholds that belong to the gallery's former model."""
        return ModelChangedError(
            f"{self.store.location} was re-encoded, so codes and thresholds for its former model do not fit; "
            "open it again and use its `model`"
        )

    @contextmanager
    def changing_model(self, model: ImageEncoder) -> Iterator[Transaction]:
        """A transaction in which the caller stores this model and its codes. The session then uses it."""
        with self.transaction(write=True) as transaction:
            yield transaction
            self._models[model.fingerprint] = model  # before the commit lets other threads look for it
        self.fingerprint = self._latest = model.fingerprint
        self._models = {model.fingerprint: model}
        self.store.unload()


def open_store(location: StrPath, timeout: float) -> Store:
    """Choose SQLite for a file's name and PostgreSQL for a URL. Nothing is created yet."""
    if not is_url(location):
        return SQLiteStore(location, timeout)
    if not find_spec("psycopg"):
        raise ReidError("PostgreSQL needs an extra; install it: pip install 'reid-zoo[postgresql]'")
    from reid_zoo.gallery.postgresql.database import PostgreSQLStore

    return PostgreSQLStore(os.fspath(location), timeout)
