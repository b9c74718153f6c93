"""The gallery behind the server."""

import hashlib
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from reid_zoo.errors import ReidError
from reid_zoo.files import StrPath
from reid_zoo.gallery.gallery import Gallery
from reid_zoo.pages.render import thumbnail_jpeg
from reid_zoo.serving.large_images import is_large, large_image_thread
from reid_zoo.serving.layout import MODEL
from reid_zoo.serving.repository import Repository
from reid_zoo.serving.workers import WORKERS, QueuedEncoder
from reid_zoo.zoo.encoder import Encoder
from reid_zoo.zoo.registry import load


class ServedGallery:
    """Keeps a gallery's model behind the server's queue, also when a re-encoding replaces that model."""

    def __init__(self, location: StrPath, repository: Repository, keep_crops: bool = False) -> None:
        self._location, self._repository, self._keep_crops = location, repository, keep_crops
        self._opening, self._drawing = threading.Lock(), threading.Semaphore(WORKERS)
        self._gallery = self._open()

    def current(self) -> Gallery:
        """Give the gallery, which is opened again if it has been re-encoded."""
        with self._opening:
            with suppress(ReidError):  # a new model of which the gallery has no copy
                if isinstance(self._gallery.model, QueuedEncoder):
                    return self._gallery
            self._gallery = self._open()
            return self._gallery

    def add_once(self, images: Sequence[bytes], key: str | None, **labels: Any) -> list[int]:
        """`Gallery.add`. Without a key, the same images with the same labels count as a retry."""
        gallery = self.current()
        if key is not None:
            return gallery.add(images, key=key, **labels)
        key = ascii((labels, [hashlib.sha256(image).digest() for image in images]))
        while not gallery.entries(ids := gallery.add(images, key=key, **labels), limit=1):
            key += f" after {ids[0]}"  # those entries were erased, so this is a new add
        return ids

    def thumbnail(self, id: int) -> bytes | None:
        """A small JPEG of an entry's picture, which is found by its id, so that no request names a file."""
        with self._drawing:
            picture = self.current().picture(id)
            if picture is not None and is_large(picture):
                return large_image_thread.submit(thumbnail_jpeg, picture).result()
            return thumbnail_jpeg(picture)

    def _open(self) -> Gallery:
        gallery = Gallery(self._location, create=False)
        # A gallery filled through a server has no copy of its model, but the export has.
        exports = [
            version.folder / MODEL
            for versions in self._repository.models.values()
            for version in versions
            if version.manifest.get("fingerprint") == gallery.fingerprint
        ]
        model = load(exports[0]) if exports else gallery.model
        assert isinstance(model, Encoder)
        gallery = Gallery(self._location, QueuedEncoder(model), create=False, keep_crops=self._keep_crops)
        # So that the first search is as quick as the rest.
        gallery.preload()
        gallery.model.encode(np.zeros((1, 1, 3), np.uint8))
        return gallery
