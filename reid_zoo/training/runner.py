"""What the training loop needs from a machine."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any, Protocol

import keras

from reid_zoo.training.data import TrainingData
from reid_zoo.training.objective import Objective


class Runner(Protocol):
    """There is one for each Keras backend: `distributed.TensorFlowRunner` and `jax_runner.JaxRunner`."""

    description: str
    precision: str  # a Keras dtype policy
    replicas: int
    is_chief: bool

    def scope(self) -> AbstractContextManager[Any]:
        """Where variables must be made."""

    def accelerate(self, network: keras.Model) -> None:
        """Give the network's layers any faster kernels that this machine has."""

    def steps(
        self, objective: Objective, optimizer: keras.Optimizer, data: TrainingData, steps: range
    ) -> Iterator[dict[str, Any]]:
        """Take the steps one by one, and yield the losses of each."""

    def settle(self) -> None:
        """Make the Keras variables hold the result of the steps so far."""
