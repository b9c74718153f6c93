"""Reading an image file's size and orientation with TensorFlow's core ops, without decoding it."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

Tensor = Any

UNKNOWN = -1  # an orientation that may be there but that the graph cannot read
_ABSENT = 0
_ORIENTATION_TAG, _SHORT, _LONG = 0x0112, 3, 4
_MAX_CHUNKS = 10_000

_ANY_METADATA = r"(?i:exif)|com\.adobe\.xmp|tiff:Orientation"
# Where EXIF gives no orientation, Pillow also looks in XMP and in PNG's text chunks, which may be compressed.
_OTHER_ORIENTATION = (
    r'tiff:Orientation(="|>)[2-8]|Raw profile type exif|zTXtXML:com\.adobe\.xmp|XML:com\.adobe\.xmp\x00\x01'
)


class ImageBytes:
    """A scalar string, read as numbers. Bytes past its end read as zero."""

    def __init__(self, content: Tensor) -> None:
        self.content = content
        self.length = tf.cast(tf.strings.length(content), tf.int64)
        self._bytes = tf.pad(tf.io.decode_raw(content, tf.uint8), [(0, 1)])

    def number(self, at: Tensor, size: int, big_endian: Tensor = True) -> Tensor:
        """The unsigned integer at each position."""
        places = tf.minimum(tf.cast(at, tf.int64)[..., None] + list(range(size)), self.length)
        weights = tf.constant([256**place for place in range(size)], tf.int64)
        digits = tf.cast(tf.gather(self._bytes, places), tf.int64)
        return tf.reduce_sum(digits * tf.where(big_endian, weights[::-1], weights), axis=-1)

    def has(self, text: bytes, at: Tensor = 0) -> Tensor:
        """Tell whether these bytes stand at this position."""
        start = tf.minimum(tf.cast(at, tf.int64), self.length)
        return tf.strings.substr(self.content, start, tf.constant(len(text), tf.int64)) == text

    def contains(self, pattern: str) -> Tensor:
        """Tell whether a regular expression matches anywhere in the file."""
        return tf.strings.regex_full_match(self.content, rf"\C*({pattern})\C*")


def jpeg_size(file: ImageBytes) -> tuple[Tensor, Tensor]:
    """Read the height and width from a JPEG's frame header."""
    shape = tf.image.extract_jpeg_shape(file.content, tf.int64)
    return shape[0], shape[1]


def png_size(file: ImageBytes) -> tuple[Tensor, Tensor]:
    """Read the height and width from a PNG's IHDR chunk."""
    return file.number(20, 4), file.number(16, 4)


def bmp_size(file: ImageBytes) -> tuple[Tensor, Tensor]:
    """Read the height and width from a BMP's info header."""
    height = file.number(22, 4, False)  # negative where the top row comes first
    return tf.minimum(height, 2**32 - height), file.number(18, 4, False)


def webp_size(file: ImageBytes) -> tuple[Tensor, Tensor]:
    """Read the height and width from a lossy, lossless or extended WebP's first chunk."""
    packed = file.number(21, 4, False)
    lossy = file.number([28, 26], 2, False) % 2**14
    lossless = tf.stack([packed // 2**14, packed]) % 2**14 + 1
    extended = file.number([27, 24], 3, False) + 1
    size = tf.where(file.has(b"VP8 ", 12), lossy, tf.where(file.has(b"VP8L", 12), lossless, extended))
    return size[0], size[1]


def jpeg_orientation(file: ImageBytes) -> Tensor:
    """Find the EXIF orientation among the segments ahead of a JPEG's pixels."""

    def following(at: Tensor) -> Tensor:
        marker = file.number(at, 2)
        is_padding = (marker <= 0xFF00) | (marker == 0xFFFF)
        after = tf.where(is_padding, at + 1, at + 2 + file.number(at + 2, 2))
        return tf.where(marker == 0xFFDA, file.length, after)  # the pixels start here

    return _orientation(
        file, 2, following, lambda at: file.has(b"\xff\xe1", at) & file.has(b"Exif\0\0", at + 4), 4
    )


def png_orientation(file: ImageBytes) -> Tensor:
    """Find the EXIF orientation in a PNG's eXIf chunk."""
    return _orientation(
        file, 8, lambda at: at + 12 + file.number(at, 4), lambda at: file.has(b"eXIf", at + 4), 8
    )


def webp_orientation(file: ImageBytes) -> Tensor:
    """Find the orientation in a WebP's EXIF chunk."""

    def following(at: Tensor) -> Tensor:
        size = file.number(at + 4, 4, False)
        return at + 8 + size + size % 2

    return _orientation(file, 12, following, lambda at: file.has(b"EXIF", at), 8)


def _orientation(
    file: ImageBytes,
    first: int,
    following: Callable[[Tensor], Tensor],
    is_exif: Callable[[Tensor], Tensor],
    header_size: int,
) -> Tensor:
    """Walk a file's chunks to its EXIF block, and give the orientation as Pillow would find it."""

    def search() -> Tensor:
        [at] = tf.while_loop(
            lambda at: (at < file.length) & ~is_exif(at),
            lambda at: [following(at)],
            [tf.constant(first, tf.int64)],
            maximum_iterations=_MAX_CHUNKS,
        )
        gave_up = tf.where(at < file.length, UNKNOWN, _ABSENT)
        found = tf.cond(is_exif(at), lambda: _exif_orientation(file, at + header_size), lambda: gave_up)
        return tf.where((found == _ABSENT) & file.contains(_OTHER_ORIENTATION), UNKNOWN, found)

    return tf.cond(file.contains(_ANY_METADATA), search, lambda: tf.constant(_ABSENT))


def _exif_orientation(file: ImageBytes, at: Tensor) -> Tensor:
    """EXIF is a TIFF directory: a count, then 12-byte entries of tag, type, count and value."""
    start = tf.where(file.has(b"Exif\0\0", at), at + 6, at)
    big_endian = file.has(b"MM", start)
    directory = start + file.number(start + 4, 4, big_endian)
    entries = directory + 2 + 12 * tf.range(file.number(directory, 2, big_endian))
    entries = tf.boolean_mask(entries, file.number(entries, 2, big_endian) == _ORIENTATION_TAG)
    kinds = file.number(entries + 2, 2, big_endian)
    values = tf.where(
        kinds == _SHORT, file.number(entries + 8, 2, big_endian), file.number(entries + 8, 4, big_endian)
    )
    values = tf.where((values >= 1) & (values <= 8), tf.cast(values, tf.int32), 1)
    values = tf.where((kinds == _SHORT) | (kinds == _LONG), values, UNKNOWN)
    return tf.concat([[_ABSENT], values], axis=0)[-1]
