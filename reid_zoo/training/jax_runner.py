"""Training steps for KERAS_BACKEND=jax, on one device that holds all the images."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import jax
import keras
import numpy as np
from numpy.typing import NDArray

from reid_zoo.data.images import Pixels, read_image
from reid_zoo.data.records import Dataset
from reid_zoo.training.batches import Batch
from reid_zoo.training.objective import Objective


class JaxRunner:
    replicas, is_chief = 1, True

    def __init__(self) -> None:
        device = jax.devices()[0]
        self.precision = "float32" if device.platform == "cpu" else "mixed_bfloat16"
        self.description = f"JAX {jax.__version__} on one {device.device_kind} in {self.precision}"
        self._variables: list[keras.Variable] = []
        self._values: list[Any] = []
        self._forward: dict[keras.Model, Callable[..., Any]] = {}

    def scope(self) -> AbstractContextManager[Any]:
        return nullcontext()

    def decode(self, dataset: Dataset, pixels: Pixels) -> None:
        for row, record in enumerate(dataset.train):
            pixels[row] = read_image(record.source, pixels.shape[1:3], record.name)

    def steps(
        self,
        objective: Objective,
        optimizer: keras.Optimizer,
        pixels: Pixels,
        batch_at: Callable[[int], Batch],
        steps: range,
    ) -> Iterator[dict[str, Any]]:
        self._variables = variables = [*objective.state, *optimizer.variables]
        trainable = objective.trainable_variables
        place = {id(variable): k for k, variable in enumerate(variables)}

        def loss(weights: list[Any], rest: list[Any], batch: Batch) -> Any:
            with keras.StatelessScope([*rest, *zip(trainable, weights, strict=True)]) as scope:
                terms = objective(batch)
            return terms["loss"], (terms, [scope.get_current_value(variable) for variable in variables])

        def step(values: list[Any], constants: list[Any], images: Any, batch: Batch) -> Any:
            rest = [*zip([*variables, *objective.constants], [*values, *constants], strict=True)]
            weights = [values[place[id(variable)]] for variable in trainable]
            batch = {**batch, "images": images[batch["index"]]}
            gradients, (terms, values) = jax.grad(loss, has_aux=True)(weights, rest, batch)
            with keras.StatelessScope(zip(variables, values, strict=True)) as scope:
                optimizer.apply(gradients, trainable)
            return terms, [scope.get_current_value(variable) for variable in variables]

        compiled = jax.jit(step, donate_argnums=0)
        self._values = [jax.numpy.array(variable.value) for variable in variables]
        constants = [variable.value for variable in objective.constants]
        images = jax.device_put(np.asarray(pixels))
        for number in steps:
            terms, self._values = compiled(self._values, constants, images, batch_at(number))
            yield terms

    def settle(self) -> None:
        for variable, value in zip(self._variables, self._values, strict=True):
            variable.assign(value.copy())

    def predict(self, network: keras.Model, batches: Iterable[Pixels]) -> NDArray[Any]:
        if network not in self._forward:
            self._forward = {network: jax.jit(lambda *x: network.stateless_call(*x, training=False)[0])}
        groups = (network.trainable_variables, network.non_trainable_variables)
        weights = [[variable.value for variable in group] for group in groups]
        return np.concatenate([self._forward[network](*weights, batch) for batch in batches]).astype(
            np.float32
        )
