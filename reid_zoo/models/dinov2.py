"""DINOv2's vision transformer (Oquab et al., 2023)."""

from dataclasses import dataclass
from typing import Any

import keras
from keras import layers
from numpy.typing import NDArray

from reid_zoo.errors import ReidError
from reid_zoo.models.layers import Attention, LayerScale, Tensor, TokenGrid, Tokens, resize_positions
from reid_zoo.models.pretrained import dinov2_sources, keras_weight

PATCH = 14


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
