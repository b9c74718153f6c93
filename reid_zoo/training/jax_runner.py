"""Training steps for KERAS_BACKEND=jax, on one device."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import jax
import keras

from reid_zoo.training.batches import Batch, View
from reid_zoo.training.data import TrainingData
from reid_zoo.training.objective import Objective


class JaxRunner:
    replicas, is_chief = 1, True

    def __init__(self) -> None:
        device = jax.devices()[0]
        self.precision = "float32" if device.platform == "cpu" else "mixed_bfloat16"
        self.description = f"JAX {jax.__version__} on one {device.device_kind} in {self.precision}"
        self._variables: list[keras.Variable] = []
        self._values: list[Any] = []

    def scope(self) -> AbstractContextManager[Any]:
        return nullcontext()

    def accelerate(self, network: keras.Model) -> None:
        """XLA compiles the whole step."""

    def steps(
        self, objective: Objective, optimizer: keras.Optimizer, data: TrainingData, steps: range
    ) -> Iterator[dict[str, Any]]:
        self._variables = variables = [*objective.state, *optimizer.variables]
        trainable = objective.trainable_variables
        place = {id(variable): k for k, variable in enumerate(variables)}

        def loss(weights: list[Any], rest: list[Any], batch: Batch, view: View) -> Any:
            with keras.StatelessScope([*rest, *zip(trainable, weights, strict=True)]) as scope:
                terms = objective(objective.augment(batch, view), view)
            return terms["loss"], (terms, [scope.get_current_value(variable) for variable in variables])

        def step(values: list[Any], batch: Batch, view: View) -> Any:
            rest = [*zip(variables, values, strict=True)]
            weights = [values[place[id(variable)]] for variable in trainable]
            gradients, (terms, values) = jax.grad(loss, has_aux=True)(weights, rest, batch, view)
            with keras.StatelessScope(zip(variables, values, strict=True)) as scope:
                optimizer.apply(gradients, trainable)
            return terms, [scope.get_current_value(variable) for variable in variables]

        compiled = jax.jit(step, donate_argnums=0, static_argnums=2)
        self._values = [jax.numpy.array(variable.value) for variable in variables]
        for number, batch in zip(steps, data.batches(steps), strict=True):
            terms, self._values = compiled(self._values, batch, data.sampler.view(number))
            yield terms

    def settle(self) -> None:
        for variable, value in zip(self._variables, self._values, strict=True):
            variable.assign(value.copy())
