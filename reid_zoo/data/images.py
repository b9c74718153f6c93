"""The one way from a user's image to a model's pixels, for training and encoding alike."""

import io
import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError

from reid_zoo.errors import ImageError, ReidError

logger = logging.getLogger(__name__)

ImageSource = str | os.PathLike[str] | bytes | Image.Image | NDArray[Any]
Images = ImageSource | Iterable[ImageSource]
Pixels = NDArray[np.uint8]

_SUFFIXES_BY_FORMAT = {
    "JPEG": ".jpg .jpeg .jpe .jfif",
    "PNG": ".png",
    "BMP": ".bmp",
    "WEBP": ".webp",
    "TIFF": ".tif .tiff",
    "GIF": ".gif",
    "PPM": ".ppm .pgm .pnm",
    "AVIF": ".avif",
    "HEIF": ".heic .heif .hif",
}
FORMATS = tuple(_SUFFIXES_BY_FORMAT)
SUFFIXES = frozenset(" ".join(_SUFFIXES_BY_FORMAT.values()).split())

MAX_PIXELS = 65_000_000  # a phone's "64 megapixels" are a few more
MAX_SIDE = 65_535  # resizing needs memory in proportion to the width alone

# A 16-bit image whose values span less than this is stretched over its own range.
NARROW_RANGE = 2**14
# One value in this many is ignored at each end of that range, so that dead and hot pixels do not set it.
OUTLIER_RATIO = 1000

# A large JPEG is decoded at reduced scale, but never below this many times the wanted size.
_DRAFT_MARGIN = 2
_SMALLEST_FRAME = 320  # pixels across
_MAX_FRAME_REPORTS = 100
_frames_reported: set[object] = set()
_TRANSPOSITIONS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
# Only an administrator may list some of these, and others hold deleted pictures.
_SYSTEM_FOLDERS = ("__MACOSX", "@eaDir", "lost+found", "$RECYCLE.BIN", "System Volume Information")
# Files that often lie among images and are surely none. Any other file that is not read gets a warning.
_NO_PICTURES = frozenset(
    """.cache .csv .db .gallery .gz .h5 .html .ini .json .jsonl .list .log .lst .m .mat .md .npy .npz .pkl .py
    .sh .tar .tsv .txt .xlsx .xml .xmp .yaml .yml .zip""".split()  # noqa: SIM905
)


def _open_heif(file: Any, name: Any) -> ImageFile.ImageFile:
    from pillow_heif import HeifImageFile  # only now, since few need it and it is slow to import

    return HeifImageFile(file, name)


if "HEIF" not in Image.OPEN:
    Image.register_open(
        "HEIF", _open_heif, lambda start: start[4:12].startswith((b"ftyphe", b"ftypmif1", b"ftypmsf1"))
    )


def is_hidden(name: str) -> bool:
    """Whether a file or folder is an operating system's litter, such as `._0001.jpg`."""
    return name.startswith(".") or name in _SYSTEM_FOLDERS


def is_image_name(name: str) -> bool:
    """Tell by its suffix whether a file is an image that can be read, and is not hidden."""
    return not is_hidden(name) and name[name.rfind(".") :].lower() in SUFFIXES


def warn_unread(names: Sequence[str], where: object) -> None:
    """Say so if any of these files, which are not read as images, may hold a picture."""
    if names := [name for name in names if not _is_surely_no_picture(name.rpartition("/")[2].lower())]:
        message = "%s: left out %d of its files, such as %r, because their suffix is not one of %s"
        logger.warning(message, where, len(names), names[0], ", ".join(FORMATS))


def _is_surely_no_picture(name: str) -> bool:
    return name[name.rfind(".") :] in _NO_PICTURES or name.startswith(("readme", "license"))


def find_images(folder: str | os.PathLike[str]) -> list[Path]:
    """The image files below a folder, sorted by name. Links are followed, circles are not."""
    others: list[str] = []
    images = list(_walk(Path(folder), frozenset(), others))
    warn_unread(others, os.fspath(folder))
    return images


def _walk(folder: Path, ancestors: frozenset[Path], others: list[str]) -> Iterator[Path]:
    real = folder.resolve()
    if real in ancestors:
        return
    with os.scandir(folder) as scan:
        entries = sorted(scan, key=lambda entry: entry.name)
    for entry in entries:
        if is_hidden(entry.name):
            continue
        if entry.is_dir():
            yield from _walk(folder / entry.name, ancestors | {real}, others)
        elif is_image_name(entry.name):
            yield folder / entry.name
        else:
            others.append(entry.path)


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


def list_items(images: Images) -> list[Any]:
    """The items of a collection, or else a list of the one item. Folders and arrays are not expanded."""
    return list(images) if isinstance(images, list | tuple | set | Iterator) else [images]


def _from_bgr(array: NDArray[Any]) -> NDArray[Any]:
    return array[..., 2::-1] if array.ndim > 2 and array.shape[-1] in (3, 4) else array


def describe(source: ImageSource, position: int | None = None) -> str:
    """How messages name an image: by its path, else by its place in the call."""
    if isinstance(source, str | os.PathLike):
        return os.fspath(source)
    return "the image" if position is None else f"image {position}"


