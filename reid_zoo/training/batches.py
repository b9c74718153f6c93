"""Batches of several people with several images each, as a function of the seed and the step."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from reid_zoo.data.records import Records
from reid_zoo.errors import ReidError
from reid_zoo.retrieval.whitening import numbered
from reid_zoo.training.augment import draw_noise
from reid_zoo.training.recipes import Recipe

Batch = dict[str, Any]

_ALL_PATCHES = 0.1  # the last share of the steps, which see images as `encode` will


class View(NamedTuple):
    """How a step shows its images to the network. Each view is compiled once."""

    size: tuple[int, ...] = ()  # height and width, if not the network's own
    patch_dropout: float = 0.0


class Sampler:
    """Draws each step's batch. People and cameras of different data sets are never taken for the same.

    `lineage` is a number that stands for the model that the run goes on from, so that a continued run does
    not repeat its parent's batches. An appearance is one person under one camera.
    """

    def __init__(self, recipe: Recipe, sets: Sequence[Records], replicas: int = 1, lineage: int = 0) -> None:
        self._recipe, self._lineage = recipe, lineage
        records = [(k, record) for k, records in enumerate(sets) for record in records]
        self.people = numbered([(k, record.person) for k, record in records]).astype(np.int32)
        self._cameras = numbered([(k, record.camera) for k, record in records]).astype(np.int32)
        self._appearances = numbered(list(zip(self.people, self._cameras, strict=True))).astype(np.int32)
        self.appearance_people = self.people[np.unique(self._appearances, return_index=True)[1]]
        counts = np.bincount(self.people)
        if len(counts) < max(2, replicas):
            raise ReidError(
                f"training needs at least {max(2, replicas)} people besides those held out, "
                f"and this data has {len(counts)} in {len(self.people)} images"
            )
        self._images_of = np.split(np.argsort(self.people, kind="stable"), np.cumsum(counts)[:-1])
        self._chances = np.sqrt(counts) / np.sqrt(counts).sum()  # halfway between per person and per image
        self.people_per_batch = max(min(recipe.people_per_batch, len(counts)) // replicas, 1) * replicas
        self.batch_size = self.people_per_batch * recipe.images_per_person
        self.steps = recipe.steps or max(1, round(recipe.epochs * len(self.people) / self.batch_size))

    def batch(self, step: int) -> Batch:
        """Rows are grouped by person. `index` counts through the data sets' records in order."""
        rng, each = self._generator(0, step), self._recipe.images_per_person
        chosen = rng.choice(len(self._chances), self.people_per_batch, replace=False, p=self._chances)
        index = np.concatenate([np.resize(self._shuffled(person, rng), each) for person in chosen])
        return {
            "index": index.astype(np.int32),
            "people": self.people[index],
            "cameras": self._cameras[index],
            "appearances": self._appearances[index],
            "noise": draw_noise(rng, len(index), self._recipe.looks),
        }

    def view(self, step: int) -> View:
        """The chance of the small size falls from 1 at the first step to a third at the last."""
        progress = step / self.steps
        small = self._generator(1, step).random() < 1 - progress * 2 / 3
        return View(
            tuple(self._recipe.small_size) if small else (),
            self._recipe.patch_dropout if progress < 1 - _ALL_PATCHES else 0.0,
        )

    def sample(self, each: int) -> NDArray[np.intp]:
        """Up to so many images of every person, in random order."""
        rng = self._generator(2, each)
        chosen = [self._shuffled(person, rng)[:each] for person in range(len(self._images_of))]
        return rng.permutation(np.concatenate(chosen))

    def _shuffled(self, person: int, rng: np.random.Generator) -> NDArray[np.intp]:
        """A person's images, with the cameras taking turns: pairs under one camera teach little."""
        images, taken = rng.permutation(self._images_of[person]), Counter[int]()
        turns = []
        for camera in self._cameras[images]:
            turns.append(taken[camera])
            taken[camera] += 1
        return images[np.argsort(turns, kind="stable")]

    def _generator(self, purpose: int, number: int) -> np.random.Generator:
        return np.random.default_rng([self._recipe.seed, self._lineage, purpose, number])
