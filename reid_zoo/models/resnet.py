"""ResNets with timm's layer names and arithmetic, so that its ImageNet weights fit."""

from dataclasses import dataclass
from typing import Any

import keras
from keras import layers
from numpy.typing import NDArray

from reid_zoo.models.layers import Tensor


@dataclass(frozen=True)
class ResNet:
    """A backbone whose stages are the four groups of residual blocks."""

    repository: str
    blocks_per_stage: tuple[int, ...]
    bottleneck: bool
    stages: int = 4

    def features(self, x: Tensor, stages: range, last_stride: int) -> Tensor:
        if stages[0] == 1:
            x = layers.ReLU(name="relu")(batch_norm("bn1")(_conv(x, 64, 7, 2, "conv1")))
            x = layers.MaxPooling2D(3, 2, name="pool")(layers.ZeroPadding2D(1, name="pool_pad")(x))
        for stage in stages:
            for place in range(self.blocks_per_stage[stage - 1]):
                stride = 1 if place or stage == 1 else last_stride if stage == stages[-1] else 2
                x = self._block(x, stage, place, stride)
        return x

    def _block(self, x: Tensor, stage: int, place: int, stride: int) -> Tensor:
        name, width = f"layer{stage}_{place}", 32 << stage
        plan = [(width, 3, stride), (width, 3, 1)]
        if self.bottleneck:
            plan = [(width, 1, 1), (width, 3, stride), (4 * width, 1, 1)]
        y = x
        for step, (filters, size, step_stride) in enumerate(plan, 1):
            y = batch_norm(f"{name}_bn{step}")(_conv(y, filters, size, step_stride, f"{name}_conv{step}"))
            if step < len(plan):
                y = layers.ReLU(name=f"{name}_relu{step}")(y)
        if x.shape[-1] != y.shape[-1]:
            x = batch_norm(f"{name}_downsample_1")(_conv(x, y.shape[-1], 1, stride, f"{name}_downsample_0"))
        return layers.ReLU(name=f"{name}_out")(layers.Add(name=f"{name}_add")([x, y]))

    def set_weights(self, backbone: keras.Model, tensors: dict[str, NDArray[Any]]) -> None:
        named = {key.replace(".", "_"): value for key, value in tensors.items()}
        for layer in backbone.layers:
            if isinstance(layer, layers.Conv2D):
                layer.set_weights([named[f"{layer.name}_weight"].transpose(2, 3, 1, 0)])
            elif layer.weights:
                fields = ("weight", "bias", "running_mean", "running_var")
                layer.set_weights([named[f"{layer.name}_{field}"] for field in fields])


def batch_norm(name: str, **options: Any) -> keras.Layer:
    """A batch norm with PyTorch's momentum and epsilon."""
    return layers.BatchNormalization(momentum=0.9, epsilon=1e-5, name=name, **options)


def _conv(x: Tensor, filters: int, size: int, stride: int, name: str) -> Tensor:
    if stride > 1 and size > 1:  # Keras's "same" would pad on one side only
        x = layers.ZeroPadding2D(size // 2, name=f"{name}_pad")(x)
    return layers.Conv2D(filters, size, stride, "valid" if stride > 1 else "same", use_bias=False, name=name)(
        x
    )
