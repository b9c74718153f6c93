"""The zoo's own layers. Saved models name them, so their configs and weights never change meaning."""

from collections.abc import Iterator, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

Tensor = Any
Shape = tuple[int | None, ...]
HEAD_WIDTH = 64
serializable = keras.saving.register_keras_serializable(package="reid_zoo")


@serializable
class Interleave(keras.Layer):
    """Concatenates the parts' codes bit by bit, so that every prefix covers the whole body."""

    def call(self, parts: Sequence[Tensor]) -> Tensor:
        return ops.reshape(ops.stack(parts, axis=-1), (-1, len(parts) * parts[0].shape[-1]))


@serializable
class PartPooling(keras.Layer):
    """Concatenates the means of a feature map's horizontal stripes.

    Each stripe is (top, bottom) as shares of the height. A row counts as far as it lies within the stripe.
    """

    def __init__(self, stripes: Sequence[Sequence[float]], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.stripes = [[float(top), float(bottom)] for top, bottom in stripes]

    def call(self, x: Tensor) -> Tensor:
        edges = np.linspace(0, 1, x.shape[1] + 1, dtype=np.float32)
        shares = np.stack([np.diff(edges.clip(top, bottom)) / (bottom - top) for top, bottom in self.stripes])
        pooled = ops.matmul(ops.cast(shares[None], x.dtype), ops.mean(x, axis=2))
        return ops.reshape(pooled, (-1, len(shares) * x.shape[-1]))

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "stripes": [list(stripe) for stripe in self.stripes]}


@serializable
class InstanceNorm(keras.Layer):
    """Normalises each channel over one image. No builder uses it, but saved models may hold it."""

    def build(self, shape: Shape) -> None:
        self.gamma = self.add_weight(name="gamma", shape=shape[-1:], initializer="ones")
        self.beta = self.add_weight(name="beta", shape=shape[-1:], initializer="zeros")

    def call(self, x: Tensor) -> Tensor:
        x = ops.cast(x, "float32")
        centred = x - ops.mean(x, axis=(1, 2), keepdims=True)
        variance = ops.mean(ops.square(centred), axis=(1, 2), keepdims=True)
        scale = ops.rsqrt(variance + 1e-3) * ops.cast(self.gamma, "float32")
        return ops.cast(centred * scale, self.compute_dtype) + self.beta

    def compute_output_shape(self, shape: Shape) -> Shape:
        return shape


@serializable
class Square(keras.Layer):
    """DFBP's square layer, equation 1: (f1 - f2) squared, element by element."""

    def call(self, pair: Sequence[Tensor]) -> Tensor:
        return ops.square(pair[0] - pair[1])


class _Weighted(keras.Layer):
    """Weighs its inputs by settings, not by trained weights."""

    def __init__(self, coefficients: Sequence[float], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.coefficients = [float(value) for value in coefficients]

    def weigh(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        return [value * x for value, x in zip(self.coefficients, inputs, strict=True)]

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "coefficients": self.coefficients}


@serializable
class WeightedSum(_Weighted):
    """DFBP's equation 6: P = alpha_1 p_1 + ... + alpha_n p_n."""

    def call(self, subregions: Sequence[Tensor]) -> Tensor:
        first, *rest = self.weigh(subregions)
        return sum(rest, first)


@serializable
class WeightedConcatenate(_Weighted):
    """DFBP's equation 7: F = [eta P, phi B], with P and B first scaled to unit length."""

    def call(self, features: Sequence[Tensor]) -> Tensor:
        return ops.concatenate(self.weigh([ops.normalize(x) for x in features]), axis=-1)


@serializable
class Tokens(keras.Layer):
    """Flattens a grid of patches, adds their positions, and puts the class token first.

    In training it leaves out the share `dropout` of the patches. Every row loses as many, so the rest still
    form a grid. The trainer sets that share, and it is not saved.
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.dropout = 0.0
        self.seeds = keras.random.SeedGenerator()

    def build(self, shape: Shape) -> None:
        self.position = self.add_weight(name="position", shape=shape[1:], initializer="zeros")
        self.token = self.add_weight(name="token", shape=shape[-1:], initializer="random_normal")

    def call(self, grid: Tensor, training: bool = False) -> Tensor:
        _, rows, columns, width = grid.shape
        grid = grid + ops.cast(resize_positions(self.position, rows, columns), grid.dtype)
        kept = max(round(columns * (1 - self.dropout)), 1) if training else columns
        if kept < columns:
            draws = keras.random.uniform((ops.shape(grid)[0], rows, columns), seed=self.seeds)
            chosen = ops.one_hot(ops.argsort(draws)[..., :kept], columns, dtype=grid.dtype)
            grid = ops.matmul(chosen, grid)
        patches = ops.reshape(grid, (-1, rows * kept, width))
        return ops.concatenate([ops.zeros_like(patches[:, :1]) + self.token, patches], axis=1)


@serializable
class TokenGrid(keras.Layer):
    """From [tokens, the grid that they came from] to the patch tokens as a feature map."""

    def call(self, inputs: list[Tensor]) -> Tensor:
        tokens, grid = inputs
        rows, (_, length, width) = grid.shape[1], tokens.shape
        return ops.reshape(tokens[:, 1:], (-1, rows, (length - 1) // rows, width))


@serializable
class Attention(keras.Layer):
    """Multi-head attention over queries, keys and values that are already projected."""

    def call(self, projected: Tensor) -> Tensor:
        length, width = projected.shape[1], projected.shape[2] // 3
        heads = ops.reshape(projected, (-1, length, 3, width // HEAD_WIDTH, HEAD_WIDTH))
        query, key, value = ops.unstack(ops.transpose(heads, (2, 0, 3, 1, 4)), 3)
        weights = self.weigh(ops.matmul(query, ops.swapaxes(key, 2, 3)))
        return ops.reshape(ops.swapaxes(ops.matmul(weights, value), 1, 2), (-1, length, width))

    @staticmethod
    def weigh(scores: Tensor) -> Tensor:
        return ops.cast(ops.softmax(ops.cast(scores, "float32") * HEAD_WIDTH**-0.5), scores.dtype)


@serializable
class LayerScale(keras.Layer):
    """Multiplies each channel by a weight of its own."""

    def build(self, shape: Shape) -> None:
        self.gamma = self.add_weight(name="gamma", shape=shape[-1:], initializer="ones")

    def call(self, x: Tensor) -> Tensor:
        return x * self.gamma


def resize_positions(table: Tensor, rows: int, columns: int) -> Tensor:
    """A table of position embeddings [rows, columns, width] for another grid of patches."""
    if tuple(table.shape[:2]) == (rows, columns):
        return table
    return ops.image.resize(ops.cast(table, "float32"), (rows, columns), "bicubic", antialias=True)


def nested_layers(model: keras.Model) -> Iterator[keras.Layer]:
    """Every layer, and after each inner model its own layers."""
    for layer in model.layers:
        yield layer
        if isinstance(layer, keras.Model):
            yield from nested_layers(layer)
