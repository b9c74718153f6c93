"""CMC, mAP and mINP by Market-1501's rules, on plain arrays and in bounded memory."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from reid_zoo.errors import ReidError
from reid_zoo.evaluation.labels import UNKNOWN, LabelIndices
from reid_zoo.evaluation.matches import Matches
from reid_zoo.evaluation.scores import Scores
from reid_zoo.progress import track
from reid_zoo.retrieval.distances import blocks, checked, distances_between
from reid_zoo.retrieval.fair import FairRanking


@dataclass(frozen=True)
class Comparison:
    """Queries set against a gallery, whose distances are computed a few rows at a time.

    Attributes:
        distances: Gives the distances [rows, gallery] for a slice of the queries.
        labels: The people and cameras of both sides.
        mixed: Whether the queries are the gallery itself, so that none may answer itself.
        query: The queries' features, where distances come from nothing else.
    """

    distances: Callable[[slice], NDArray[Any]]
    labels: LabelIndices
    mixed: bool = False
    query: NDArray[Any] | None = None

    @classmethod
    def of(
        cls,
        query: ArrayLike,
        gallery: ArrayLike,
        query_people: Any,
        gallery_people: Any,
        query_cameras: Any = None,
        gallery_cameras: Any = None,
        *,
        mixed: bool = False,
        rerank: bool = False,
    ) -> "Comparison":
        """Check features and labels, and compare them. Nothing is scored yet.

        Args:
            query: Packed codes or floats, with a row for each image.
            gallery: The same for the images to rank.
            query_people: A number or a text for each query.
            gallery_people: The same for the gallery.
            query_cameras: A camera for each query, if cameras are known.
            gallery_cameras: The same for the gallery.
            mixed: Whether the queries are the gallery itself.
            rerank: Whether to apply k-reciprocal re-ranking.

        Returns:
            The comparison, which `camera_matrices` and `score_with_distractors` take.

        Raises:
            ReidError: If the arrays do not fit each other.
        """
        first, second = checked(query) * 2 if query is gallery else checked(query, gallery)
        shape = len(first), len(second)
        labels = LabelIndices.of(shape, query_people, gallery_people, query_cameras, gallery_cameras)
        if rerank:
            from reid_zoo.retrieval.rerank import Reranker

            return cls(Reranker(first, None if first is second else second).distances, labels, mixed)
        return cls(lambda rows: distances_between(first[rows], second), labels, mixed, first)

    def fair(self, gallery: NDArray[Any]) -> "Comparison | None":
        """The same in a gallery's fair order, if there is one: that takes codes under several cameras."""
        query = self.query
        if query is None or query.dtype != np.uint8:
            return None
        ids = np.arange(len(gallery)) + 1
        ranking = FairRanking().extend(ids, self.labels.gallery_cameras, gallery.__getitem__)
        if not ranking.applies:
            return None
        return Comparison(
            lambda rows: ranking.distances(query[rows], gallery).astype(np.float32), self.labels, self.mixed
        )

    def matches(self) -> Iterator[tuple[slice, Matches]]:
        """Run after run of queries, with their matches."""
        gallery = self.labels.gallery_people
        # A match takes some 40 times the memory of a distance, which tells where people have many images.
        width = max(len(gallery), 40 * int(np.bincount(gallery[gallery != UNKNOWN]).max(initial=0)))
        for rows in track(list(blocks(len(self.labels.query_people), width)), "scoring", unit="block"):
            yield rows, Matches.find(self.distances(rows), self.labels, rows)

    def not_itself(self, query: Any, item: Any) -> NDArray[np.bool_]:
        """Tell which pairs of positions are two different images."""
        return (query != item) | (not self.mixed)

    def allowed(self, query: Any, item: Any) -> NDArray[np.bool_]:
        """Whether these gallery images may answer these queries, given that they show the same person."""
        allowed = self.not_itself(query, item)
        if self.labels.same_camera_rule:
            camera = self.labels.query_cameras[query]
            allowed &= (camera != self.labels.gallery_cameras[item]) | (camera == UNKNOWN)
        return allowed

    def scores(self) -> Scores:
        """Score every query, by the rules of `score`.

        Returns:
            CMC, mAP and mINP, in percent.

        Raises:
            ReidError: If no query has a right answer.
        """
        return self.summarize(self.matches())

    def summarize(self, parts: Iterable[tuple[slice, Matches]], strangers: int = 0) -> Scores:
        """The scores of all `matches`. `strangers` counts distractors from outside the gallery."""
        outcomes = [part.outcomes(self.allowed(part.query + rows.start, part.item)) for rows, part in parts]
        real = self.labels.gallery_people[self.labels.gallery_people != UNKNOWN]
        scores = Scores(
            np.concatenate(outcomes),
            gallery=len(real) + strangers,
            junk=len(self.labels.gallery_people) - len(real),
            distractors=int(np.isin(real, self.labels.query_people, invert=True).sum()) + strangers,
            same_camera_rule=self.labels.same_camera_rule,
        )
        if not scores.queries:
            cause = "nobody has a second image" if self.mixed else "no queried person is in the gallery"
            raise ReidError(f"none of the {scores.skipped} queries can be scored: {cause}")
        return scores


