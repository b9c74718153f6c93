"""Both papers in one network: a body branch and part branches, hashed together into a nested code."""

from collections.abc import Iterable, Sequence
from typing import Any

import keras
from keras import layers

from reid_zoo.codes import prefix_length
from reid_zoo.errors import ReidError
from reid_zoo.models.backbones import Backbone, as_backbone, average_plus_max, crop_part, pixel_input
from reid_zoo.models.layers import Tensor
from reid_zoo.models.partitions import resolve
from reid_zoo.models.pdh import DEFAULT_BACKBONE
from reid_zoo.models.resnet import batch_norm


def build_fusion(
    backbone: Backbone | str | dict[str, Any] = DEFAULT_BACKBONE,
    partition: str | Iterable[Sequence[int]] = "overlap4",
    unshared_blocks: int | None = 4,
    branch_width: int = 192,
    scale: float = 1.25,
    body_scale: float = 0.6,
    bits: int = 2048,
    pretrained: bool = True,
    name: str = "fusion",
) -> keras.Model:
    """Each branch owns the last `unshared_blocks` after a shared trunk, or with None is a whole network.

    `scale` enlarges the input. The parts see the detail, so `body_scale` can shrink what the body takes.
    """
    backbone = as_backbone(backbone)
    image, x = pixel_input()
    x = _scaled(x, scale, "enlarge")
    if unshared_blocks is not None:
        x = backbone.build("trunk", x.shape[1:], pretrained, stop=-unshared_blocks or None)(x)
    body = _scaled(x, body_scale, "body_shrink")
    parts = {f"part{k}": crop_part(x, part, f"part{k}") for k, part in enumerate(resolve(partition), 1)}
    features = []
    for region, x in {"body": body, **parts}.items():
        if unshared_blocks != 0:
            x = backbone.build(region, x.shape[1:], pretrained, start=-(unshared_blocks or 0))(x)
        x = layers.Dense(branch_width, use_bias=False, name=f"{region}_reduce")(average_plus_max(x, region))
        features.append(batch_norm(f"{region}_neck", center=False)(x))
    joined = layers.Concatenate(name="joined")(features)
    hashed = layers.Dense(prefix_length(bits, 1 << 16), None, False, "orthogonal", name="hash")(joined)
    return keras.Model(image, batch_norm("code", center=False, scale=False)(hashed), name=name)


def _scaled(x: Tensor, scale: float, name: str) -> Tensor:
    size = [round(n * scale) for n in x.shape[1:3]]
    if min(size) < 1:
        raise ReidError(f"a scale of {scale} leaves nothing of {x.shape[1]} x {x.shape[2]} pixels")
    return x if scale == 1 else layers.Resizing(*size, name=name)(x)
