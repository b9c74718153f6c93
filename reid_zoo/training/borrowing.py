"""Starting a network's backbones from those of trained models, which saves most of a short run."""

from collections.abc import Iterator, Mapping

import keras

from reid_zoo.errors import ReidError, unknown_name
from reid_zoo.models.backbones import SUFFIX
from reid_zoo.zoo.encoder import Encoder

# By the name of the backbone to fill: a model, and the name of the backbone to take from it.
Loans = Mapping[str, tuple[Encoder, str]]


def borrow_backbones(network: keras.Model, loans: Loans) -> None:
    """Copy the layers that both backbones have. Any deeper ones keep their weights."""
    lenders = {model: model.to_keras() for model in {model for model, _ in loans.values()}}
    for name, (model, source) in loans.items():
        offered = {layer.name: layer for layer in _backbone(lenders[model], source).layers if layer.weights}
        shared = [(own, offered[own.name]) for own in _backbone(network, name).layers if own.name in offered]
        if not shared or any(_shapes(own) != _shapes(other) for own, other in shared):
            raise ReidError(f"{source} of {model.name} is another kind of backbone than {name}")
        for own, other in shared:
            own.set_weights(other.get_weights())


def _shapes(layer: keras.Layer) -> list[tuple[int, ...]]:
    return [weight.shape for weight in layer.weights]


def _backbone(network: keras.Model, name: str) -> keras.Model:
    named = {model.name.removesuffix(SUFFIX): model for model in _backbones(network)}
    if name not in named:
        raise unknown_name(f"{network.name} backbone", name, named)
    return named[name]


def _backbones(network: keras.Model) -> Iterator[keras.Model]:
    for layer in network.layers:
        if isinstance(layer, keras.Model):
            yield from [layer] if layer.name.endswith(SUFFIX) else _backbones(layer)