def score(
    query: ArrayLike,
    gallery: ArrayLike,
    query_people: Any,
    gallery_people: Any,
    query_cameras: Any = None,
    gallery_cameras: Any = None,
    *,
    rerank: bool = False,
) -> Scores:
    """Score packed uint8 codes by Hamming distance, or floats by cosine.

    Person -1 is junk, and so is the query's person under the query's camera, unless nobody is seen
    under two cameras. Any other negative person is a stranger, who is a wrong answer to every query.

    Args:
        query: Codes or floats, with a row for each image.
        gallery: The same for the images to rank.
        query_people: A number or a text for each query.
        gallery_people: The same for the gallery.
        query_cameras: A camera for each query, if cameras are known.
        gallery_cameras: The same for the gallery.
        rerank: Whether to apply k-reciprocal re-ranking.

    Returns:
        CMC, mAP and mINP, in percent.

    Raises:
        ReidError: If the arrays do not fit each other, or no query has a right answer.

    Example:
        >>> score(query_codes, gallery_codes, query_people, gallery_people).map
    """
    labels = query_people, gallery_people, query_cameras, gallery_cameras
    return Comparison.of(query, gallery, *labels, rerank=rerank).scores()


def score_mixed(features: ArrayLike, people: Any, cameras: Any = None, *, rerank: bool = False) -> Scores:
    """Let every image query all the others, as in a real gallery, by the rules of `score`.

    Args:
        features: Packed codes or floats, with a row for each image.
        people: A number or a text for each image.
        cameras: A camera for each image, if cameras are known.
        rerank: Whether to apply k-reciprocal re-ranking.

    Returns:
        CMC, mAP and mINP, in percent.

    Raises:
        ReidError: If the arrays do not fit each other, or nobody has a second image.
    """
    return Comparison.of(
        features, features, people, people, cameras, cameras, mixed=True, rerank=rerank
    ).scores()


def score_distances(
    distances: ArrayLike,
    query_people: Any,
    gallery_people: Any,
    query_cameras: Any = None,
    gallery_cameras: Any = None,
) -> Scores:
    """Score a ready-made matrix of any distance, by the rules of `score`.

    Args:
        distances: Numbers [queries, gallery], of which smaller ones are nearer.
        query_people: A number or a text for each query.
        gallery_people: The same for the gallery.
        query_cameras: A camera for each query, if cameras are known.
        gallery_cameras: The same for the gallery.

    Returns:
        CMC, mAP and mINP, in percent.

    Raises:
        ReidError: If a distance is not finite, the labels do not fit, or no query has a right answer.
    """
    matrix = np.asarray(distances)
    if matrix.ndim != 2 or not matrix.size or matrix.dtype.kind not in "fiu":
        raise ReidError(
            f"distances must be a [queries, gallery] array of numbers, not of shape {matrix.shape}"
        )
    if not np.isfinite([matrix.min(), matrix.max()]).all():
        raise ReidError("the distances hold NaN or infinity")
    labels = LabelIndices.of(matrix.shape, query_people, gallery_people, query_cameras, gallery_cameras)
    dtype = np.result_type(matrix.dtype, np.float32)
    return Comparison(lambda rows: np.ascontiguousarray(matrix[rows], dtype), labels).scores()
