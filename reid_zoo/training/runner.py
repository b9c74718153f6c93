"""What the training loop needs from a machine."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from typing import Any, Protocol

import keras
from numpy.typing import NDArray

from reid_zoo.data.images import Pixels
from reid_zoo.data.records import Dataset
from reid_zoo.training.batches import Batch
from reid_zoo.training.objective import Objective


class Runner(Protocol):
    """There is one for each Keras backend: `distributed.TensorFlowRunner` and `jax_runner.JaxRunner`."""

    description: str
    precision: str  # a Keras dtype policy
    replicas: int
    is_chief: bool

    def scope(self) -> AbstractContextManager[Any]:
        """Where variables must be made."""

    def decode(self, dataset: Dataset, pixels: Pixels) -> None:
        """Fill `pixels` with the images of `dataset.train`, in order."""

    def steps(
        self,
        objective: Objective,
        optimizer: keras.Optimizer,
        pixels: Pixels,
        batch_at: Callable[[int], Batch],
        steps: range,
    ) -> Iterator[dict[str, Any]]:
        """Take the steps one by one, and yield the losses of each."""

    def settle(self) -> None:
        """Make the Keras variables hold the result of the steps so far."""

    def predict(self, network: keras.Model, batches: Iterable[Pixels]) -> NDArray[Any]:
        """The network's float32 outputs, joined."""
