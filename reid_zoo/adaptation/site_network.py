"""What adapting does to a network: new batch-norm statistics, and a linear step after its output."""

from collections.abc import Callable, Iterable

import keras
import numpy as np
import tensorflow as tf
from keras import layers
from numpy.typing import NDArray

from reid_zoo.adaptation.site_statistics import Damping
from reid_zoo.data.images import Pixels
from reid_zoo.errors import ReidError
from reid_zoo.models.layers import nested_layers
from reid_zoo.progress import track

_BATCH = 64
_TRAINED_WEIGHT = 32  # the trained statistics count as this many of the site's images
_MEASURE, _REMOVE, _CORRECTED = "site_measure", "site_remove", "site_corrected"


def outputs_of(network: keras.Model, pixels: Pixels) -> NDArray[np.float32]:
    """The raw outputs [N, bits]."""
    forward = _traced(network, training=False)
    return np.concatenate([forward(batch) for batch in _batches(pixels, "encoding")])


def update_batch_norms(network: keras.Model, pixels: Pixels) -> None:
    """Move every batch norm's mean and variance to those of these images, which must come shuffled."""
    norms = [layer for layer in nested_layers(network) if isinstance(layer, layers.BatchNormalization)]
    if not norms:
        return
    statistics = [variable for norm in norms for variable in (norm.moving_mean, norm.moving_variance)]
    totals = [_TRAINED_WEIGHT * variable.numpy() for variable in statistics]
    momenta = [norm.momentum for norm in norms]
    for norm in norms:
        norm.momentum = 0.0  # so that after a batch, the statistics are that batch's
    forward = _traced(network, training=True)
    for batch in _batches(pixels, "measuring"):
        forward(batch)
        for total, variable in zip(totals, statistics, strict=True):
            total += len(batch) * variable.numpy()
    for total, variable in zip(totals, statistics, strict=True):
        variable.assign(total / (_TRAINED_WEIGHT + len(pixels)))
    for norm, momentum in zip(norms, momenta, strict=True):
        norm.momentum = momentum


def with_damping(network: keras.Model, damping: Damping) -> keras.Model:
    """The network followed by `damping.apply`.

    Two thin layers cost next to nothing, and leave each bit in its place, so prefixes stay good codes.
    """
    output, there = network.outputs[0], damping.directions.T
    measure = layers.Dense(there.shape[1], use_bias=False, name=_MEASURE)
    remove = layers.Dense(output.shape[-1], name=_REMOVE)
    corrected = layers.Subtract(name=_CORRECTED)([output, remove(measure(output))])
    measure.set_weights([there])
    remove.set_weights([(there * damping.removed).T, -damping.apply(np.zeros_like(damping.centre))])
    return keras.Model(network.inputs[0], corrected, name=network.name)


def without_damping(network: keras.Model) -> keras.Model:
    """Undo `with_damping`, so that adapting again replaces the step instead of adding another."""
    if network.layers[-1].name != _CORRECTED:
        return network
    return keras.Model(network.inputs[0], network.get_layer(_MEASURE).input, name=network.name)


def multiplications(network: keras.Model) -> int:
    """How many one image costs, in convolutions and matrix products."""
    image = tf.TensorSpec((1, *network.inputs[0].shape[1:]), tf.uint8)
    graph = tf.function(network, autograph=False).get_concrete_function(image).graph
    return sum(
        op.outputs[0].shape.num_elements() * op.inputs[1].shape[:-1].num_elements()
        for op in graph.get_operations()
        if op.type in ("Conv2D", "MatMul", "BatchMatMulV2")
    )


def _batches(pixels: Pixels, description: str) -> Iterable[Pixels]:
    """Of nearly one size: a last batch of one image has no variance, and oneDNN takes seconds over it."""
    return track(np.array_split(pixels, -(-len(pixels) // _BATCH)), description, unit="batch")


def _traced(network: keras.Model, training: bool) -> Callable[[Pixels], tf.Tensor]:
    if keras.backend.backend() != "tensorflow":
        raise ReidError("adapting and tuning need Keras's TensorFlow backend; set KERAS_BACKEND=tensorflow")
    signature = [tf.TensorSpec(network.inputs[0].shape, tf.uint8)]
    return tf.function(
        lambda x: tf.cast(network(x, training=training), "float32"), signature, autograph=False
    )
