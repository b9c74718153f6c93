"""Batches of several people with several images each, as a function of the seed and the step."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reid_zoo.data.records import Records
from reid_zoo.errors import ReidError
from reid_zoo.training.augment import draw_noise
from reid_zoo.training.recipes import Recipe

Batch = dict[str, Any]


class Sampler:
    """People and cameras of different data sets are never taken for the same."""

    def __init__(self, recipe: Recipe, sets: Sequence[Records], replicas: int = 1) -> None:
        self._recipe = recipe
        self._people = _numbered([(k, record.person) for k, records in enumerate(sets) for record in records])
        self._cameras = _numbered(
            [(k, record.camera) for k, records in enumerate(sets) for record in records]
        )
        counts = np.bincount(self._people)
        if len(counts) < max(2, replicas):
            raise ReidError(
                f"training needs at least {max(2, replicas)} people besides those held out, "
                f"and this data has {len(counts)} in {len(self._people)} images"
            )
        self.images_of = np.split(np.argsort(self._people, kind="stable"), np.cumsum(counts)[:-1])
        self._chances = np.sqrt(counts) / np.sqrt(counts).sum()  # halfway between per person and per image
        self.person_count = len(counts)
        self.people_per_batch = max(min(recipe.people_per_batch, len(counts)) // replicas, 1) * replicas
        self.batch_size = self.people_per_batch * recipe.images_per_person
        self.steps = recipe.steps or max(1, round(recipe.epochs * len(self._people) / self.batch_size))

    def batch(self, step: int) -> Batch:
        """Rows are grouped by person. `index` counts through the data sets' records in order."""
        rng, each = np.random.default_rng([self._recipe.seed, step]), self._recipe.images_per_person
        chosen = rng.choice(self.person_count, self.people_per_batch, replace=False, p=self._chances)
        index = np.concatenate([np.resize(rng.permutation(self.images_of[p]), each) for p in chosen])
        return {
            "index": index.astype(np.int32),
            "people": self._people[index],
            "cameras": self._cameras[index],
            "noise": draw_noise(rng, self.people_per_batch, each, self._recipe.looks),
        }


def _numbered(labels: Sequence[Any]) -> NDArray[np.int32]:
    numbers: dict[Any, int] = {}
    return np.array([numbers.setdefault(label, len(numbers)) for label in labels], np.int32)
