"""Augmentation as a pure function of images and uniform noise.

The sampler draws the noise, so a run repeats exactly on any backend and any number of replicas.
Images are float32 [N, H, W, 3] from 0 to 1.
"""

import numpy as np
from keras import ops
from numpy.typing import NDArray

from reid_zoo.models.layers import Tensor

_LOOK, _FRAME, _ERASE, _REMIX = slice(0, 10), slice(10, 16), slice(16, 24), slice(24, 29)
_LUMA = (0.299, 0.587, 0.114)


def draw_noise(rng: np.random.Generator, people: int, images_each: int, looks: int) -> NDArray[np.float32]:
    """A row per image. With `looks`, images share that many colour settings, like so many cameras."""
    count = people * images_each
    noise = rng.random((count, _REMIX.stop), np.float32)
    if looks:
        noise[:, _LOOK] = noise[rng.integers(min(looks, count), size=count), _LOOK]
    noise[:, _REMIX] = noise[::images_each, _REMIX].repeat(images_each, axis=0)
    return noise


def look_of(noise: Tensor) -> Tensor:
    """A label that is equal for images with the same colour settings."""
    return noise[:, _LOOK.start]


def reframe(images: Tensor, noise: Tensor, zoom: float) -> Tensor:
    """Flip, shift, and zoom each axis by itself, as detectors' boxes differ."""
    flip, chance, *draws = _columns(noise[:, _FRAME], rank=3)
    amount = ops.cast(chance < 0.8, "float32")
    matrices: list[Tensor] = []
    for size, stretch, shift, reach in zip(images.shape[1:3], draws[:2], draws[2:], (0.5, 1.0), strict=True):
        scale = ops.exp(amount * zoom * reach * (0.7 - 2 * stretch))  # more often in than out
        if len(matrices) == 1:
            scale = ops.where(flip < 0.5, -scale, scale)
        centre = (size - 1) / 2
        wanted = (
            (_grid(size)[:, None] - centre) * scale
            + centre
            + amount * _signed(shift) * size * 0.1 * reach**0.5
        )
        matrices.append(ops.relu(1 - ops.abs(ops.clip(wanted, 0, size - 1) - _grid(size))))
    return _resample(images, *matrices)


def recolour(images: Tensor, noise: Tensor, strength: float) -> Tensor:
    """Another camera's look: blur or sharpening, gamma, gain, tint, saturation and contrast."""
    chance, blur, sharpen, gamma, gain, red, green, blue, saturation, contrast = _columns(noise[:, _LOOK])
    amount = strength * ops.cast(chance < 0.8, "float32")
    width = 0.3 + 1.3 * ops.square(blur[..., 0])
    kernels = [
        ops.softmax(-0.5 * ops.square((_grid(n)[:, None] - _grid(n)) / width)) for n in images.shape[1:3]
    ]
    direction = ops.where(sharpen < 0.25, -1.0, ops.cast(sharpen < 0.7, "float32"))
    images = images + ops.minimum(amount, 1) * direction * (_resample(images, *kernels) - images)

    def factor(draw: Tensor, reach: float) -> Tensor:
        return ops.exp(amount * reach * _signed(draw))

    images = ops.power(ops.clip(images, 1e-4, 1), factor(gamma, 0.4))
    images = images * factor(gain, 0.3) * factor(ops.concatenate([red, green, blue], axis=-1), 0.1)
    grey = ops.sum(images * ops.convert_to_tensor(_LUMA), axis=-1, keepdims=True)
    images = grey + (images - grey) * factor(saturation, 0.4)
    mean = ops.mean(grey, axis=(1, 2), keepdims=True)
    return ops.clip(mean + (images - mean) * factor(contrast, 0.3), 0, 1)


def erase(images: Tensor, noise: Tensor, probability: float) -> Tensor:
    """Cover a rectangle of 2% to 33% of the image with a dull colour, as an occlusion would."""
    chance, area, aspect, top, left, *colour = _columns(noise[:, _ERASE])
    side, skew = ops.sqrt(0.02 + 0.31 * area), ops.exp(0.6 * _signed(aspect))
    covered = chance < probability
    for axis, start, extent in ((1, top, side * skew), (2, left, side / skew)):
        distance = _positions(images, axis) - start * (1 - extent)
        covered = covered & (distance >= 0) & (distance < extent)
    return ops.where(covered, 0.25 + 0.5 * ops.concatenate(colour, axis=-1), images)


def remix(images: Tensor, noise: Tensor, probability: float, images_each: int) -> Tensor:
    """Invent people for a teacher to describe: another's legs, or swapped colour channels.

    All images of one person change alike, so they still show one person.
    """
    splice, waist, swap, rotation, mirror = _columns(noise[:, _REMIX])
    rotated = ops.where(rotation < 0.5, ops.roll(images, 1, axis=-1), ops.roll(images, 2, axis=-1))
    rotated = ops.where(mirror < 0.4, rotated, ops.flip(ops.where(mirror < 0.6, images, rotated), axis=-1))
    images = ops.where(swap < probability / 2, rotated, images)
    below = ops.sigmoid((_positions(images, 1) - 0.42 - 0.2 * waist) * 60) * ops.cast(
        splice < probability, "float32"
    )
    return images + below * (ops.roll(images, images_each, axis=0) - images)


def _columns(noise: Tensor, rank: int = 4) -> list[Tensor]:
    return [ops.reshape(noise[:, k], (-1,) + (1,) * (rank - 1)) for k in range(noise.shape[1])]


def _signed(draw: Tensor) -> Tensor:
    return 2 * draw - 1


def _grid(size: int) -> Tensor:
    return ops.arange(size, dtype="float32")


def _positions(images: Tensor, axis: int) -> Tensor:
    """Rows (axis 1) or columns (axis 2) from 0 to 1, shaped to broadcast over images."""
    return ops.reshape(_grid(images.shape[axis]) / images.shape[axis], (-1,) + (1,) * (3 - axis))


def _resample(images: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """Two small matrix products, which are much faster than gathering pixels."""
    return ops.einsum("nxw,nywc->nyxc", columns, ops.einsum("nyh,nhwc->nywc", rows, images))
