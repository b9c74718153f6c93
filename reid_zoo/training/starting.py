"""The network that a run starts from, and which of its layers stay fixed."""

from itertools import cycle

import keras

from reid_zoo.errors import ReidError
from reid_zoo.models.backbones import backbone_stages, stage_count
from reid_zoo.models.layers import resize_positions
from reid_zoo.models.presets import create
from reid_zoo.training.recipes import Recipe
from reid_zoo.zoo.encoder import Encoder


def starting_network(recipe: Recipe, start: Encoder | None, is_parent: bool) -> keras.Model:
    """The recipe's architecture, or else `start`. A parent, or one of its kind, fills the architecture."""
    if not start:
        return create(recipe.architecture, **recipe.settings)
    parent = start.to_keras()
    if not (is_parent or parent.name == recipe.parent):
        return parent
    network = create(recipe.architecture, **recipe.settings | {"pretrained": False})
    try:
        _inherit(network, parent)
    except (KeyError, ValueError) as error:
        raise ReidError(
            f"the weights of {start.name} do not fit the architecture {recipe.architecture}; "
            "set parent= to train without them"
        ) from error
    return network


def _inherit(network: keras.Model, parent: keras.Model) -> None:
    """Every backbone takes its stages from the parent's. Other layers copy their namesakes."""
    outer = {layer.name: layer for layer in parent.layers if not isinstance(layer, keras.Model)}
    pairs = [(layer, outer[layer.name]) for layer in network.layers if layer.weights and layer.name in outer]
    for own, theirs in zip(backbone_stages(network), cycle(backbone_stages(parent) or [{}])):
        named = {layer.name: layer for layer in theirs}
        pairs += [(x, named[x.name]) for x in own if x.weights and not x.name.endswith("_tokens")]
    for layer, source in pairs:
        for new, old in zip(layer.weights, source.weights, strict=True):
            new.assign(resize_positions(old.value, *new.shape[:2]) if new.name == "position" else old.value)


def freeze(network: keras.Model, stages: int) -> list[keras.Layer]:
    """Freeze each backbone's stem and first stages, and return the layers that were trainable."""
    if stages and not stage_count(network):
        raise ReidError(f"{network.name} has no backbone with stages to freeze; set frozen_stages=0")
    early = (
        layer for backbone in backbone_stages(network) for layer, stage in backbone.items() if stage <= stages
    )
    frozen = [layer for layer in early if stages and layer.trainable]
    for layer in frozen:
        layer.trainable = False
    return frozen
