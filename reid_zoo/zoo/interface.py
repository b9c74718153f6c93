"""What every encoder offers, whether it runs here or behind a server."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from reid_zoo.codes import Codes, Embeddings, binarize, prefix_length
from reid_zoo.data.cameras import list_with_cameras
from reid_zoo.data.images import Images, ImageSource, list_images
from reid_zoo.data.labels import label_text
from reid_zoo.errors import ImageError, ReidError
from reid_zoo.progress import track

Label = str | int | None
Labels = Label | Iterable[Label]


def per_image(labels: Labels, count: int, what: str) -> list[str | None]:
    """One text label per image, from one label for all or one for each. NaN and the like become None."""
    if isinstance(labels, str | bytes) or not np.iterable(labels):
        return [label_text(labels)] * count
    texts = [label_text(label) for label in labels]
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

    def embed(self, images: Images, camera: Labels = None, bgr: bool = False) -> Embeddings:
        """Turn images into float embeddings.

        Args:
            images: A folder, or one or a list of: path, encoded bytes, PIL image, uint8 RGB array.
            camera: One camera for all images or one for each, which selects an adapted model's correction.
                Without it, a file's camera is read from its name, as in `c2_0017.jpg`, or from its folder.
            bgr: Whether arrays have OpenCV's channel order.

        Returns:
            Float32 [N, bits], each row of unit length.

        Raises:
            ImageError: If an image cannot be read.
        """
        sources, cameras = list_crops(images, camera, bgr)
        embeddings = np.empty((len(sources), self.bits), np.float32)
        for row, embedding in enumerate(self._embed_all(sources, cameras)):
            embeddings[row] = embedding
        return embeddings

    def encode(
        self, images: Images, bits: int | None = None, camera: Labels = None, bgr: bool = False
    ) -> Codes:
        """Turn images into binary codes.

        Args:
            images: As for `embed`.
            bits: The length of the code. Fewer than the model's give a prefix of the full code.
            camera: As for `embed`.
            bgr: Whether arrays have OpenCV's channel order.

        Returns:
            Uint8 [N, bits / 8], in the order of `numpy.packbits`.

        Raises:
            ImageError: If an image cannot be read.
            ReidError: If the model has no prefix of that length.

        Example:
            >>> codes = reid_zoo.load("fusion").encode("crops", bits=256)
        """
        sources, cameras = list_crops(images, camera, bgr)
        codes = np.empty((len(sources), prefix_length(bits, self.bits) // 8), np.uint8)
        for row, embedding in enumerate(self._embed_all(sources, cameras)):
            codes[row] = binarize(embedding, bits)
        return codes

    def _embed_all(self, sources: list[ImageSource], cameras: list[str | None]) -> Iterator[Embeddings]:
        for result in track(self.embed_each(sources, cameras), "encoding", total=len(sources), unit="image"):
            if isinstance(result, ImageError):
                raise result
            yield result


def list_crops(images: Images, camera: Labels, bgr: bool) -> tuple[list[ImageSource], list[str | None]]:
    """The images and their cameras: those given, or else those that files' names show."""
    if camera is None:
        return list_with_cameras(images, bgr)
    sources = list_images(images, bgr)
    return sources, per_image(camera, len(sources), "camera")
