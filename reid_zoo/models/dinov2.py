"""DINOv2's vision transformer (Oquab et al., 2023)."""

from dataclasses import dataclass
from typing import Any

import keras
from keras import layers, ops
from numpy.typing import NDArray

from reid_zoo.errors import ReidError
from reid_zoo.models.layers import Shape, Tensor, serializable
from reid_zoo.models.pretrained import dinov2_sources, keras_weight

PATCH, HEAD_WIDTH = 14, 64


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


@dataclass(frozen=True)
class DinoV2:
    """A backbone whose stages are the transformer's blocks."""

    repository: str
    width: int
    stages: int = 12

    def features(self, x: Tensor, stages: range, last_stride: int) -> Tensor:
        first = stages[0]
        if first > 1:  # the map holds its positions already, and gets a class token of its own
            grid, tokens = x, Tokens(name=f"layer{first}_tokens")
        elif None in x.shape[1:3] or min(x.shape[1:3]) < PATCH:
            raise ReidError(f"DINOv2 needs an input of one fixed size, at least {PATCH} pixels each way")
        else:
            grid, tokens = layers.Conv2D(self.width, PATCH, PATCH, name="patches")(x), Tokens(name="tokens")
        x = tokens(grid)
        for stage in stages:
            x = self._block(x, f"layer{stage}")
        if stages[-1] == self.stages:
            x = _norm("norm", center=False, scale=False)(x)
        return TokenGrid(name="grid")([x, grid])

    def _block(self, x: Tensor, name: str) -> Tensor:
        y = layers.Dense(3 * self.width, name=f"{name}_qkv")(_norm(f"{name}_norm1")(x))
        y = layers.Dense(self.width, name=f"{name}_projection")(Attention(name=f"{name}_attention")(y))
        x = layers.Add(name=f"{name}_add1")([x, LayerScale(trainable=False, name=f"{name}_scale1")(y)])
        y = layers.Dense(4 * self.width, name=f"{name}_fc1")(_norm(f"{name}_norm2")(x))
        y = layers.Dense(self.width, name=f"{name}_fc2")(layers.Activation("gelu", name=f"{name}_gelu")(y))
        return layers.Add(name=f"{name}_add2")([x, LayerScale(trainable=False, name=f"{name}_scale2")(y)])

    def set_weights(self, backbone: keras.Model, tensors: dict[str, NDArray[Any]]) -> None:
        for layer in backbone.layers:
            if layer.name == "tokens":
                table = tensors["embeddings.position_embeddings"][0]
                side = round((len(table) - 1) ** 0.5)
                positions = resize_positions(table[1:].reshape(side, side, -1), *layer.position.shape[:2])
                layer.position.assign(positions)
                layer.token.assign(tensors["embeddings.cls_token"][0, 0] + table[0])
            elif not isinstance(layer, Tokens):
                for weight in layer.weights:
                    weight.assign(keras_weight(tensors, dinov2_sources(layer.name, weight.name)))


def _norm(name: str, **options: Any) -> keras.Layer:
    return layers.LayerNormalization(epsilon=1e-6, name=name, **options)


def resize_positions(table: Tensor, rows: int, columns: int) -> Tensor:
    """A table of position embeddings [rows, columns, width] for another grid of patches."""
    if tuple(table.shape[:2]) == (rows, columns):
        return table
    return ops.image.resize(ops.cast(table, "float32"), (rows, columns), "bicubic", antialias=True)
