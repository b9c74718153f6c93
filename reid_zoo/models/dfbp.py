"""Deep Features from Body and Parts (Zhang and Si, 2018): two networks, fused by fixed weights."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import layers

from reid_zoo.errors import ReidError
from reid_zoo.models.backbones import (
    DINOV2_SIZE,
    Backbone,
    apply_shared,
    as_backbone,
    average_plus_max,
    crop_part,
    pixel_input,
)
from reid_zoo.models.features import name_features
from reid_zoo.models.layers import Square, Tensor, WeightedConcatenate, WeightedSum
from reid_zoo.models.partitions import HEIGHT, WIDTH, equal
from reid_zoo.models.resnet import batch_norm

PAPER_ALPHA = (0.5, 0.3, 0.2)
DROPOUT = 0.5


def build_dfbp(
    subregions: int = 3,
    alpha: Sequence[float] | None = None,
    eta: float = 1.0,
    phi: float = 1.0,
    body_backbone: Backbone | str | dict[str, Any] = "dinov2_small",
    part_backbone: Backbone | str | dict[str, Any] = "dinov2_small",
    shared_stages: int | None = None,
    input_size: Sequence[int] | None = None,
    paper_input: bool = False,
    bits: int | None = 2048,
    pretrained: bool = True,
    name: str = "dfbp",
) -> keras.Model:
    """Build DFBP: a body network, and one part network that sees each subregion in turn.

    Args:
        subregions: How many equal stripes the image is cut into.
        alpha: Each subregion's weight in equation 6. By default the paper's for three, and else equal ones.
        eta: The weight of the part feature in equation 7.
        phi: The weight of the body feature there.
        body_backbone: A name from `BACKBONES`, or the fields of a `Backbone`.
        part_backbone: The same for the part network.
        shared_stages: So many first stages run once, on the whole image, for both networks. Subregions are
            then cut from their feature map. By default, two DINOv2s of one kind share three quarters of their
            blocks, and other backbones share nothing.
        input_size: The height and width at which the network sees an image. By default, 168 x 84 for a
            DINOv2 body network and 128 x 64 for any other.
        paper_input: Whether to resize the body and each subregion to 256 x 256, crop 224 x 224 and leave out
            the batch norm that otherwise ends each feature.
        bits: The length of the code. With None, the output is the feature F of equation 7 itself.
        pretrained: Whether the backbones start from their published weights.
        name: The network's name.

    Returns:
        A functional model from uint8 RGB images to values whose signs are the code.

    Raises:
        ReidError: A setting is out of range or unknown.
    """
    if alpha is None:
        alpha = PAPER_ALPHA if subregions == len(PAPER_ALPHA) else [1 / subregions] * subregions
    _check_weights(alpha, eta, phi, subregions)
    body_backbone, part_backbone = as_backbone(body_backbone), as_backbone(part_backbone)
    shared = _shared_stages(body_backbone, part_backbone, 0 if paper_input else shared_stages)
    image, x = pixel_input(input_size or (DINOV2_SIZE if body_backbone.is_transformer else (HEIGHT, WIDTH)))
    if shared:
        x = Backbone(body_backbone.name, shared).build("trunk", x.shape[1:], pretrained)(x)
    crops = [crop_part(x, part, f"subregion{k}") for k, part in enumerate(equal(subregions), 1)]

    def network(backbone: Backbone, example: Tensor, name: str) -> keras.Model:
        inputs = keras.Input(example.shape[1:], name=f"{name}_input")
        x = _paper_input(inputs, name) if paper_input else inputs
        x = backbone.build(name, x.shape[1:], pretrained, after=shared)(x)
        if paper_input or backbone.is_transformer:
            return keras.Model(inputs, layers.GlobalAveragePooling2D(name=f"{name}_average")(x), name=name)
        return keras.Model(inputs, average_plus_max(x, name), name=name)

    def feature(pooled: Tensor, name: str) -> Tensor:
        return (layers.Identity(name=name) if paper_input else batch_norm(name, center=False))(pooled)

    body = feature(network(body_backbone, x, "body_network")(x), "body_feature")
    pooled = apply_shared(network(part_backbone, crops[0], "part_network"), crops)
    parts = [feature(p, f"subregion{k}_feature") for k, p in enumerate(pooled, 1)]
    fused = WeightedConcatenate([eta, phi], name="fused")(
        [WeightedSum(alpha, name="part_feature")(parts), body]
    )
    return name_features(
        keras.Model(image, fused if bits is None else _spread(fused, bits), name=name),
        branches=["body_feature"],
        subregions=[f"subregion{k}_feature" for k in range(1, subregions + 1)],
        part=["part_feature"],
        fused=["fused"],
    )


def _shared_stages(body: Backbone, part: Backbone, wanted: int | None) -> int:
    limit = min(body.depth, part.depth) if body.name == part.name else 1
    if wanted is None:
        return limit * 3 // 4 if body.is_transformer else 0
    if wanted not in range(limit):
        raise ReidError(f"{body.name} and {part.name} can share at most {limit - 1} stages, not {wanted}")
    return wanted


def _paper_input(x: Tensor, name: str) -> Tensor:
    x = layers.RandomCrop(224, 224, name=f"{name}_crop")(layers.Resizing(256, 256, name=f"{name}_resize")(x))
    return layers.CenterCrop(224, 224, name=f"{name}_centre")(x)  # RandomCrop works only in training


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
    """Whether the network fuses parts and body by equation 7."""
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
    """Change alpha, eta or phi of a DFBP network in place. That needs no further training.

    Args:
        network: A DFBP network, such as `reid_zoo.load("dfbp").to_keras()`.
        alpha: A weight for each subregion. None keeps the present value, here and below.
        eta: The weight of the part feature.
        phi: The weight of the body feature.

    Raises:
        ReidError: The network is no DFBP, or the weights are negative or all zero.
    """
    old_alpha, old_eta, old_phi = fusion_weights(network)
    alpha = old_alpha if alpha is None else [float(value) for value in alpha]
    eta, phi = float(old_eta if eta is None else eta), float(old_phi if phi is None else phi)
    _check_weights(alpha, eta, phi, len(old_alpha))
    network.get_layer("part_feature").coefficients = alpha
    network.get_layer("fused").coefficients = [eta, phi]
    network.predict_function = None  # Keras would keep running the graph traced with the old values
