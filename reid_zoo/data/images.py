"""The one way from a user's image to a model's pixels, for training and encoding alike."""

import io
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from reid_zoo.errors import ImageError, ReidError

ImageSource = str | os.PathLike[str] | bytes | Image.Image | NDArray[Any]
Images = ImageSource | Iterable[ImageSource]
Pixels = NDArray[np.uint8]

FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "TIFF", "GIF")
SUFFIXES = frozenset({".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".webp", ".tif", ".tiff", ".gif"})
MAX_PIXELS = 64_000_000

# A large JPEG is decoded at reduced scale, but never below this many times the wanted size.
_DRAFT_MARGIN = 2


def is_hidden(name: str) -> bool:
    """Whether a file or folder is an operating system's litter, such as `._0001.jpg`."""
    return name.startswith(".") or name in ("__MACOSX", "@eaDir")


def is_image_name(name: str) -> bool:
    return not is_hidden(name) and name[name.rfind(".") :].lower() in SUFFIXES


def find_images(folder: str | os.PathLike[str]) -> list[Path]:
    """The image files below a folder, sorted by name. Links are followed, circles are not."""
    return list(_walk(Path(folder), frozenset()))


def _walk(folder: Path, ancestors: frozenset[Path]) -> Iterator[Path]:
    real = folder.resolve()
    if real in ancestors:
        return
    with os.scandir(folder) as scan:
        entries = sorted(scan, key=lambda entry: entry.name)
    for entry in entries:
        if entry.is_dir():
            if not is_hidden(entry.name):
                yield from _walk(folder / entry.name, ancestors | {real})
        elif is_image_name(entry.name):
            yield folder / entry.name


def list_images(images: Images, bgr: bool = False) -> list[ImageSource]:
    """One source per image: folders are expanded, and a single image becomes a list of one.

    Args:
        images: A folder, or one or a list of: path, encoded bytes, PIL image, uint8 array.
        bgr: Whether arrays have OpenCV's channel order. Files and PIL images know their own.

    Returns:
        What `read_image` takes, with every array in RGB order.

    Raises:
        ReidError: If a folder holds no images, or an item is of another type.
    """
    if isinstance(images, str | os.PathLike):
        if not Path(images).is_dir():
            return [images]
        found: list[ImageSource] = list(find_images(images))
        if not found:
            raise ReidError(f"{images} holds no images; expected {', '.join(FORMATS)} files")
        return found
    if isinstance(images, bytearray | memoryview):
        return [bytes(images)]
    if isinstance(images, bytes | Image.Image):
        return [images]
    if hasattr(images, "__array__"):
        array = np.asarray(images)
        if array.dtype.kind not in "OUS":
            array = _from_bgr(array) if bgr else array
            return list(array) if array.ndim == 4 else [array]
    if not isinstance(images, Iterable):
        raise ReidError(f"expected a path, bytes, a PIL image or a uint8 array, not {type(images).__name__}")
    return [source for item in images for source in list_images(item, bgr)]


def _from_bgr(array: NDArray[Any]) -> NDArray[Any]:
    return array[..., 2::-1] if array.ndim > 2 and array.shape[-1] in (3, 4) else array


def describe(source: ImageSource, position: int | None = None) -> str:
    """How messages name an image: by its path, else by its place in the call."""
    if isinstance(source, str | os.PathLike):
        return os.fspath(source)
    return "the image" if position is None else f"image {position}"


def read_image(source: ImageSource, size: tuple[int, int] | None = None, name: str | None = None) -> Pixels:
    """Decode to upright uint8 RGB, resized to `size` (height, width) if given. Alpha is dropped."""
    try:
        image = _to_rgb(_decode(source, size))
    except UnidentifiedImageError as error:
        cause = f"it is empty, damaged or none of {', '.join(FORMATS)}"
        raise ImageError(f"cannot read {name or describe(source)}: {cause}") from error
    except (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError) as error:
        cause = getattr(error, "strerror", None) or str(error)
        raise ImageError(f"cannot read {name or describe(source)}: {cause}") from error
    if size is not None and image.size != size[::-1]:
        image = image.resize(size[::-1], Image.Resampling.BILINEAR)
    return np.asarray(image)


def as_file(source: ImageSource, name: str | None = None) -> bytes:
    """The image's file, byte for byte, or a PNG of an image that has no file."""
    if isinstance(source, bytes):
        return source
    if isinstance(source, str | os.PathLike):
        return Path(source).read_bytes()
    Image.fromarray(read_image(source, name=name)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def _decode(source: ImageSource, size: tuple[int, int] | None) -> Image.Image:
    if isinstance(source, np.ndarray):
        return _from_array(source)
    if isinstance(source, Image.Image):
        return ImageOps.exif_transpose(source)
    with Image.open(io.BytesIO(source) if isinstance(source, bytes) else source, formats=FORMATS) as image:
        if image.width * image.height > MAX_PIXELS:
            raise ValueError(f"{image.width} x {image.height} is over the limit of {MAX_PIXELS:,} pixels")
        if size is not None:
            image.draft(None, (max(size) * _DRAFT_MARGIN,) * 2)
        ImageOps.exif_transpose(image, in_place=True)  # loads it, too
        return image


def _from_array(array: NDArray[Any]) -> Image.Image:
    if array.dtype != np.uint8:
        scaled = array.dtype.kind == "f" and array.size and (array.max() <= 1 or array.min() < 0)
        cause = "looks already scaled" if scaled else "is not uint8"
        raise ValueError(f"this {array.dtype} array {cause}; pass uint8 RGB from 0 to 255")
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    if not (array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (3, 4))):
        raise ValueError(f"its shape is {array.shape}; expected (height, width, 3)")
    return Image.fromarray(array)


def _to_rgb(image: Image.Image) -> Image.Image:
    if 0 in image.size:
        raise ValueError("it has no pixels")
    if image.mode == "F":
        raise ValueError("its pixels are floats of unknown range; save it with 8 or 16 bits")
    if image.mode.startswith("I"):  # Pillow would clip 16-bit grey instead of scaling it
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    if image.mode == "P":  # straight to RGB warns where the palette has transparency
        image = image.convert("RGBA")
    return image if image.mode == "RGB" else image.convert("RGB")
