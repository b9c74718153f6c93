"""A run's decoded images: the batches to train on, and the held-out people to score."""

import tempfile
from collections.abc import Sequence

import keras
import numpy as np

from reid_zoo.codes import binarize
from reid_zoo.data.records import Dataset, Records, cameras_of, people_of
from reid_zoo.data.splits import hold_out
from reid_zoo.evaluation.metrics import score_mixed
from reid_zoo.progress import track
from reid_zoo.training.batches import Batch, Sampler
from reid_zoo.training.recipes import Recipe
from reid_zoo.training.runner import Runner

Validation = dict[str, dict[str, float]]

_SHORT_CODE = 256
_BATCH = 128
_SAMPLED_EACH = 4


def sum_by_person(outputs: np.ndarray, people: np.ndarray) -> np.ndarray:
    """A row for each person's number, from 0."""
    sums = np.zeros((people.max() + 1, outputs.shape[1]), outputs.dtype)
    np.add.at(sums, people, outputs)
    return sums


class Material:
    """Splitting is immediate, so that too little data is refused at once. `decode` reads the images."""

    def __init__(
        self, recipe: Recipe, datasets: Sequence[Dataset], unseen: Sequence[Dataset], runner: Runner
    ) -> None:
        splits = [hold_out(dataset.train, recipe.held_out, recipe.seed) for dataset in datasets]
        self.kept = [kept for kept, _ in splits]
        self.sampler = Sampler(recipe, self.kept, runner.replicas)
        self._sample = [images[:: -(-len(images) // _SAMPLED_EACH)] for images in self.sampler.images_of]
        self.sample_people = np.repeat(np.arange(len(self._sample)), list(map(len, self._sample)))
        self._held = [*(held for _, held in splits), *(dataset.train for dataset in unseen)]
        self._datasets, self._runner = [*datasets, *unseen], runner

    def decode(self, size: tuple[int, int]) -> None:
        """Fill `pixels`, a nameless file that need not fit in memory."""
        count = sum(len(dataset.train) for dataset in self._datasets)
        with tempfile.TemporaryFile() as file:
            self.pixels = np.memmap(file, np.uint8, "w+", shape=(count, *size, 3))
        self._row_by_name, first = [], 0
        for dataset in self._datasets:
            self._runner.decode(dataset, self.pixels[first : first + len(dataset.train)])
            self._row_by_name.append({record.name: row for row, record in enumerate(dataset.train, first)})
            first += len(dataset.train)
        self._kept_rows = np.concatenate([self._rows(k, records) for k, records in enumerate(self.kept)])

    def batch(self, step: int) -> Batch:
        """The sampler's batch, with `index` pointing into `pixels`."""
        batch = self.sampler.batch(step)
        return {**batch, "index": self._kept_rows[batch["index"]]}

    def validate(self, network: keras.Model) -> Validation:
        """By data set, the mixed scores of the full code and of its first 256 bits."""
        results: Validation = {}
        for k, (dataset, records) in enumerate(zip(self._datasets, self._held, strict=True)):
            if not 1 < len(set(people_of(records))) < len(records):
                continue
            outputs = self._outputs(network, self._rows(k, records))
            results[dataset.name] = {}
            for suffix, bits in (("", None), (f"_{_SHORT_CODE}", min(_SHORT_CODE, outputs.shape[1]))):
                scores = score_mixed(binarize(outputs, bits), people_of(records), cameras_of(records))
                results[dataset.name][f"rank1{suffix}"] = round(scores.rank1, 2)
                results[dataset.name][f"map{suffix}"] = round(scores.map, 2)
        return results

    def sample_outputs(self, network: keras.Model) -> np.ndarray:
        """For a few images of each training person, whose numbers are `sample_people`."""
        return self._outputs(network, self._kept_rows[np.concatenate(self._sample)])

    def centres(self, network: keras.Model) -> np.ndarray:
        """Each training person's summed output, standardised as a batch norm will do in training."""
        outputs = self.sample_outputs(network)
        outputs = (outputs - outputs.mean(axis=0)) / (outputs.std(axis=0) + 1e-6)
        return sum_by_person(outputs, self.sample_people)

    def _outputs(self, network: keras.Model, rows: np.ndarray) -> np.ndarray:
        padded = np.resize(rows, (-(-len(rows) // _BATCH), _BATCH))  # one shape
        batches = (self.pixels[batch] for batch in track(padded, "encoding", unit="batch"))
        return self._runner.predict(network, batches)[: len(rows)]

    def _rows(self, dataset: int, records: Records) -> np.ndarray:
        return np.array([self._row_by_name[dataset][record.name] for record in records], np.int32)
