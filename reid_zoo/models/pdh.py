"""Part-based Deep Hashing (Zhu et al., 2017): a network and a hash layer for each part."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import keras
from keras import layers

from reid_zoo.errors import ReidError
from reid_zoo.models.backbones import (
    Backbone,
    apply_shared,
    as_backbone,
    average_plus_max,
    crop_part,
    pixel_input,
)
from reid_zoo.models.features import name_features
from reid_zoo.models.layers import Interleave
from reid_zoo.models.partitions import WIDTH, resolve
from reid_zoo.models.resnet import batch_norm

DEFAULT_BACKBONE = Backbone("resnet18", stages=3)


def build_pdh(
    partition: str | Iterable[Sequence[int]] = "overlap4",
    bits_per_part: int = 512,
    backbone: Backbone | str | dict[str, Any] = DEFAULT_BACKBONE,
    share_weights: bool = False,
    pretrained: bool = True,
    name: str = "pdh",
) -> keras.Model:
    """Build PDH, as its equations 9 to 12 define it.

    Args:
        partition: A name from `PARTITIONS`, or (first row, height) pairs in an image of 128 rows.
        bits_per_part: The length of each part's code.
        backbone: A name from `BACKBONES`, or the fields of a `Backbone`.
        share_weights: Whether one network serves all parts.
        pretrained: Whether the backbones start from their published weights.
        name: The network's name.

    Returns:
        A functional model from uint8 RGB images to the hash layers' outputs. Their signs are the code, and
        their sigmoid is the paper's relaxed code.

    Raises:
        ReidError: A setting is out of range or unknown.
    """
    parts = resolve(partition)
    if bits_per_part < 1 or bits_per_part * len(parts) % 8:
        raise ReidError(f"{len(parts)} parts of {bits_per_part} bits do not fill whole bytes")
    image, x = pixel_input()
    crops = [crop_part(x, part, f"part{k}") for k, part in enumerate(parts, 1)]
    heights = [height for _, height in parts]
    branch = partial(_branch, as_backbone(backbone), bits_per_part, pretrained)
    if share_weights:
        hashed = apply_shared(branch("branch", heights[0] if len(set(heights)) == 1 else None), crops)
    else:
        hashed = [branch(f"branch{k}", crop.shape[1])(crop) for k, crop in enumerate(crops, 1)]
    # Centring balances the bits. Each part has its own mean, even under shared weights.
    norms = [batch_norm(f"part{k}_code", center=False) for k in range(1, len(parts) + 1)]
    code = Interleave(name="code")([norm(x) for norm, x in zip(norms, hashed, strict=True)])
    return name_features(keras.Model(image, code, name=name), branches=[norm.name for norm in norms])


def _branch(backbone: Backbone, bits: int, pretrained: bool, name: str, height: int | None) -> keras.Model:
    part = keras.Input((height, WIDTH, 3), name=f"{name}_input")
    features = backbone.build(name, part.shape[1:], pretrained)(part)
    hashed = layers.Dense(bits, use_bias=False, name=f"{name}_hash")(average_plus_max(features, name))
    return keras.Model(part, hashed, name=name)
