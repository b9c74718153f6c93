"""3 x 3 convolution by Winograd's F(4 x 4, 3 x 3), which needs a quarter of the multiplications.

Every step is one matrix product, so gradients come for free and are just as cheap.
"""

from functools import cache

import numpy as np
from keras import ops
from numpy.typing import NDArray

from reid_zoo.models.layers import Tensor

_TILE = 4
_POINTS = (0, 1, -1, 2, -0.5)  # and infinity; these keep float32's error near 1e-5 of the output
_SPAN = len(_POINTS) + 1


def convolve(x: Tensor, kernel: Tensor) -> Tensor:
    """As `ops.conv(x, kernel, padding="same")`, for x of shape [N, H, W, C] with known H and W."""
    height, width, channels = x.shape[1:]
    count, filters = ops.shape(x)[0], kernel.shape[-1]
    (rows_in, rows_out), (columns_in, columns_out) = _transforms(height), _transforms(width)
    bands = np.eye(rows_in.shape[1])  # a band is one row of tiles
    across_in = np.einsum("sr,btw->bstrw", bands, columns_in).reshape(-1, len(bands) * width)
    across_out = np.einsum("sr,wbt->rwbst", bands, columns_out).reshape(len(bands) * width, -1)

    x = _apply(rows_in.reshape(-1, height), ops.transpose(x, (1, 2, 0, 3)))
    x = _apply(np.stack([across_in] * _SPAN), x)
    kernel = _apply(np.kron(_evaluation(3), _evaluation(3)), kernel)
    x = ops.matmul(ops.reshape(x, (_SPAN**2, -1, channels)), ops.reshape(kernel, (-1, channels, filters)))
    x = _apply(np.stack([across_out] * _SPAN), x)
    x = _apply(rows_out.reshape(height, -1), x)
    return ops.transpose(ops.reshape(x, (height, width, count, filters)), (2, 0, 1, 3))


def _apply(matrix: NDArray[np.floating], x: Tensor) -> Tensor:
    """Multiply the leading axes of x by a matrix, or by a stack of them."""
    return ops.matmul(matrix.astype(np.float32), ops.reshape(x, (*matrix.shape[:-2], matrix.shape[-1], -1)))


def _evaluation(terms: int) -> NDArray[np.float64]:
    """From a polynomial's coefficients to its values at the points."""
    return np.vstack([np.vander(_POINTS, terms, increasing=True), np.eye(terms)[-1]])


@cache
def _transforms(size: int) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Along one axis, into tiles [point, tile, pixel] and back [pixel, point, tile], padding included."""
    tiles = -(-size // _TILE)
    into, back = np.zeros((_SPAN, tiles, tiles * _TILE + 2)), np.zeros((tiles * _TILE, _SPAN, tiles))
    for tile, start in enumerate(range(0, size, _TILE)):
        into[:, tile, start : start + _SPAN] = np.linalg.inv(_evaluation(_SPAN)).T
        back[start : start + _TILE, :, tile] = _evaluation(_TILE).T
    return into[:, :, 1 : size + 1], back[:size]
