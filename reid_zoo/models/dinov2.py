"""DINOv2's vision transformer: too slow to ship, but the best teacher for a small network."""

from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
from keras import layers, ops
from numpy.typing import NDArray

from reid_zoo.models.layers import Shape, Tensor, serializable

PATCH, HEAD_WIDTH = 14, 64


@serializable
class Tokens(keras.Layer):
    """Flattens a grid of patches, adds their positions, and puts the class token first."""

    def build(self, shape: Shape) -> None:
        self.position = self.add_weight(name="position", shape=shape[1:], initializer="random_normal")
        self.token = self.add_weight(name="token", shape=shape[-1:], initializer="random_normal")

    def call(self, grid: Tensor) -> Tensor:
        patches = ops.reshape(grid + self.position, (-1, grid.shape[1] * grid.shape[2], grid.shape[3]))
        return ops.concatenate([ops.zeros_like(patches[:, :1]) + self.token, patches], axis=1)


@serializable
class Attention(keras.Layer):
    """Multi-head attention over queries, keys and values that are already projected."""

    def call(self, projected: Tensor) -> Tensor:
        length, width = projected.shape[1], projected.shape[2] // 3
        heads = (-1, length, width // HEAD_WIDTH, HEAD_WIDTH)
        query, key, value = (ops.reshape(x, heads) for x in ops.split(projected, 3, axis=-1))
        scores = ops.cast(ops.einsum("bqhd,bkhd->bhqk", query * HEAD_WIDTH**-0.5, key), "float32")
        weights = ops.cast(ops.softmax(scores), value.dtype)
        return ops.reshape(ops.einsum("bhqk,bkhd->bqhd", weights, value), (-1, length, width))


@serializable
class LayerScale(keras.Layer):
    def build(self, shape: Shape) -> None:
        self.gamma = self.add_weight(name="gamma", shape=shape[-1:], initializer="ones")

    def call(self, x: Tensor) -> Tensor:
        return x * self.gamma


@dataclass(frozen=True)
class DinoV2:
    repository: str
    width: int
    depth: int

    def features(self, x: Tensor) -> Tensor:
        """A grid of patch features, each with the class token added."""
        grid = layers.Conv2D(self.width, PATCH, PATCH, name="patches")(x)
        x = Tokens(name="tokens")(grid)
        for index in range(self.depth):
            name = f"encoder_layer_{index}"
            y = layers.Dense(3 * self.width, name=f"{name}_qkv")(_norm(f"{name}_norm1")(x))
            y = layers.Dense(self.width, name=f"{name}_attention_output_dense")(Attention(name=name)(y))
            x = self._add(x, y, index, f"{name}_layer_scale1")
            y = layers.Dense(4 * self.width, "gelu", name=f"{name}_mlp_fc1")(_norm(f"{name}_norm2")(x))
            x = self._add(
                x, layers.Dense(self.width, name=f"{name}_mlp_fc2")(y), index, f"{name}_layer_scale2"
            )
        x = _norm("layernorm")(x)
        patches = layers.Cropping1D((1, 0), name="patch_tokens")(x)
        token = layers.Cropping1D((0, x.shape[1] - 1), name="class_token")(x)
        return layers.Reshape(grid.shape[1:], name="grid")(layers.Add(name="with_class")([patches, token]))

    def _add(self, x: Tensor, y: Tensor, index: int, name: str) -> Tensor:
        stochastic_depth = layers.Dropout(0.1 * index / self.depth, (None, 1, 1), name=f"{name}_drop")
        return layers.Add(name=f"{name}_add")([x, stochastic_depth(LayerScale(name=name)(y))])


def _norm(name: str) -> keras.Layer:
    return layers.LayerNormalization(epsilon=1e-6, name=name)


def set_dinov2_weights(network: keras.Model, tensors: dict[str, NDArray[Any]]) -> None:
    named = {key.replace(".", "_"): value.astype(np.float32) for key, value in tensors.items()}
    for layer in network.layers:
        sources = [layer.name]
        if layer.name.endswith("_qkv"):
            sources = [f"{layer.name[:-4]}_attention_attention_{role}" for role in ("query", "key", "value")]
        if isinstance(layer, layers.Conv2D):
            prefix = "embeddings_patch_embeddings_projection"
            layer.set_weights([named[f"{prefix}_weight"].transpose(2, 3, 1, 0), named[f"{prefix}_bias"]])
        elif isinstance(layer, Tokens):
            positions = named["embeddings_position_embeddings"][0]
            token = named["embeddings_cls_token"][0, 0] + positions[0]
            layer.set_weights([_resize_positions(positions[1:], *layer.position.shape[:2]), token])
        elif isinstance(layer, LayerScale):
            layer.set_weights([named[f"{layer.name}_lambda1"]])
        elif layer.weights:
            fields = ("weight", "bias")
            layer.set_weights(
                [np.concatenate([named[f"{s}_{field}"] for s in sources]).T for field in fields]
            )


def _resize_positions(positions: NDArray[Any], rows: int, columns: int) -> NDArray[Any]:
    side = round(len(positions) ** 0.5)
    return ops.convert_to_numpy(
        ops.image.resize(positions.reshape(side, side, -1), (rows, columns), "bicubic")
    )
