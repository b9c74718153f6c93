"""What every encoder offers, whether it runs here or behind a server."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from reid_zoo.codes import Codes, Embeddings, binarize, prefix_length
from reid_zoo.data.images import Images, ImageSource, list_images
from reid_zoo.errors import ImageError, ReidError
from reid_zoo.progress import track

Label = str | int | None
Labels = Label | Iterable[Label]


def per_image(labels: Labels, count: int, what: str) -> list[str | None]:
    """One text label per image, from one label for all or one for each."""
    if isinstance(labels, str) or not isinstance(labels, Iterable):
        return [None if labels is None else str(labels)] * count
    texts = [None if label is None else str(label) for label in labels]
    if len(texts) != count:
        raise ReidError(f"{what} has {len(texts)} values for {count} images; give one, or one per image")
    return texts


class ImageEncoder(ABC):
    """Turns images into unit-length embeddings, whose signs are the code."""

    @property
    @abstractmethod
    def name(self) -> str: ...

    @property
    @abstractmethod
    def bits(self) -> int: ...

    @property
    @abstractmethod
    def fingerprint(self) -> str:
        """Codes can be compared only where this is equal."""

    @cached_property  # so that a subclass may simply assign it
    def card(self) -> dict[str, Any]:
        """What is known about the model. Behind a server, that is nothing."""
        return {}

    @abstractmethod
    def embed_each(
        self, sources: Sequence[ImageSource], cameras: Sequence[str | None]
    ) -> Iterator[Embeddings | ImageError]:
        """In order and in bounded memory, each image's embedding [bits] or the reason it has none."""

    def embed(self, images: Images, camera: Labels = None) -> Embeddings:
        """Float32 embeddings [N, bits] of unit length."""
        sources = list_images(images)
        embeddings = np.empty((len(sources), self.bits), np.float32)
        for row, embedding in enumerate(self._embed_all(sources, camera)):
            embeddings[row] = embedding
        return embeddings

    def encode(self, images: Images, bits: int | None = None, camera: Labels = None) -> Codes:
        """Packed uint8 codes [N, bits / 8]. Fewer `bits` give a prefix of the full code."""
        sources = list_images(images)
        codes = np.empty((len(sources), prefix_length(bits, self.bits) // 8), np.uint8)
        for row, embedding in enumerate(self._embed_all(sources, camera)):
            codes[row] = binarize(embedding, bits)
        return codes

    def _embed_all(self, sources: Sequence[ImageSource], camera: Labels) -> Iterator[Embeddings]:
        results = self.embed_each(sources, per_image(camera, len(sources), "camera"))
        for result in track(results, "encoding", total=len(sources), unit="image"):
            if isinstance(result, ImageError):
                raise result
            yield result
