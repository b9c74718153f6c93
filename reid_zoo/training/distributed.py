"""Training steps under a tf.distribute strategy, fed through tf.data."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import cache, partial
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from reid_zoo.errors import ReidError
from reid_zoo.models.layers import nested_layers
from reid_zoo.training.batches import Batch, View
from reid_zoo.training.cpu_kernels import use_cpu_kernels
from reid_zoo.training.data import TrainingData
from reid_zoo.training.objective import Objective
from reid_zoo.zoo.gpu import has_usable_gpu

_COMPILED_STEPS = 60  # a shorter run would not win back the time that compiling takes


@cache  # a process can join a cluster only once
def default_strategy() -> tf.distribute.Strategy:
    """Every worker that TF_CONFIG names, else every visible GPU, else the one device there is."""
    if os.environ.get("TF_CONFIG"):
        return tf.distribute.MultiWorkerMirroredStrategy()
    if len(tf.config.list_logical_devices("GPU")) > 1:
        return tf.distribute.MirroredStrategy()
    return tf.distribute.get_strategy()


def default_precision() -> str:
    """Mixed precision where the hardware computes it natively; emulated, it is slower than float32."""
    if gpus := tf.config.get_visible_devices("GPU"):
        oldest = min(
            tf.config.experimental.get_device_details(gpu).get("compute_capability", (0,)) for gpu in gpus
        )
        return "mixed_bfloat16" if oldest >= (8,) else "mixed_float16" if oldest >= (7,) else "float32"
    cpuinfo = Path("/proc/cpuinfo")
    native = cpuinfo.exists() and "avx512_bf16" in cpuinfo.read_text()
    return "mixed_bfloat16" if native and os.environ.get("TF_ENABLE_ONEDNN_OPTS") == "1" else "float32"


class TensorFlowRunner:
    """Any number of replicas take the same step as one: batch norms and mining span the global batch."""

    def __init__(self, strategy: tf.distribute.Strategy | None = None, precision: str | None = None) -> None:
        self._strategy = strategy or default_strategy()
        self.precision = precision or os.environ.get("REID_ZOO_PRECISION") or default_precision()
        self.replicas = int(self._strategy.num_replicas_in_sync)
        self.is_chief = bool(self._strategy.extended.should_checkpoint) if self.replicas > 1 else True
        self._device = "GPU" if tf.config.get_visible_devices("GPU") else "CPU"
        if self._device == "CPU":
            has_usable_gpu()  # says so if there is one that TensorFlow cannot use
        self.description = (
            f"TensorFlow {tf.__version__} on {self.replicas} {self._device} in {self.precision}"
        )

    def scope(self) -> AbstractContextManager[Any]:
        return self._strategy.scope()

    def accelerate(self, network: keras.Model) -> None:
        if self.replicas > 1:
            _synchronize_batch_norms(network)
        if self._device == "CPU":
            use_cpu_kernels(network)

    def steps(
        self, objective: Objective, optimizer: keras.Optimizer, data: TrainingData, steps: range
    ) -> Iterator[dict[str, Any]]:
        variables, augment, apply = objective.trainable_variables, objective.augment, optimizer.apply
        if self.replicas > 1:
            self._require_same_step(steps.start)
        elif self._device == "CPU" and data.sampler.steps >= _COMPILED_STEPS:
            # XLA fuses their many passes over memory into a few.
            augment = tf.function(augment, jit_compile=True, autograph=False)
            apply = tf.function(apply, jit_compile=True, autograph=False)

        def replica_step(batch: Batch, view: View) -> dict[str, tf.Tensor]:
            batch = augment(batch, view)
            with tf.GradientTape() as tape:
                terms = objective(batch, view, _all_gather) if self.replicas > 1 else objective(batch, view)
                share = optimizer.scale_loss(terms["loss"] / self.replicas)  # the optimizer sums the replicas
            gradients = tape.gradient(share, [v.value for v in variables], unconnected_gradients="zero")
            if self.replicas > 1:  # so that each clips the same gradient
                gradients = tf.distribute.get_replica_context().all_reduce("mean", gradients)
            apply(gradients)
            return terms

        @tf.function(autograph=False)
        def step(batch: Batch, view: View) -> dict[str, tf.Tensor]:
            results = self._strategy.run(partial(replica_step, view=view), (batch,))
            return self._strategy.experimental_local_results(results)[0]

        if steps:
            batches = iter(self._strategy.distribute_datasets_from_function(_shares(data, steps)))
            for number in steps:
                yield step(next(batches), data.sampler.view(number))

    def settle(self) -> None:
        """Steps update the variables in place."""

    def _require_same_step(self, step: int) -> None:
        mine = tf.function(lambda: self._strategy.run(lambda: tf.constant([step])), autograph=False)()
        if len(set(self._strategy.gather(mine, axis=0).numpy())) > 1:
            raise ReidError(
                "the workers found different checkpoints; give them all the same shared --out folder"
            )


def _all_gather(share: tf.Tensor) -> tf.Tensor:
    # Between workers, all_gather refuses a tensor that comes straight from the step's arguments.
    joined = tf.distribute.get_replica_context().all_gather(tf.identity(share), axis=0)
    return tf.ensure_shape(joined, (None, *share.shape[1:]))


def _shares(data: TrainingData, steps: range) -> Callable[[Any], tf.data.Dataset]:
    """Every worker draws the same global batches, and keeps only its own replicas' rows."""

    def dataset_for(context: tf.distribute.InputContext) -> tf.data.Dataset:
        local = context.num_replicas_in_sync // context.num_input_pipelines
        first = context.input_pipeline_id * local

        def generate() -> Iterator[Batch]:
            for batch in data.batches(steps):
                for replica in range(first, first + local):
                    yield {
                        name: np.split(x, context.num_replicas_in_sync)[replica] for name, x in batch.items()
                    }

        signature = {name: tf.TensorSpec(x.shape, x.dtype) for name, x in next(generate()).items()}
        options = tf.data.Options()
        options.autotune.enabled = False  # closing the iterator waits up to a minute for the tuner to wake
        batches = tf.data.Dataset.from_generator(generate, output_signature=signature)
        return batches.prefetch(2 * local).with_options(options)

    return dataset_for


def _synchronize_batch_norms(model: keras.Model) -> None:
    for layer in nested_layers(model):
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.synchronized = True
