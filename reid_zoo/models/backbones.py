"""Pretrained feature extractors, and the input and pooling that every model shares."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import keras
import numpy as np
from keras import layers
from numpy.typing import NDArray
from safetensors.numpy import load_file

from reid_zoo.errors import ReidError, unknown_name
from reid_zoo.hub import download
from reid_zoo.models.dinov2 import DinoV2, set_dinov2_weights
from reid_zoo.models.layers import Tensor, nested_layers
from reid_zoo.models.partitions import HEIGHT, WIDTH
from reid_zoo.models.resnet import ResNet, set_timm_weights

BACKBONES: dict[str, ResNet | DinoV2] = {
    "resnet18": ResNet("timm/resnet18.tv_in1k", (2, 2, 2, 2), bottleneck=False),
    "resnet34": ResNet("timm/resnet34.tv_in1k", (3, 4, 6, 3), bottleneck=False),
    "resnet50": ResNet("timm/resnet50.tv_in1k", (3, 4, 6, 3), bottleneck=True),
    "dinov2_small": DinoV2("facebook/dinov2-small", width=384, depth=12),
}
_SUFFIX = "_backbone"  # marks the pretrained models within a network
_IMAGENET_MEAN = np.array([0.485, 0.456, 0.406])
_IMAGENET_STD = np.array([0.229, 0.224, 0.225])


@dataclass(frozen=True)
class Backbone:
    """A network and how to cut it. All but `name` concern ResNets only."""

    name: str = "resnet18"
    stages: int = 4
    last_stride: int = 2
    instance_norms: int = 0  # 1: in the stem; 2 and 3: also after the first and second stage

    def __post_init__(self) -> None:
        if self.name not in BACKBONES:
            raise unknown_name("backbone", self.name, BACKBONES)
        if self.stages not in (1, 2, 3, 4):
            raise ReidError(f"a ResNet has 1 to 4 stages, not {self.stages}")

    def build(
        self,
        name: str,
        shape: tuple[int | None, ...],
        pretrained: bool,
        start: int = 0,
        stop: int | None = None,
    ) -> keras.Model:
        """The residual blocks [start:stop] as a model. Start 0 includes the stem."""
        design = BACKBONES[self.name]
        x = inputs = keras.Input(shape, name=f"{name}{_SUFFIX}_input")
        if isinstance(design, DinoV2):
            if start or stop:
                raise ReidError(f"{self.name} cannot be cut into blocks; set unshared_blocks to 0 or None")
            x, set_weights = design.features(x), set_dinov2_weights
        else:
            x, set_weights = self._resnet(design, x, start, stop), set_timm_weights
        network = keras.Model(inputs, x, name=name + _SUFFIX)
        if pretrained:
            set_weights(network, _pretrained_tensors(design.repository))
        return network

    def _resnet(self, design: ResNet, x: Tensor, start: int, stop: int | None) -> Tensor:
        if start == 0:
            x = design.stem(x, self.instance_norms > 0)
        for stage, place in design.blocks(self.stages)[start:stop]:
            stride = 1 if place or stage == 1 else self.last_stride if stage == self.stages else 2
            ends_stage = place == design.blocks_per_stage[stage - 1] - 1
            x = design.block(x, stage, place, stride, ends_stage and stage < self.instance_norms)
        return x


def as_backbone(backbone: Backbone | str | dict[str, Any]) -> Backbone:
    """A backbone from its name or, as in a recipe file, from its fields."""
    if isinstance(backbone, dict):
        return Backbone(**backbone)
    return Backbone(backbone) if isinstance(backbone, str) else backbone


@cache
def _pretrained_tensors(repository: str) -> dict[str, NDArray[Any]]:
    return load_file(download(repository, "model.safetensors"))


def pixel_input() -> tuple[Tensor, Tensor]:
    """A model's uint8 RGB input, and the same standardised as ImageNet backbones expect."""
    image = keras.Input((HEIGHT, WIDTH, 3), dtype="uint8", name="image")
    scale, offset = 1 / (255 * _IMAGENET_STD), -_IMAGENET_MEAN / _IMAGENET_STD
    return image, layers.Rescaling(scale.tolist(), offset.tolist(), name="standardize")(image)


def crop_part(x: Tensor, part: tuple[int, int], name: str) -> Tensor:
    """The rows of an image or feature map that show one part of the input."""
    rows = x.shape[1]
    top, bottom = round(part[0] * rows / HEIGHT), round(sum(part) * rows / HEIGHT)
    return layers.Cropping2D(((top, rows - max(bottom, top + 1)), (0, 0)), name=f"{name}_rows")(x)


def apply_shared(network: keras.Model, crops: list[Tensor]) -> list[Tensor]:
    """Run one network on every crop: as one batch if their sizes allow, so its batch norms see them all."""
    if len(crops) == 1 or len({crop.shape for crop in crops}) > 1:
        return [network(crop) for crop in crops]
    return list(keras.ops.split(network(keras.ops.concatenate(crops)), len(crops)))


def backbones_of(network: keras.Model) -> dict[str, keras.Model]:
    """The pretrained models within a network, by name."""
    inner = (layer for layer in nested_layers(network) if layer.name.endswith(_SUFFIX))
    return {model.name.removesuffix(_SUFFIX): model for model in inner}


def backbone_layers(network: keras.Model) -> list[keras.Layer]:
    return [layer for backbone in backbones_of(network).values() for layer in backbone.layers]


def average_plus_max(x: Tensor, name: str) -> Tensor:
    pooled = [
        layers.GlobalAveragePooling2D(name=f"{name}_average"),
        layers.GlobalMaxPooling2D(name=f"{name}_max"),
    ]
    return layers.Add(name=f"{name}_pooled")([layer(x) for layer in pooled])
