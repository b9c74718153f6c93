"""What every encoder offers, whether it runs here or behind a server."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reid_zoo.codes import Codes, Embeddings, binarize, prefix_length
from reid_zoo.data.cameras import list_with_cameras
from reid_zoo.data.images import Images, ImageSource, list_images
from reid_zoo.data.labels import label_text
from reid_zoo.errors import ImageError, ReidError
from reid_zoo.files import StrPath
from reid_zoo.progress import track
from reid_zoo.zoo.probe import IMAGES, require_distinct_codes, require_vector, signs_vary

logger = logging.getLogger(__name__)

Label = str | int | None
Labels = Label | Iterable[Label]
OnError = Callable[[int, ImageError], None]
"""Takes an unreadable image's position and the reason."""


def per_image(labels: Labels, count: int, what: str) -> list[str | None]:
    """One text label per image, from one label for all or one for each. NaN and the like become None."""
    if isinstance(labels, str | bytes) or not np.iterable(labels):
        return [label_text(labels)] * count
    texts = [label_text(label) for label in labels]
    if len(texts) != count:
        raise ReidError(f"{what} has {len(texts)} values for {count} images; give one, or one per image")
    return texts


class ImageEncoder(ABC):
    """Turns images into unit-length embeddings, whose signs are the code.

    To use a model of your own, subclass this with `name`, `bits`, `fingerprint` and `embed_each`. The signs
    must vary between images, so take the mean feature off. `encode` raises `ReidError` if they do not.

    Example:
        >>> class Mine(reid_zoo.ImageEncoder):
        ...     name, bits, fingerprint = "mine", 512, "mine-v1"
        ...
        ...     def embed_each(self, sources, cameras):
        ...         return (normalize(my_network(source) - mean_feature) for source in sources)
    """

    _first_embeddings: tuple[Embeddings, ...] | None = ()  # None once the codes are known to differ

    @property
    @abstractmethod
    def name(self) -> str:
        """What messages and reports call the model."""

    @property
    @abstractmethod
    def bits(self) -> int:
        """The length of an embedding and of the full code, which is a multiple of 8."""

    @property
    @abstractmethod
    def fingerprint(self) -> str:
        """A text that changes whenever the codes would. Codes can be compared only where it is equal."""

    @cached_property  # so that a subclass may simply assign it
    def card(self) -> dict[str, Any]:
        """What is known about the model. Behind a server, that is nothing."""
        return {}

    @abstractmethod
    def embed_each(
        self, sources: Sequence[ImageSource], cameras: Sequence[str | None]
    ) -> Iterator[Embeddings | ImageError]:
        """Embed images one by one, in bounded memory. An `ImageError` is yielded, and never raised.

        Args:
            sources: Paths, encoded bytes, PIL images or uint8 RGB arrays.
            cameras: The camera of each, or None.

        Yields:
            In order, each image's embedding as float32 [bits] of unit length, or the reason why it has none.
        """

    def encode_each(
        self, sources: Sequence[ImageSource], cameras: Sequence[str | None]
    ) -> Iterator[Codes | ImageError]:
        """Encode images one by one, in bounded memory, without stopping at an unreadable one.

        Args:
            sources: Paths, encoded bytes, PIL images or uint8 RGB arrays.
            cameras: The camera of each, or None.

        Yields:
            In order, each image's full code as uint8 [bits / 8], or the reason why it has none.

        Raises:
            ReidError: If a subclass's embeddings are malformed, or give all images nearly the same code.
        """
        for result in self.embed_each(sources, cameras):
            if isinstance(result, ImageError):
                yield result
            else:
                self._check(result)
                yield binarize(result)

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
        return _fill(np.empty((len(sources), self.bits), np.float32), self.embed_each(sources, cameras))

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
        width = prefix_length(bits, self.bits) // 8
        codes = (x if isinstance(x, ImageError) else x[:width] for x in self.encode_each(sources, cameras))
        return _fill(np.empty((len(sources), width), np.uint8), codes)

    def _check(self, embedding: Embeddings) -> None:
        """Equal codes would make everybody match, so the first embeddings that become codes are examined.

        Copies of one picture give equal codes too. So made-up pictures decide, but only after a suspicion.
        """
        require_vector(self, embedding)
        if self._first_embeddings is None:
            return
        seen = self._first_embeddings = (*self._first_embeddings, embedding)
        is_rectified = np.min(embedding) >= 0  # as after a ReLU, which shows in a single image
        if is_rectified or len(seen) >= IMAGES:
            if is_rectified or not signs_vary(seen):
                require_distinct_codes(self)
            self._first_embeddings = None


Model = ImageEncoder | StrPath
"""An encoder, or what `load` takes."""


def list_crops(images: Images, camera: Labels, bgr: bool) -> tuple[list[ImageSource], list[str | None]]:
    """The images and their cameras: those given, or else those that files' names show."""
    if camera is None:
        return list_with_cameras(images, bgr)
    sources = list_images(images, bgr)
    return sources, per_image(camera, len(sources), "camera")


def readable_results(
    results: Iterable[NDArray[Any] | ImageError], count: int, on_error: OnError | None
) -> dict[int, NDArray[Any]]:
    """Collect the readable images' results by position, and report the others. It raises if none is left."""
    found, errors = {}, {}
    for position, result in enumerate(track(results, "encoding", total=count, unit="image")):
        if isinstance(result, ImageError):
            errors[position] = result
        else:
            found[position] = result
    if errors and not found:
        raise errors[0]
    for position, error in errors.items():
        if on_error is None:
            logger.warning("%s; that query has no results", error)
        else:
            on_error(position, error)
    return found


def _fill(rows: NDArray[Any], results: Iterable[NDArray[Any] | ImageError]) -> NDArray[Any]:
    """Copy the results into the rows, and raise at the first unreadable image."""
    for row, result in zip(rows, track(results, "encoding", total=len(rows), unit="image"), strict=True):
        if isinstance(result, ImageError):
            raise result
        row[:] = result
    return rows
