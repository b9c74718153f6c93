"""Both papers in one network: part and body features of one backbone, hashed together into a nested code."""

from collections.abc import Iterable, Sequence
from typing import Any

import keras
import numpy as np
from keras import layers

from reid_zoo.codes import prefix_length
from reid_zoo.models.backbones import DINOV2_SIZE, Backbone, as_backbone, pixel_input
from reid_zoo.models.features import name_features
from reid_zoo.models.layers import PartPooling
from reid_zoo.models.partitions import HEIGHT, resolve
from reid_zoo.models.resnet import batch_norm

_BODY_WEIGHT = 0.5  # at the start; the parts already hold much of what the body shows


def build_fusion(
    backbone: Backbone | str | dict[str, Any] = "dinov2_small",
    partition: str | Iterable[Sequence[int]] = "overlap3",
    input_size: Sequence[int] = DINOV2_SIZE,
    bits: int = 2048,
    pretrained: bool = True,
    name: str = "fusion",
) -> keras.Model:
    """Build the fusion network.

    Args:
        backbone: A name from `BACKBONES`, or the fields of a `Backbone`.
        partition: A name from `PARTITIONS`, or (first row, height) pairs in an image of 128 rows.
        input_size: The height and width at which the network sees an image.
        bits: The length of the code.
        pretrained: Whether the backbone starts from its published weights.
        name: The network's name.

    Returns:
        A functional model from uint8 RGB images to `bits` values, whose signs are the code.

    Raises:
        ReidError: A setting is out of range or unknown.
    """
    stripes = [(top / HEIGHT, (top + height) / HEIGHT) for top, height in resolve(partition)]
    image, x = pixel_input(input_size)
    x = as_backbone(backbone).build("trunk", x.shape[1:], pretrained)(x)
    parts = PartPooling(stripes, dtype="float32", name="parts")(x)
    body = layers.GlobalAveragePooling2D(dtype="float32", name="body")(x)
    joined = layers.Concatenate(dtype="float32", name="joined")([parts, body])
    neck = batch_norm("fused", center=False, dtype="float32")
    fused = neck(joined)
    neck.gamma.assign(np.repeat([1.0, _BODY_WEIGHT], [parts.shape[1], body.shape[1]]))
    hashing = layers.Dense(prefix_length(bits, 1 << 16), None, False, "orthogonal", name="hash")
    return name_features(keras.Model(image, hashing(fused), name=name), fused=["fused"], hash=["hash"])
