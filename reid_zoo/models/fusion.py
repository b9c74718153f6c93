"""Both papers in one network: a body branch and part branches, hashed together into a nested code."""

from collections.abc import Iterable, Sequence
from typing import Any

import keras
from keras import layers

from reid_zoo.codes import prefix_length
from reid_zoo.models.backbones import Backbone, as_backbone, average_plus_max, crop_part, pixel_input
from reid_zoo.models.partitions import HEIGHT, WIDTH, resolve
from reid_zoo.models.resnet import batch_norm

DEFAULT_BACKBONE = Backbone("resnet34", stages=3, instance_norms=2)


def build_fusion(
    backbone: Backbone | str | dict[str, Any] = DEFAULT_BACKBONE,
    partition: str | Iterable[Sequence[int]] = ((0, 64), (64, 64)),
    unshared_blocks: int = 2,
    branch_width: int = 384,
    scale: float = 1.0,
    bits: int = 2048,
    pretrained: bool = True,
    name: str = "fusion",
) -> keras.Model:
    """A shared trunk, of which each branch has its own last `unshared_blocks`. `scale` enlarges the input."""
    backbone = as_backbone(backbone)
    image, x = pixel_input()
    if scale != 1:
        x = layers.Resizing(round(HEIGHT * scale), round(WIDTH * scale), name="enlarge")(x)
    trunk = backbone.build("trunk", x.shape[1:], pretrained, stop=-unshared_blocks or None)(x)
    regions = {f"part{k}": crop_part(trunk, part, f"part{k}") for k, part in enumerate(resolve(partition), 1)}
    features = []
    for region, x in {"body": trunk, **regions}.items():
        if unshared_blocks:
            x = backbone.build(region, x.shape[1:], pretrained, start=-unshared_blocks)(x)
        x = layers.Dense(branch_width, use_bias=False, name=f"{region}_reduce")(average_plus_max(x, region))
        features.append(batch_norm(f"{region}_neck", center=False)(x))
    joined = layers.Concatenate(name="joined")(features)
    hashed = layers.Dense(prefix_length(bits, 1 << 16), None, False, "orthogonal", name="hash")(joined)
    return keras.Model(image, batch_norm("code", center=False, scale=False)(hashed), name=name)
