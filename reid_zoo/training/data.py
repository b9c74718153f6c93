"""A run's decoded images: the batches to train on, and the people to validate on."""

import logging
import tempfile
from collections.abc import Iterator, Sequence, Sized
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
from numpy.typing import NDArray

from reid_zoo.codes import Embeddings, binarize, normalize
from reid_zoo.data.images import Pixels, read_image
from reid_zoo.data.provenance import trained_people
from reid_zoo.data.records import Dataset, Records, cameras_of, people_of
from reid_zoo.data.splits import hold_out
from reid_zoo.evaluation.metrics import score_mixed
from reid_zoo.evaluation.protocols import score_across
from reid_zoo.evaluation.scores import Scores
from reid_zoo.progress import track
from reid_zoo.retrieval.whitening import group_sums
from reid_zoo.training.batches import Batch, Sampler
from reid_zoo.training.inference import outputs_of
from reid_zoo.training.recipes import Recipe
from reid_zoo.zoo.encoder import Encoder

logger = logging.getLogger(__name__)
Validation = dict[str, dict[str, float]]

_SHORT_CODE = 256
_DISTRACTORS = 1000  # for each data set


@dataclass(frozen=True)
class _ValidationSet:
    name: str
    records: Records
    rows: NDArray[np.intp]
    distractors: NDArray[np.intp]  # rows of other people under the same cameras


class TrainingData:
    """Splitting is immediate, so that too little data is refused at once. `decode` reads the images.

    Nobody whom one of the `ancestors` has trained on is validated on.
    """

    def __init__(
        self,
        recipe: Recipe,
        datasets: Sequence[Dataset],
        unseen: Sequence[Dataset] = (),
        ancestors: Sequence[Encoder] = (),
        replicas: int = 1,
    ) -> None:
        splits = [_split(dataset, recipe.held_out, recipe.split_seed, ancestors) for dataset in datasets]
        self.kept = [kept for kept, _ in splits]
        lineage = int(ancestors[0].fingerprint[:8], 16) if ancestors else 0
        self.sampler = Sampler(recipe, self.kept, replicas, lineage)
        self._records = [record for records in self.kept for record in records]
        self._teacher: Embeddings | None = None
        self._validation = []
        rng = np.random.default_rng(recipe.split_seed)
        kept_rows = _cut(np.arange(len(self._records)), self.kept)
        scored = [*(held for _, held in splits), *(_unknown(dataset, ancestors) for dataset in unseen)]
        others = [*kept_rows, *(np.arange(0) for _ in unseen)]
        for dataset, records, rows in zip([*datasets, *unseen], scored, others, strict=True):
            if 1 < len(set(people_of(records))) < len(records):
                own = len(self._records) + np.arange(len(records))
                distractors = rng.permutation(rows)[:_DISTRACTORS]
                self._validation.append(_ValidationSet(dataset.name, records, own, distractors))
                self._records += records

    def decode(self, size: tuple[int, int]) -> None:
        """Fill `pixels`, a nameless file that need not fit in memory."""
        with tempfile.TemporaryFile() as file:
            self.pixels = np.memmap(file, np.uint8, "w+", shape=(len(self._records), *size, 3))
        for row, record in enumerate(track(self._records, "decoding", unit="image")):
            self.pixels[row] = read_image(record.source, size, record.name)

    def learn_from(self, embeddings: Embeddings) -> Embeddings:
        """Take a teacher's embedding of each training image, in `kept`'s order, and give each person's."""
        self._teacher = normalize(embeddings - embeddings.mean(axis=0))
        return normalize(group_sums(self._teacher, self.sampler.people))

    def batches(self, steps: range) -> Iterator[Batch]:
        """The sampler's batches with their `images`, and any `teacher`'s embeddings of those."""
        for batch in map(self.sampler.batch, steps):
            if self._teacher is not None:
                batch["teacher"] = self._teacher[batch["index"]]
            yield {**batch, "images": self.pixels[batch["index"]]}

    def sample(self, each: int, limit: int | None = None) -> tuple[Pixels, NDArray[np.int32]]:
        """Up to `each` images of every training person, shuffled, and those people's numbers."""
        rows = self.sampler.sample(each)[:limit]
        return self.pixels[rows], self.sampler.people[rows]

    def validate(self, network: keras.Model) -> Validation:
        """By data set, the scores of the full code and of its first 256 bits.

        Every image queries all the others and the distractors. Where a set has several cameras but no
        distractors, the scores across cameras are given too.
        """
        results: Validation = {}
        if not self._validation:
            return results
        rows = [np.concatenate([held.rows, held.distractors]) for held in self._validation]
        joined = outputs_of(network, self.pixels[np.concatenate(rows)])  # so that it is compiled once
        for held, outputs in zip(self._validation, _cut(joined, rows), strict=True):
            people, cameras = people_of(held.records), cameras_of(held.records)
            short = binarize(outputs, min(_SHORT_CODE, outputs.shape[1]))
            found = {
                suffix: _score_among_distractors(codes, people, cameras)
                for suffix, codes in (("", binarize(outputs)), (f"_{_SHORT_CODE}", short))
            }
            if found[""].same_camera_rule and not len(held.distractors):
                found["_across"] = score_across(binarize(outputs), people, cameras)
            results[held.name] = {
                metric + suffix: round(getattr(scores, metric), 2)
                for suffix, scores in found.items()
                for metric in ("rank1", "map")
            }
        return results


def _cut(array: NDArray[Any], groups: Sequence[Sized]) -> list[NDArray[Any]]:
    """Pieces as long as the groups."""
    return np.split(array, np.cumsum(list(map(len, groups)))[:-1])


def _score_among_distractors(
    codes: NDArray[np.uint8], people: list[str], cameras: list[str | None]
) -> Scores:
    """The rows after the people's are distractors. Each gets a name of its own, so its query is skipped."""
    strangers = [f"\0{k}" for k in range(len(codes) - len(people))]
    return score_mixed(codes, [*people, *strangers], [*cameras, *[None] * len(strangers)])


def _unknown(dataset: Dataset, ancestors: Sequence[Encoder]) -> Records:
    """The training records of the people whom no ancestor has trained on."""
    seen = set[str]().union(*(trained_people(model.card, dataset) for model in ancestors))
    return tuple(record for record in dataset.train if record.person not in seen)


def _split(
    dataset: Dataset, share: float, seed: int, ancestors: Sequence[Encoder]
) -> tuple[Records, Records]:
    """Kept and held-out records: the share of all people, or as many as are new to the ancestors."""
    wanted = len(set(people_of(hold_out(dataset.train, share, seed)[1])))
    if not wanted:
        return dataset.train, ()
    held = _unknown(dataset, ancestors)
    available = len(set(people_of(held)))
    if available > wanted:
        held = hold_out(held, wanted / available, seed)[1]
    elif available < wanted:
        message = "Only %d people of %s are held out, because earlier models have trained on the others."
        logger.info(message, available, dataset.name)
    people = set(people_of(held))
    return tuple(record for record in dataset.train if record.person not in people), held