def read_image(source: ImageSource, size: tuple[int, int] | None = None, name: str | None = None) -> Pixels:
    """Decode an image to upright RGB. Alpha is dropped, and deeper pixels are scaled to 8 bits.

    Args:
        source: A path, encoded bytes, a PIL image or a uint8 RGB array.
        size: The height and width to resize to. An image that looks like a whole frame then gets a warning.
        name: What messages call the image, if not its path.

    Returns:
        Uint8 [height, width, 3].

    Raises:
        ImageError: If the image is damaged, of another format, or over `MAX_PIXELS` or `MAX_SIDE`.
    """
    try:
        image = _to_rgb(_decode(source, size))
    except UnidentifiedImageError as error:
        cause = f"it is empty, damaged or none of {', '.join(FORMATS)}"
        raise ImageError(f"cannot read {name or describe(source)}: {cause}") from error
    except Exception as error:  # a damaged file can make a decoder raise an error of any type
        cause = " ".join((getattr(error, "strerror", None) or str(error) or type(error).__name__).split())
        raise ImageError(f"cannot read {name or describe(source)}: {cause}") from error
    if size is not None and image.size != size[::-1]:
        if _looks_like_a_frame(*image.size) and size[0] > size[1]:
            _warn_of_frame(source, name, image.size)
        image = image.resize(size[::-1], Image.Resampling.BILINEAR)
    return np.asarray(image)


def _looks_like_a_frame(width: int, height: int) -> bool:
    """A crop of a person is about half as wide as it is high, and a frame is 3:4 or wider."""
    return width >= _SMALLEST_FRAME and width >= 0.74 * height


def _warn_of_frame(source: ImageSource, name: str | None, size: tuple[int, int]) -> None:
    """Once for each folder of files, and once for each size of other images."""
    key = Path(source).absolute().parent if isinstance(source, str | os.PathLike) else size
    if key not in _frames_reported and len(_frames_reported) < _MAX_FRAME_REPORTS:
        _frames_reported.add(key)
        logger.warning(
            "%s looks like a whole frame, but a model takes the crop of one person, so its code will mean "
            "little; cut people out with a detector's boxes first",
            name or describe(source),
        )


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
        _check_size(*source.size)
        return _upright(source, source)
    with _open(source) as image:
        _check_size(*image.size)
        if size is not None:
            image.draft(None, (max(size) * _DRAFT_MARGIN,) * 2)
        return _upright(_deep_colour(image, source) or image, image)


def _open(source: str | os.PathLike[str] | bytes) -> ImageFile.ImageFile:
    return Image.open(io.BytesIO(source) if isinstance(source, bytes) else source, formats=FORMATS)


def _check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS or max(width, height) > MAX_SIDE:
        raise ValueError(
            f"{width} x {height} is over the limit of {MAX_PIXELS:,} pixels, or {MAX_SIDE:,} on a side"
        )


def _upright(image: Image.Image, original: Image.Image) -> Image.Image:
    """Turn an image as its original's EXIF says. Pillow's own function fails on any mistyped tag."""
    original.load()  # which already turns a TIFF
    try:
        transposition = _TRANSPOSITIONS.get(original.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # damaged metadata must not cost the picture
        transposition = None
    return image if transposition is None else image.transpose(transposition)


def _deep_colour(image: ImageFile.ImageFile, source: str | os.PathLike[str] | bytes) -> Image.Image | None:
    """A 16-bit colour image, scaled. Pillow keeps only the high bytes, so a second pass reads the low."""
    if image.format not in ("PNG", "TIFF") or not all(
        _raw_mode(tile).startswith(("RGB;16", "RGBA;16")) for tile in image.tile
    ):
        return None
    with _open(source) as swapped:
        for at, tile in enumerate(swapped.tile):
            mode = _raw_mode(tile)[:-1] + ("L" if _raw_mode(tile).endswith("B") else "B")
            swapped.tile[at] = tile._replace(
                args=(mode, *tile.args[1:]) if isinstance(tile.args, tuple) else mode
            )
        values = np.asarray(image)[..., :3].astype(np.uint16) << 8 | np.asarray(swapped)[..., :3]
    return Image.fromarray(_to_8_bits(values))


def _raw_mode(tile: Any) -> str:
    return str(tile.args[0] if isinstance(tile.args, tuple) else tile.args)


def _to_8_bits(values: NDArray[Any]) -> Pixels:
    """Thermal and 12-bit cameras use a small part of 16 bits, so such values are scaled by their range."""
    finite = values[np.isfinite(values)] if values.dtype.kind == "f" else values.ravel()
    if not finite.size:
        raise ValueError("none of its pixels is a number")
    ends = [finite.size // OUTLIER_RATIO, -1 - finite.size // OUTLIER_RATIO]
    low, high = np.partition(finite, ends)[ends].tolist()
    if values.dtype.kind != "f" and 0 <= low <= high < 2**16 and not 0 < high - low < NARROW_RANGE:
        return (values.clip(0, 2**16 - 1) >> 8).astype(np.uint8)
    scaled = (values.astype(np.float32) - low) * (255 / (high - low or 1))
    return np.nan_to_num(scaled, copy=False).clip(0, 255).round().astype(np.uint8)


def _from_array(array: NDArray[Any]) -> Image.Image:
    if array.dtype != np.uint8:
        scaled = array.dtype.kind == "f" and array.size and (array.max() <= 1 or array.min() < 0)
        cause = "looks already scaled" if scaled else "is not uint8"
        raise ValueError(f"this {array.dtype} array {cause}; pass uint8 RGB from 0 to 255")
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    if not (array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (3, 4))):
        raise ValueError(f"its shape is {array.shape}; expected (height, width, 3)")
    _check_size(array.shape[1], array.shape[0])
    return Image.fromarray(array)


def _to_rgb(image: Image.Image) -> Image.Image:
    if 0 in image.size:
        raise ValueError("it has no pixels")
    if image.mode.startswith(("I", "F")):  # Pillow would clip deep grey instead of scaling it
        image = Image.fromarray(_to_8_bits(np.asarray(image)))
    if image.mode == "P":  # straight to RGB warns where the palette has transparency
        image = image.convert("RGBA")
    return image if image.mode == "RGB" else image.convert("RGB")
