"""Deep Features from Body and Parts (Zhang and Si, 2018): two networks, fused by fixed weights."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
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
from reid_zoo.models.layers import Square, Tensor, WeightedConcatenate, WeightedSum
from reid_zoo.models.partitions import equal
from reid_zoo.models.resnet import batch_norm

PAPER_ALPHA = (0.5, 0.3, 0.2)
DROPOUT = 0.5
DEFAULT_BODY = Backbone("resnet18", last_stride=1)
DEFAULT_PART = Backbone("resnet18", stages=3)


def build_dfbp(
    subregions: int = 3,
    alpha: Sequence[float] | None = None,
    eta: float = 1.0,
    phi: float = 1.0,
    body_backbone: Backbone | str | dict[str, Any] = DEFAULT_BODY,
    part_backbone: Backbone | str | dict[str, Any] = DEFAULT_PART,
    paper_input: bool = False,
    bits: int | None = 2048,
    pretrained: bool = True,
    name: str = "dfbp",
) -> keras.Model:
    """The feature F of equation 7, spread over `bits` dimensions unless that is None.

    `paper_input` resizes the body and each subregion to 256 x 256, crops 224 x 224 and pools by average
    alone. Otherwise crops keep their size, and each feature ends in a batch norm.
    """
    if alpha is None:
        alpha = PAPER_ALPHA if subregions == len(PAPER_ALPHA) else [1 / subregions] * subregions
    _check_weights(alpha, eta, phi, subregions)
    image, x = pixel_input()
    crops = [crop_part(x, part, f"subregion{k}") for k, part in enumerate(equal(subregions), 1)]
    body_network = _network(as_backbone(body_backbone), x, paper_input, pretrained, "body_network")
    part_network = _network(as_backbone(part_backbone), crops[0], paper_input, pretrained, "part_network")

    def feature(pooled: Tensor, name: str) -> Tensor:
        return (layers.Identity(name=name) if paper_input else batch_norm(name, center=False))(pooled)

    body = feature(body_network(x), "body_feature")
    parts = [feature(p, f"subregion{k}_feature") for k, p in enumerate(apply_shared(part_network, crops), 1)]
    fused = WeightedConcatenate([eta, phi], name="fused")(
        [WeightedSum(alpha, name="part_feature")(parts), body]
    )
    return name_features(
        keras.Model(image, fused if bits is None else _spread(fused, bits), name=name),
        branches=["body_feature"],
        subregions=[f"subregion{k}_feature" for k in range(1, subregions + 1)],
        part=["part_feature"],
    )


def _network(
    backbone: Backbone, example: Tensor, paper_input: bool, pretrained: bool, name: str
) -> keras.Model:
    x = inputs = keras.Input(example.shape[1:], name=f"{name}_input")
    if paper_input:
        x = layers.Resizing(256, 256, name=f"{name}_resize")(x)
        x = layers.RandomCrop(224, 224, name=f"{name}_crop")(x)
        x = layers.CenterCrop(224, 224, name=f"{name}_centre")(x)  # RandomCrop works only in training
    x = backbone.build(name, x.shape[1:], pretrained)(x)
    x = layers.GlobalAveragePooling2D(name=f"{name}_average")(x) if paper_input else average_plus_max(x, name)
    return keras.Model(inputs, x, name=name)


def _spread(fused: Tensor, bits: int) -> Tensor:
    """Project onto fixed orthonormal rows: cosines stay exactly as they were, and the signs make a code."""
    if bits % 8 or bits < fused.shape[-1]:
        raise ReidError(f"bits must be a multiple of 8 and at least the feature's {fused.shape[-1]} values")
    projection = layers.Dense(bits, use_bias=False, trainable=False, name="code")
    output = projection(fused)
    projection.set_weights([np.linalg.qr(np.random.default_rng(0).normal(size=(bits, fused.shape[-1])))[0].T])
    return output


def _check_weights(alpha: Sequence[float], eta: float, phi: float, subregions: int) -> None:
    if len(alpha) != subregions:
        raise ReidError(f"alpha has {len(alpha)} weights for {subregions} subregions")
    if not (all(0 <= value < np.inf for value in (*alpha, eta, phi)) and sum(alpha) > 0 and eta + phi > 0):
        raise ReidError("alpha, eta and phi must not be negative, nor all of alpha or both eta and phi zero")


def build_verifier(width: int, dropout: float = DROPOUT) -> keras.Model:
    """The Siamese head: square layer, dropout, and logits for (same person, different people)."""
    pair = [keras.Input((width,), name="f1"), keras.Input((width,), name="f2")]
    x = layers.Dropout(dropout, name="dropout")(Square(name="square")(pair))
    return keras.Model(pair, layers.Dense(2, kernel_initializer="zeros", name="logits")(x), name="verifier")


def is_dfbp(network: keras.Model) -> bool:
    return any(isinstance(layer, WeightedConcatenate) for layer in network.layers)


def fusion_weights(network: keras.Model) -> tuple[list[float], float, float]:
    """A DFBP network's alpha, eta and phi."""
    if not is_dfbp(network):
        raise ReidError(f"{network.name} is no DFBP model, so it has no alpha, eta or phi")
    eta, phi = network.get_layer("fused").coefficients
    return list(network.get_layer("part_feature").coefficients), eta, phi


def unfused_features(network: keras.Model) -> tuple[list[Tensor], Tensor]:
    """A DFBP network's subregion features and its body feature, before alpha, eta and phi apply."""
    return list(network.get_layer("part_feature").input), network.get_layer("fused").input[1]


def set_fusion_weights(
    network: keras.Model,
    alpha: Sequence[float] | None = None,
    eta: float | None = None,
    phi: float | None = None,
) -> None:
    """Change alpha, eta or phi of a DFBP network in place. No trained weight depends on them."""
    old_alpha, old_eta, old_phi = fusion_weights(network)
    alpha = old_alpha if alpha is None else [float(value) for value in alpha]
    eta, phi = float(old_eta if eta is None else eta), float(old_phi if phi is None else phi)
    _check_weights(alpha, eta, phi, len(old_alpha))
    network.get_layer("part_feature").coefficients = alpha
    network.get_layer("fused").coefficients = [eta, phi]
    network.predict_function = None  # Keras would keep running the graph traced with the old values
