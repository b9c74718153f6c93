"""Muon (Jordan et al., 2024): a kernel steps equally far in every direction of its momentum.

AdamW follows the few strongest directions, and in a short run leaves features of low rank.
"""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from reid_zoo.models.layers import Tensor

_NEWTON_SCHULZ, _ITERATIONS = (3.4445, -4.775, 2.0315), 4
_MAX_OUTPUTS = 512  # the cost grows with their cube
_ADAM_STEP = 0.2  # AdamW's usual step for one weight, so that both take the same learning rate


class Muon(keras.optimizers.AdamW):
    """Keras's own leaves out convolutions. Wide kernels and all other weights take AdamW's step."""

    def build(self, variables: Sequence[keras.Variable]) -> None:
        super().build(variables)
        self.orthogonal = [v.name == "kernel" and v.shape[-1] <= _MAX_OUTPUTS for v in variables]

    def update_step(self, gradient: Tensor, variable: Any, learning_rate: Tensor) -> None:
        index = self._get_variable_index(variable)
        if not self.orthogonal[index]:
            super().update_step(gradient, variable, learning_rate)
            return
        momentum = self._momentums[index] * self.beta_1 + gradient
        self.assign(self._momentums[index], momentum)
        ahead = ops.reshape(momentum * self.beta_1 + gradient, (-1, variable.shape[-1]))
        step = orthogonalize(ahead, learning_rate * _ADAM_STEP * max(ahead.shape) ** 0.5)
        self.assign_sub(variable, ops.reshape(step, variable.shape))


def orthogonalize(matrix: Tensor, size: Tensor = 1.0) -> Tensor:
    """Bring all but the tiniest singular values near `size`, working on the columns' small Gram matrix."""
    a, b, c = _NEWTON_SCHULZ
    gram = ops.matmul(ops.transpose(matrix), matrix)
    # By way of the trace, as the squares of a tiny gradient's Gram matrix would underflow.
    total = ops.trace(gram) + 1e-24
    bound = total * (ops.sqrt(ops.sum(ops.square(gram / total))) + 1e-6)
    gram, identity = gram / bound, ops.eye(gram.shape[0])
    mixing = size * ops.rsqrt(bound)
    for iteration in range(_ITERATIONS):
        factor = a * identity + b * gram + c * ops.matmul(gram, gram)
        mixing = ops.matmul(mixing, factor) if iteration else mixing * factor
        gram = ops.matmul(factor, ops.matmul(gram, factor))
    return ops.matmul(matrix, mixing)
