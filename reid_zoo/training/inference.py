"""Running a Keras network over many images, on TensorFlow or JAX."""

from collections.abc import Callable, Iterable

import keras
import numpy as np
from numpy.typing import NDArray

from reid_zoo.data.images import Pixels
from reid_zoo.models.layers import Tensor, nested_layers
from reid_zoo.progress import track

_BATCH = 64
_TRAINED_WEIGHT = 32  # the trained statistics count as this many of the new images


def outputs_of(network: keras.Model, pixels: Pixels) -> NDArray[np.float32]:
    """The network's outputs [N, width] for images of its own size."""
    forward = _compiled(network, training=False)
    outputs = [forward(batch) for batch in _batches(pixels, "encoding")]
    return np.concatenate(outputs)[: len(pixels)].astype(np.float32)


def refit_batch_norms(network: keras.Model, pixels: Pixels) -> None:
    """Move every batch norm's mean and variance to those of these images, which must come shuffled."""
    norms = [layer for layer in nested_layers(network) if isinstance(layer, keras.layers.BatchNormalization)]
    norms = [norm for norm in norms if norm.trainable]
    if not norms:
        return
    statistics = [variable for norm in norms for variable in (norm.moving_mean, norm.moving_variance)]
    means = [variable.numpy() for variable in statistics]
    momenta = [norm.momentum for norm in norms]
    for norm in norms:
        norm.momentum = 0.0  # so that after a batch, the statistics are that batch's
    forward, count = _compiled(network, training=True), _TRAINED_WEIGHT
    for batch in _batches(pixels, "measuring"):
        forward(batch)
        count += len(batch)
        means = [m + (v.numpy() - m) * len(batch) / count for m, v in zip(means, statistics, strict=True)]
    for mean, variable in zip(means, statistics, strict=True):
        variable.assign(mean)
    for norm, momentum in zip(norms, momenta, strict=True):
        norm.momentum = momentum


def multiplications(network: keras.Model) -> int:
    """How many one image costs, in convolutions and matrix products."""
    import tensorflow as tf

    image = tf.TensorSpec((1, *network.inputs[0].shape[1:]), tf.uint8)
    operations = tf.function(network, autograph=False).get_concrete_function(image).graph.get_operations()
    return sum(
        op.outputs[0].shape.num_elements()
        * (op.inputs[1].shape[:-1].num_elements() if op.type == "Conv2D" else op.inputs[0].shape[-1])
        for op in operations
        if op.type in ("Conv2D", "MatMul", "BatchMatMulV2")
    )


def _batches(pixels: Pixels, description: str) -> Iterable[Pixels]:
    """Of one size, so that the network is compiled once. The last is filled up from the first."""
    size = min(_BATCH, len(pixels))
    rows = np.resize(np.arange(len(pixels)), (-(-len(pixels) // size), size))
    return (pixels[batch] for batch in track(rows, description, unit="batch"))


def _compiled(network: keras.Model, training: bool) -> Callable[[Pixels], Tensor]:
    if keras.backend.backend() == "tensorflow":
        import tensorflow as tf

        return tf.function(lambda x: tf.cast(network(x, training=training), "float32"), autograph=False)
    import jax

    call = jax.jit(lambda *arguments: network.stateless_call(*arguments, training=training))

    def forward(batch: Pixels) -> Tensor:
        groups = network.trainable_variables, network.non_trainable_variables
        output, updated = call(*([variable.value for variable in group] for group in groups), batch)
        for variable, value in zip(groups[1], updated, strict=True):
            variable.assign(value)
        return output

    return forward
