"""The optimizer and learning-rate schedule of a recipe."""

from collections.abc import Sequence
from typing import Any

import keras
from keras.optimizers import schedules

from reid_zoo.models.backbones import backbone_layers
from reid_zoo.training.objective import Objective
from reid_zoo.training.recipes import Recipe

_WARM_UP = 0.05
_SGD_DROP = 70 / 75  # DFBP divides its rate by ten after 70 of 75 epochs


def build_optimizer(recipe: Recipe, objective: Objective, steps: int) -> keras.Optimizer:
    rate, variables = recipe.learning_rate, objective.trainable_variables
    if recipe.optimizer == "sgd":
        base, schedule = (
            keras.optimizers.SGD,
            schedules.PiecewiseConstantDecay([int(steps * _SGD_DROP), steps - 1], [rate, rate / 10, 0.0]),
        )
    else:
        warm_up = max(1, int(steps * _WARM_UP))
        base = keras.optimizers.AdamW
        schedule = schedules.CosineDecay(
            rate / 50, max(1, steps - warm_up), warmup_target=rate, warmup_steps=warm_up
        )
    pretrained = {id(v) for layer in backbone_layers(objective.network) for v in layer.weights}
    shares = [recipe.backbone_rate if id(v) in pretrained else 1.0 for v in variables]
    optimizer = _with_shares(base, shares)(schedule, weight_decay=recipe.weight_decay)
    optimizer.exclude_from_weight_decay(var_list=[v for v in variables if v.name != "kernel"])
    if keras.config.dtype_policy().compute_dtype == "float16":
        optimizer = keras.optimizers.LossScaleOptimizer(optimizer)
    optimizer.build(variables)
    return optimizer


def _with_shares(base: Any, rates: Sequence[float]) -> Any:
    """An optimizer class in which each variable gets its own share of the learning rate."""

    class SharedRate(base):
        shares = tuple(rates)

        def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
            share = self.shares[self._get_variable_index(variable)]
            super().update_step(gradient, variable, learning_rate * share)

    return SharedRate
