"""Starting a network's backbones from those of trained models, which saves most of a short run."""

from collections.abc import Mapping

import keras

from reid_zoo.errors import ReidError, unknown_name
from reid_zoo.models.backbones import backbones_of
from reid_zoo.zoo.encoder import Encoder

# By the name of the backbone to fill: a model, and the name of the backbone to take from it.
Loans = Mapping[str, tuple[Encoder, str]]


def borrow_backbones(network: keras.Model, loans: Loans) -> None:
    """Copy the layers that both backbones have. Any deeper ones keep their weights."""
    lenders = {model: model.to_keras() for model in {model for model, _ in loans.values()}}
    for name, (model, source) in loans.items():
        offered = {layer.name: layer for layer in _backbone(lenders[model], source).layers if layer.weights}
        shared = [(own, offered[own.name]) for own in _backbone(network, name).layers if own.name in offered]
        if not shared or any(own.weights[0].shape != other.weights[0].shape for own, other in shared):
            raise ReidError(f"{source} of {model.name} is another kind of backbone than {name}")
        for own, other in shared:
            # An instance norm takes a batch norm's scale and shift, and has no use for its statistics.
            for weight, lent in zip(own.weights, other.weights, strict=False):
                weight.assign(lent)


def _backbone(network: keras.Model, name: str) -> keras.Model:
    named = backbones_of(network)
    if name not in named:
        raise unknown_name(f"{network.name} backbone", name, named)
    return named[name]
