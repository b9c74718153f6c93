"""The protocols beyond one query against one gallery, on plain arrays."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from reid_zoo.codes import Embeddings, pool
from reid_zoo.errors import ReidError
from reid_zoo.evaluation.labels import UNKNOWN, LabelIndices, Numbers, texts
from reid_zoo.evaluation.metrics import Comparison
from reid_zoo.evaluation.scores import MeanScores, Scores
from reid_zoo.progress import track
from reid_zoo.retrieval.distances import blocks, checked, distances_between

SINGLE_SHOT_DRAWS = 10


def pool_queries(
    embeddings: ArrayLike, people: Any, cameras: Any, query_people: Any, query_cameras: Any, how: str = "mean"
) -> Embeddings:
    """Make Market's multiple queries: pool the embeddings of each query's person under its camera.

    Args:
        embeddings: The floats [N, D] to pool from.
        people: The person of each embedding.
        cameras: The camera of each embedding.
        query_people: The person of each query.
        query_cameras: The camera of each query.
        how: "mean" or "max".

    Returns:
        Float32 [queries, D] of unit length.

    Raises:
        ReidError: If the embeddings are codes, or a query has none to pool.
    """
    (embeddings,) = checked(embeddings)
    if embeddings.dtype == np.uint8:
        raise ReidError("pooling takes float embeddings; make codes of its result with `binarize`")
    groups: dict[tuple[str | None, str | None], list[int]] = {}
    for row, key in enumerate(_pairs(people, cameras, len(embeddings))):
        groups.setdefault(key, []).append(row)
    keys = _pairs(query_people, query_cameras, np.size(query_people))
    for person, camera in keys:
        if (person, camera) not in groups:
            raise ReidError(f"there is no image of person {person} under camera {camera} to pool")
    pooled = {key: pool(embeddings[groups[key]], how) for key in set(keys)}
    return np.stack([pooled[key] for key in keys])


def _pairs(people: Any, cameras: Any, count: int) -> list[tuple[str | None, str | None]]:
    return list(zip(texts(people, count, "people"), texts(cameras, count, "cameras"), strict=True))


@dataclass(frozen=True)
class CameraMatrices:
    """Scores for each pair of cameras, indexed by [query camera, target camera].

    Attributes:
        cameras: The names of the rows, and of the columns.
        rank1: Rank-1 in percent, and NaN where no query has a right answer.
        map: The official mAP, likewise.
        queries: How many queries were scored in each cell.
    """

    cameras: tuple[str, ...]
    rank1: NDArray[np.float64]
    map: NDArray[np.float64]
    queries: Numbers

    def off_diagonal_mean(self, matrix: NDArray[np.float64]) -> float | None:
        """Average the scores between different cameras.

        Args:
            matrix: `rank1` or `map`.

        Returns:
            The mean of those cells that have queries, or None if none has.
        """
        cells = matrix[(self.queries > 0) & ~np.eye(len(matrix), dtype=bool)]
        return float(cells.mean()) if len(cells) else None

    def to_dict(self) -> dict[str, Any]:
        """Convert the matrices for JSON.

        Returns:
            The attributes as lists with None for NaN, and each score's mean off the diagonal.
        """
        result: dict[str, Any] = {"cameras": list(self.cameras), "queries": self.queries.tolist()}
        for name, matrix in (("rank1", self.rank1), ("map", self.map)):
            result[name] = [[None if np.isnan(cell) else cell for cell in row] for row in matrix.tolist()]
            result[f"{name}_off_diagonal"] = self.off_diagonal_mean(matrix)
        return result


def camera_matrices(comparison: Comparison) -> CameraMatrices:
    """Score each pair of cameras.

    Only the person's images under the target camera are right answers. Wrong answers of all cameras stay in.

    Args:
        comparison: What `Comparison.of` returns.

    Returns:
        Rank-1 and mAP for each pair.

    Raises:
        ReidError: If no image has a camera.
    """
    labels = comparison.labels
    count = len(labels.cameras)
    if not count:
        raise ReidError("a camera matrix needs camera labels, and this data has none")
    queries, hits, precisions = np.zeros((3, count, count))
    for rows, matches in comparison.matches():
        others = comparison.not_itself(matches.query + rows.start, matches.item)
        sources, targets = labels.query_cameras[rows], labels.gallery_cameras[matches.item]
        for target in np.unique(targets[targets != UNKNOWN]):
            outcomes = matches.outcomes(others & (targets == target))
            scored = (outcomes["first_rank"] > 0) & (sources != UNKNOWN)
            for total, values in (
                (queries, scored),
                (hits, outcomes["first_rank"] == 1),
                (precisions, outcomes["ap"]),
            ):
                total[:, target] += np.bincount(sources[scored], values[scored], count)
    divisor = np.where(queries, queries / 100, np.nan)
    return CameraMatrices(labels.cameras, hits / divisor, precisions / divisor, queries.astype(np.int64))


def score_with_distractors(comparison: Comparison, distractors: Iterable[ArrayLike]) -> Iterator[Scores]:
    """Score again and again as strangers are added to the gallery.

    Args:
        comparison: What `Comparison.of` returns.
        distractors: Batches of the strangers' features. Only one batch is held at a time.

    Yields:
        The scores after each batch.

    Raises:
        ReidError: If the comparison is re-ranked, or a batch is of another kind or width than the queries.
    """
    if (query := comparison.query) is None:
        raise ReidError("distractors cannot be added to re-ranked or ready-made distances")
    parts = list(comparison.matches())
    added = 0
    for batch in distractors:
        _, batch = checked(query[:1], batch)
        added += len(batch)
        for rows, matches in parts:
            for columns in blocks(len(batch), matches.query_count):
                matches.add_distractors(distances_between(query[rows], batch[columns]))
        yield comparison.summarize(parts, strangers=added)


def score_across(
    features: ArrayLike, people: Any, cameras: Any, *, query: ArrayLike | None = None, rerank: bool = False
) -> Scores:
    """Let every image query each other camera in turn, so that its own camera's strangers are absent.

    Args:
        features: Packed codes or floats, with a row for each image.
        people: A number or a text for each image.
        cameras: A camera for each image.
        query: Other features of the same images to query with, such as pooled ones.
        rerank: Whether to apply k-reciprocal re-ranking.

    Returns:
        The scores of all those queries taken together.

    Raises:
        ReidError: If the arrays do not fit each other, or nobody is seen under two cameras.
    """
    views = _Views(features, people, cameras, query, rerank)
    return views.score(np.arange(len(views.features)))


def score_classic(
    features: ArrayLike,
    people: Any,
    cameras: Any,
    test_sets: Sequence[Iterable[Any]],
    *,
    single_shot: bool = True,
    seed: int = 0,
    query: ArrayLike | None = None,
    rerank: bool = False,
) -> MeanScores:
    """Run CUHK03's classic protocol, which is `score_across` within each set of test people.

    Args:
        features: Packed codes or floats, with a row for each image.
        people: A number or a text for each image.
        cameras: A camera for each image.
        test_sets: The people of each split.
        single_shot: Whether the gallery keeps one random image of each person, which is drawn ten times.
        seed: Seeds those draws.
        query: Other features of the same images to query with, such as pooled ones.
        rerank: Whether to apply k-reciprocal re-ranking.

    Returns:
        The mean over all sets and draws.

    Raises:
        ReidError: If there are no test sets, or nobody in one of them is seen under two cameras.
    """
    views = _Views(features, people, cameras, query, rerank)
    if not len(test_sets):
        raise ReidError("there are no sets of test people to score")
    names = texts(people, len(views.features), "people")
    random = np.random.default_rng(seed) if single_shot else None
    runs = []
    for test_set in track(test_sets, "scoring", unit="split"):
        members = list(test_set)
        tested = set(texts(members, len(members), "test people"))
        rows = np.flatnonzero([name in tested for name in names])
        runs += [views.score(rows, random) for _ in range(SINGLE_SHOT_DRAWS if single_shot else 1)]
    return MeanScores(tuple(runs))


class _Views:
    """Images that query each other from camera to camera."""

    def __init__(self, features: ArrayLike, people: Any, cameras: Any, query: Any, rerank: bool) -> None:
        self.query, self.features = checked(features) * 2 if query is None else checked(query, features)
        labels = LabelIndices.of((len(self.query), len(self.features)), people, people, cameras, cameras)
        self.query_people, self.people = labels.query_people, labels.gallery_people
        self.cameras, self.rerank = labels.gallery_cameras, rerank

    def score(self, rows: Numbers, random: np.random.Generator | None = None) -> Scores:
        """With `random`, each gallery is cut down to one image a person."""
        junk = self.people[rows] == UNKNOWN
        rows = rows[~junk & (self.cameras[rows] != UNKNOWN)]
        parts = []
        for target in np.unique(self.cameras[rows]):
            gallery, queries = rows[self.cameras[rows] == target], rows[self.cameras[rows] != target]
            queries = queries[self.query_people[queries] != UNKNOWN]
            if random is not None:
                gallery = random.permutation(gallery)
                gallery = np.sort(gallery[np.unique(self.people[gallery], return_index=True)[1]])
            if np.isin(self.people[queries], self.people[gallery]).any():
                sides, people = (self.query[queries], self.features[gallery]), self.people
                parts.append(
                    Comparison.of(*sides, people[queries], people[gallery], rerank=self.rerank).scores()
                )
        if not parts:
            raise ReidError(
                "scoring across cameras needs people who are seen under two cameras; there are none"
            )
        return replace(Scores.join(parts), junk=int(junk.sum()), same_camera_rule=True)
