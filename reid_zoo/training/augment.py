"""Augmentation as a pure function of images and uniform noise.

The sampler draws the noise, so a run repeats exactly on any backend and any number of replicas.
Between `augment`'s first and last step, images are float32 [N, 3, H, W] from 0 to 1: with the channels
first, resampling is two plain matrix products.
"""

from collections.abc import Sequence

import numpy as np
from keras import ops
from numpy.typing import NDArray

from reid_zoo.models.layers import Tensor

_LOOK, _AFFINE, _ERASE = slice(0, 10), slice(10, 16), slice(16, 24)
_LUMA = (0.299, 0.587, 0.114)
_BLUR_ROWS = 128  # blur is measured in pixels of an image this high


def draw_noise(rng: np.random.Generator, count: int, looks: int) -> NDArray[np.float32]:
    """A row per image. With `looks`, images share that many colour settings, like so many cameras."""
    noise = rng.random((count, _ERASE.stop), np.float32)
    if looks:
        noise[:, _LOOK] = noise[rng.integers(min(looks, count), size=count), _LOOK]
    return noise


def look_of(noise: Tensor) -> Tensor:
    """A label that is equal for images with the same colour settings, and for all that keep their own."""
    return ops.minimum(noise[:, _LOOK.start], 0.5)


def augment(
    pixels: Tensor, noise: Tensor, size: Sequence[int], zoom: float, colour: float = 0.0, erase: float = 0.0
) -> Tensor:
    """From uint8 images [N, H, W, 3] to augmented ones of `size`. With every strength 0, they only flip."""
    images = ops.cast(ops.transpose(pixels, (0, 3, 1, 2)), "float32") / 255
    images = _random_affine(images, noise, size, zoom)
    if colour:
        images = _colour_jitter(images, noise, colour)
    if erase:
        images = _random_erasing(images, noise, erase)
    return ops.transpose(ops.cast(ops.clip(ops.round(images * 255), 0, 255), "uint8"), (0, 2, 3, 1))


def _random_affine(images: Tensor, noise: Tensor, size: Sequence[int], zoom: float) -> Tensor:
    """Flip, and shift and zoom each axis by itself, as detectors' boxes differ."""
    flip, chance, *draws = _columns(noise[:, _AFFINE], rank=3)
    amount = zoom * ops.cast(chance < 0.8, "float32")
    mirrors = (1.0, ops.where(flip < 0.5, -1.0, 1.0))
    matrices = []
    for old, new, mirror, stretch, shift, reach in zip(
        images.shape[2:], size, mirrors, draws[:2], draws[2:], (0.5, 1.0), strict=True
    ):
        scale = mirror * old / new * ops.exp(amount * reach * (0.7 - 2 * stretch))  # more often in than out
        centre = (old - 1) / 2 + amount * _signed(shift) * old * 0.5 * reach**0.5
        wanted = ops.clip((_grid(new)[:, None] - (new - 1) / 2) * scale + centre, 0, old - 1)
        weights = ops.relu(1 - ops.abs(wanted - _grid(old)) / max(old / new, 1))  # wider where it shrinks
        matrices.append(weights / ops.sum(weights, axis=-1, keepdims=True))
    return _resample(images, *matrices)


def _colour_jitter(images: Tensor, noise: Tensor, strength: float) -> Tensor:
    """For half of the images, another camera's sharpness, gamma, gain, tint, saturation and contrast."""
    chance, blur, sharpen, gamma, gain, red, green, blue, saturation, contrast = _columns(noise[:, _LOOK])
    amount = strength * ops.cast(chance < 0.5, "float32")
    width = (0.3 + 1.3 * ops.square(blur[..., 0])) * images.shape[2] / _BLUR_ROWS
    distances = [_grid(n)[:, None] - _grid(n) for n in images.shape[2:]]
    # The floor keeps far weights from becoming subnormal numbers, which processors multiply very slowly.
    kernels = [ops.softmax(ops.maximum(-0.5 * ops.square(x / width), -20)) for x in distances]
    direction = ops.where(sharpen < 0.25, -1.0, ops.cast(sharpen < 0.7, "float32"))
    images = images + ops.minimum(amount, 1) * direction * (_resample(images, *kernels) - images)

    def factor(draw: Tensor, reach: float) -> Tensor:
        return ops.exp(amount * reach * _signed(draw))

    images = ops.exp(ops.log(ops.clip(images, 1e-4, 1)) * factor(gamma, 0.4))
    images = images * factor(gain, 0.3) * factor(ops.concatenate([red, green, blue], axis=1), 0.1)
    grey = sum(share * images[:, k : k + 1] for k, share in enumerate(_LUMA))
    images = grey + (images - grey) * factor(saturation, 0.4)
    mean = ops.mean(grey, axis=(2, 3), keepdims=True)
    return mean + (images - mean) * factor(contrast, 0.3)


def _random_erasing(images: Tensor, noise: Tensor, probability: float) -> Tensor:
    """Cover a rectangle of 2% to 33% of the image with a dull colour, as an occlusion would."""
    chance, area, aspect, top, left, *colour = _columns(noise[:, _ERASE])
    side, skew = ops.sqrt(0.02 + 0.31 * area), ops.exp(0.6 * _signed(aspect))
    rows, columns = (_grid(n) / n for n in images.shape[2:])
    covered = chance < probability
    for positions, start, extent in ((rows[:, None], top, side * skew), (columns, left, side / skew)):
        distance = positions - start * (1 - extent)
        covered = covered & (distance >= 0) & (distance < extent)
    return ops.where(covered, 0.25 + 0.5 * ops.concatenate(colour, axis=1), images)


def _columns(noise: Tensor, rank: int = 4) -> list[Tensor]:
    return [ops.reshape(noise[:, k], (-1,) + (1,) * (rank - 1)) for k in range(noise.shape[1])]


def _signed(draw: Tensor) -> Tensor:
    return 2 * draw - 1


def _grid(size: int) -> Tensor:
    return ops.arange(size, dtype="float32")


def _resample(images: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """Two small matrix products, which are much faster than gathering pixels."""
    return ops.matmul(rows[:, None], ops.matmul(images, ops.swapaxes(columns, 1, 2)[:, None]))
