"""`reid-zoo train` on Keras's JAX backend, for a GPU machine without TensorFlow.

    python tools/train_on_jax.py RECIPE DATA... --out DIR [the other options of reid-zoo train]

The models, losses, augmentation, recipes and loop are the package's. Only the step is compiled by JAX.
"""

import os

os.environ["KERAS_BACKEND"] = "jax"

from contextlib import nullcontext
from functools import cache

import jax
import keras
import numpy as np

from reid_zoo.data.images import read_image


class JaxRunner:
    """A `reid_zoo.training.runner.Runner` for one device, which holds all the images."""

    replicas, is_chief, scope = 1, True, nullcontext

    def __init__(self):
        device = jax.devices()[0]
        self.precision = "float32" if device.platform == "cpu" else "mixed_bfloat16"
        self.description = f"JAX {jax.__version__} on one {device.device_kind} in {self.precision}"

    def decode(self, dataset, pixels):
        for row, record in enumerate(dataset.train):
            pixels[row] = read_image(record.source, pixels.shape[1:3], record.name)

    def steps(self, objective, optimizer, pixels, batch_at, steps):
        self._variables = variables = [*objective.state, *optimizer.variables]
        trainable = objective.trainable_variables
        place = {id(variable): k for k, variable in enumerate(variables)}

        def loss(weights, rest, batch):
            with keras.StatelessScope([*rest, *zip(trainable, weights, strict=True)]) as scope:
                terms = objective(batch)
            return terms["loss"], (terms, [scope.get_current_value(variable) for variable in variables])

        def step(values, constants, pixels, batch):
            rest = [*zip([*variables, *objective.constants], [*values, *constants], strict=True)]
            weights = [values[place[id(variable)]] for variable in trainable]
            batch = {**batch, "images": pixels[batch["index"]]}
            gradients, (terms, values) = jax.grad(loss, has_aux=True)(weights, rest, batch)
            with keras.StatelessScope(zip(variables, values, strict=True)) as scope:
                optimizer.apply(gradients, trainable)
            return terms, [scope.get_current_value(variable) for variable in variables]

        compiled = jax.jit(step, donate_argnums=0)
        self._values = [jax.numpy.array(variable.value) for variable in variables]
        constants, pixels = (
            [variable.value for variable in objective.constants],
            jax.device_put(np.asarray(pixels)),
        )
        for number in steps:
            terms, self._values = compiled(self._values, constants, pixels, batch_at(number))
            yield terms

    def settle(self):
        for variable, value in zip(self._variables, self._values, strict=True):
            variable.assign(value.copy())

    def predict(self, network, batches):
        weights = [
            [v.value for v in network.trainable_variables],
            [v.value for v in network.non_trainable_variables],
        ]
        # One batch shape means one compilation.
        padded = (np.resize(batch, batches[0].shape) for batch in batches)
        outputs = np.concatenate([_inference(network)(*weights, batch) for batch in padded])
        return outputs[: sum(map(len, batches))].astype(np.float32)


@cache
def _inference(network):
    return jax.jit(lambda *arguments: network.stateless_call(*arguments, training=False)[0])


if __name__ == "__main__":
    import typer

    from reid_zoo.cli.common import run_app
    from reid_zoo.cli.train import train_command

    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
    app.command()(train_command(JaxRunner))
    run_app(app)
