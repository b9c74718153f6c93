"""The optimizer and learning-rate schedule of a recipe."""

from collections.abc import Sequence
from typing import Any

import keras
from keras.optimizers import schedules

from reid_zoo.models.backbones import backbone_stages, stage_count
from reid_zoo.training.objective import Objective
from reid_zoo.training.recipes import Recipe

_WARM_UP = 0.08
_SGD_DROP = 70 / 75  # DFBP divides its rate by ten after 70 of 75 epochs


def build_optimizer(recipe: Recipe, objective: Objective, steps: int, replicas: int = 1) -> keras.Optimizer:
    """AdamW clips the gradient to a norm of 1. Keras does that before it sums the replicas' gradients."""
    rate, variables = recipe.learning_rate, objective.trainable_variables
    deepest = stage_count(objective.network)
    share_of = {
        id(weight): recipe.backbone_rate * recipe.layer_decay ** (deepest - stage)
        for stages in backbone_stages(objective.network)
        for layer, stage in stages.items()
        for weight in layer.weights
    }
    shares = [share_of.get(id(variable), 1.0) for variable in variables]
    decays = [recipe.weight_decay if variable.name == "kernel" else 0.0 for variable in variables]
    if recipe.optimizer == "sgd":
        schedule = schedules.PiecewiseConstantDecay([int(steps * _SGD_DROP)], [rate, rate / 10])
        optimizer = _per_variable(keras.optimizers.SGD, shares, decays)(schedule, momentum=0.9)
    else:
        warm_up = max(1, int(steps * _WARM_UP))
        schedule = schedules.CosineDecay(
            rate / 50, max(1, steps - warm_up), warmup_target=rate, warmup_steps=warm_up
        )
        adamw = _per_variable(keras.optimizers.Adam, shares, decays)
        optimizer = adamw(schedule, beta_2=0.98, epsilon=1e-8, global_clipnorm=1 / replicas)
    if keras.config.dtype_policy().compute_dtype == "float16":
        optimizer = keras.optimizers.LossScaleOptimizer(optimizer)
    optimizer.build(variables)
    return optimizer


def _per_variable(base: Any, shares: Sequence[float], decays: Sequence[float]) -> Any:
    """An optimizer class in which each variable has its own share of the learning rate and its own decay."""

    class PerVariable(base):
        def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
            index = self._get_variable_index(variable)  # Keras's documented hook for custom optimizers
            rate, decay = learning_rate * shares[index], decays[index]
            if decay and base is keras.optimizers.SGD:
                gradient = gradient + decay * variable
            elif decay:
                self.assign(variable, variable * (1 - rate * decay))
            super().update_step(gradient, variable, rate)

    return PerVariable
