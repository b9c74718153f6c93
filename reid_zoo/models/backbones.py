"""Pretrained feature extractors, and the input and pooling that every model shares."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Protocol

import keras
import numpy as np
from keras import layers
from numpy.typing import NDArray
from safetensors.numpy import load_file

from reid_zoo.errors import ReidError, unknown_name
from reid_zoo.hub import download
from reid_zoo.models.dinov2 import DinoV2
from reid_zoo.models.layers import Tensor, Tokens, nested_layers
from reid_zoo.models.partitions import HEIGHT, WIDTH
from reid_zoo.models.pretrained import DINOV2_BASE, DINOV2_SMALL, RESNET18, RESNET34, RESNET50
from reid_zoo.models.resnet import ResNet


class Design(Protocol):
    """A kind of backbone. Add one to `BACKBONES`, and every architecture and recipe can name it."""

    @property
    def repository(self) -> str:
        """Where its `model.safetensors` lies on the Hugging Face hub, as "owner/repo@revision"."""

    @property
    def stages(self) -> int:
        """How many stages follow the stem."""

    def features(self, x: Tensor, stages: range, last_stride: int) -> Tensor:
        """The feature map after these stages. The names of stage k's layers start with `layer{k}_`.

        `x` holds standardised images if the stages start at 1, and else the map of the stages before.
        """

    def set_weights(self, backbone: keras.Model, tensors: dict[str, NDArray[Any]]) -> None:
        """Fill the layers that `features` made with the repository's tensors."""


BACKBONES: dict[str, Design] = {
    "resnet18": ResNet(RESNET18, (2, 2, 2, 2), bottleneck=False),
    "resnet34": ResNet(RESNET34, (3, 4, 6, 3), bottleneck=False),
    "resnet50": ResNet(RESNET50, (3, 4, 6, 3), bottleneck=True),
    "dinov2_small": DinoV2(DINOV2_SMALL, width=384),
    "dinov2_base": DinoV2(DINOV2_BASE, width=768),
}
DINOV2_SIZE = (168, 84)  # 12 x 6 patches, at which DINOv2-small is as fast as OSNet x1.0
_SUFFIX = "_backbone"  # marks the pretrained models within a network
_IMAGENET_MEAN = np.array([0.485, 0.456, 0.406])
_IMAGENET_STD = np.array([0.229, 0.224, 0.225])


@dataclass(frozen=True)
class Backbone:
    """A name from `BACKBONES`, how many of its stages to keep, and for a ResNet the last one's stride."""

    name: str = "resnet18"
    stages: int | None = None  # all of them
    last_stride: int = 2

    def __post_init__(self) -> None:
        if self.name not in BACKBONES:
            raise unknown_name("backbone", self.name, BACKBONES)
        most = BACKBONES[self.name].stages
        if self.stages not in (None, *range(1, most + 1)):
            raise ReidError(f"{self.name} has 1 to {most} stages, not {self.stages}")

    @property
    def depth(self) -> int:
        """How many stages it keeps."""
        return self.stages or BACKBONES[self.name].stages

    @property
    def is_transformer(self) -> bool:
        """Whether it is a DINOv2."""
        return isinstance(BACKBONES[self.name], DinoV2)

    def build(
        self, name: str, shape: tuple[int | None, ...], pretrained: bool, after: int = 0
    ) -> keras.Model:
        """A model to a feature map, from standardised images or from the map of stage `after`."""
        design = BACKBONES[self.name]
        inputs = keras.Input(shape, name=f"{name}{_SUFFIX}_input")
        features = design.features(inputs, range(after + 1, self.depth + 1), self.last_stride)
        network = keras.Model(inputs, features, name=name + _SUFFIX)
        if pretrained:
            design.set_weights(network, _pretrained_tensors(design.repository))
        return network


def as_backbone(backbone: Backbone | str | dict[str, Any]) -> Backbone:
    """A backbone from its name or, as in a recipe file, from its fields."""
    if isinstance(backbone, dict):
        for field in backbone.keys() - vars(Backbone()).keys():
            raise unknown_name("backbone setting", field, vars(Backbone()))
        return Backbone(**backbone)
    return Backbone(backbone) if isinstance(backbone, str) else backbone


@lru_cache(1)
def _pretrained_tensors(repository: str) -> dict[str, NDArray[Any]]:
    return load_file(download(repository, "model.safetensors"))


def pixel_input(size: Sequence[int] = (HEIGHT, WIDTH)) -> tuple[Tensor, Tensor]:
    """A model's uint8 RGB input, and the same standardised as ImageNet backbones expect."""
    if len(size) != 2 or not all(isinstance(side, int) and side > 0 for side in size):
        raise ReidError(f"input_size must be a height and a width in pixels, not {size!r}")
    image = keras.Input((*size, 3), dtype="uint8", name="image")
    scale, offset = 1 / (255 * _IMAGENET_STD), -_IMAGENET_MEAN / _IMAGENET_STD
    return image, layers.Rescaling(scale.tolist(), offset.tolist(), name="standardize")(image)


def crop_part(x: Tensor, part: tuple[int, int], name: str) -> Tensor:
    """The rows of an image or feature map that show one part. Parts of one height get as many rows."""
    rows = x.shape[1]
    height = math.ceil(part[1] * rows / HEIGHT)
    top = min(round(part[0] * rows / HEIGHT), rows - height)
    return layers.Cropping2D(((top, rows - top - height), (0, 0)), name=f"{name}_rows")(x)


def apply_shared(network: keras.Model, crops: list[Tensor]) -> list[Tensor]:
    """Run one network on every crop: as one batch if their sizes allow, so its batch norms see them all."""
    if len(crops) == 1 or len({crop.shape for crop in crops}) > 1:
        return [network(crop) for crop in crops]
    return list(keras.ops.split(network(keras.ops.concatenate(crops)), len(crops)))


def backbone_stages(network: keras.Model) -> list[dict[keras.Layer, int]]:
    """For each backbone within a network, the stage of each of its layers. The stem is stage 0."""
    found = []
    for backbone in nested_layers(network):
        if backbone.name.endswith(_SUFFIX):
            stages, stage = {}, 0
            for layer in backbone.layers:
                match = re.match(r"layer(\d+)_", layer.name)
                stages[layer] = stage = int(match[1]) if match else stage
            found.append(stages)
    return found


def stage_count(network: keras.Model) -> int:
    """The number of the deepest stage in the network's backbones; 0 if it has none."""
    return max((max(stages.values()) for stages in backbone_stages(network)), default=0)


def is_transformer(network: keras.Model) -> bool:
    """Whether the network has a vision transformer in it."""
    return any(isinstance(layer, Tokens) for layer in nested_layers(network))


def average_plus_max(x: Tensor, name: str) -> Tensor:
    """Pool a feature map into the sum of each channel's mean and maximum."""
    pooled = [
        layers.GlobalAveragePooling2D(name=f"{name}_average"),
        layers.GlobalMaxPooling2D(name=f"{name}_max"),
    ]
    return layers.Add(name=f"{name}_pooled")([layer(x) for layer in pooled])
