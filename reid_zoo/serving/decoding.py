"""`read_image` as a graph. It gives the same pixels or refuses the file."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import tensorflow as tf

from reid_zoo.data.images import MAX_PIXELS, MAX_SIDE, NARROW_RANGE, OUTLIER_RATIO
from reid_zoo.serving import headers
from reid_zoo.serving.headers import ImageBytes, Tensor

_AT_ONCE = 4  # bounds the memory of a request full of large images


class _Format(NamedTuple):
    matches: Callable[[ImageBytes], Tensor]
    size: Callable[[ImageBytes], tuple[Tensor, Tensor]]
    orientation: Callable[[ImageBytes], Tensor]
    decode: Callable[[Tensor], Tensor]


def _is_plain_bmp(file: ImageBytes) -> Tensor:
    """24 bits and uncompressed. TensorFlow would take a palette's indices for grey levels."""
    return file.has(b"BM") & (file.number(14, 4, False) >= 40) & file.has(b"\x18\0\0\0\0\0", 28)


_decode_any = partial(tf.io.decode_image, channels=3, expand_animations=False)


def _decode_png(content: Tensor) -> Tensor:
    """Pillow gives only the high bytes of 16-bit grey with alpha, as TensorFlow does by itself."""
    depth, kind = (tf.strings.substr(content, at, 1) for at in (24, 25))
    return tf.cond(
        (depth == b"\x10") & (kind != b"\x04"),
        lambda: _to_8_bits(tf.io.decode_png(content, channels=3, dtype=tf.uint16), kind == b"\0"),
        lambda: _decode_any(content),
    )


def _to_8_bits(image: Tensor, is_grey: Tensor) -> Tensor:
    """Scale 16-bit values by their range where that is narrow, as `read_image` does."""
    values = tf.cast(image, tf.int32)
    counted = tf.reshape(values[..., : tf.where(is_grey, 1, 3)], [-1])
    below = tf.cumsum(tf.math.bincount(counted, minlength=2**16))
    outliers = tf.size(counted) // OUTLIER_RATIO
    ends = tf.searchsorted(below, [outliers, tf.size(counted) - 1 - outliers], side="right")
    span = ends[1] - ends[0]
    return tf.cond(
        (span > 0) & (span < NARROW_RANGE),
        lambda: tf.saturate_cast(
            tf.round(tf.cast(values - ends[0], tf.float32) * tf.cast(255 / span, tf.float32)), tf.uint8
        ),
        lambda: tf.cast(values // 256, tf.uint8),
    )


_FORMATS = (
    _Format(
        lambda file: file.has(b"\xff\xd8\xff"),
        headers.jpeg_size,
        headers.jpeg_orientation,
        partial(tf.io.decode_jpeg, channels=3, dct_method="INTEGER_ACCURATE"),  # as Pillow does
    ),
    _Format(
        lambda file: file.has(b"\x89PNG\r\n\x1a\n") & file.has(b"IHDR", 12),
        headers.png_size,
        headers.png_orientation,
        _decode_png,
    ),
    _Format(
        lambda file: file.has(b"RIFF") & file.has(b"WEBPVP8", 8),
        headers.webp_size,
        headers.webp_orientation,
        _decode_any,
    ),
    _Format(_is_plain_bmp, headers.bmp_size, lambda _: tf.constant(1), _decode_any),
)


def decode_images(contents: Tensor, size: tuple[int, int]) -> Tensor:
    """Image files [N] as upright uint8 RGB [N, height, width, 3]."""
    return tf.map_fn(
        lambda row: _read(ImageBytes(row[0]), row[1], size),
        (contents, tf.range(tf.size(contents))),
        parallel_iterations=_AT_ONCE,
        fn_output_signature=tf.TensorSpec((*size, 3), tf.uint8),
    )


def _read(file: ImageBytes, position: Tensor, size: tuple[int, int]) -> Tensor:
    def require(condition: Tensor, cause: str) -> Tensor:
        message = tf.strings.join(["cannot read image ", tf.strings.as_string(position), f": {cause}"])
        return tf.raw_ops.Assert(condition=condition, data=[message])

    def read_as(format: _Format) -> Tensor:
        (height, width), orientation = format.size(file), format.orientation(file)
        checks = [
            require(
                (tf.maximum(height, width) <= MAX_SIDE) & (height * width <= MAX_PIXELS),
                f"it is over the limit of {MAX_PIXELS:,} pixels, or {MAX_SIDE:,} on a side",
            ),
            require(
                orientation != headers.UNKNOWN, "its metadata may rotate it; save it upright without any"
            ),
        ]
        with tf.control_dependencies(checks):
            image = format.decode(tf.identity(file.content))
        resized = tf.image.resize(_upright(image, orientation), size, antialias=True)
        return tf.saturate_cast(tf.round(resized), tf.uint8)

    matches = tf.stack([format.matches(file) for format in _FORMATS])
    known = require(tf.reduce_any(matches), "it is none of JPEG, PNG, WebP and 24-bit BMP; convert it to PNG")
    with tf.control_dependencies([known]):
        index = tf.argmax(tf.cast(matches, tf.int32), output_type=tf.int32)
    return tf.switch_case(index, [partial(read_as, format) for format in _FORMATS])


def _upright(image: Tensor, orientation: Tensor) -> Tensor:
    """EXIF's orientations 5 to 8 swap rows and columns; then each reverses none, one or both of them."""

    def turn() -> Tensor:
        swapped = tf.transpose(image, tf.where(orientation >= 5, [1, 0, 2], [0, 1, 2]))
        reverses = tf.gather(
            [[False, False], [False, True], [True, True], [True, False]], (orientation - 1) % 4
        )
        return tf.reverse(swapped, tf.where(reverses)[:, 0])

    return tf.ensure_shape(tf.cond(orientation > 1, turn, lambda: image), (None, None, 3))
