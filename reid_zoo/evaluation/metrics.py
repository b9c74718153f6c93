"""CMC, mAP and mINP by Market-1501's rules, on plain arrays and in bounded memory."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from reid_zoo.errors import ReidError
from reid_zoo.evaluation.features import UNKNOWN, Labels, blocks, checked, distances_between
from reid_zoo.evaluation.matches import Matches
from reid_zoo.progress import track

CMC_RANKS = 50


@dataclass(frozen=True, repr=False, eq=False)
class Scores:
    """Scores in percent, over the queries that have a right answer. Ties go by gallery order."""

    outcomes: NDArray[np.void]
    """One `matches.OUTCOME` for each query given, skipped or not."""
    gallery: int
    """Gallery images that were ranked, which excludes junk."""
    junk: int
    distractors: int
    """Gallery images of nobody who is queried."""
    same_camera_rule: bool
    """Whether a person's images under the query's own camera were ignored."""

    @property
    def scored(self) -> NDArray[np.bool_]:
        """Which of the given queries have a right answer. The per-query arrays hold only these."""
        return self.outcomes["first_rank"] > 0

    @property
    def queries(self) -> int:
        return int(self.scored.sum())

    @property
    def skipped(self) -> int:
        return len(self.outcomes) - self.queries

    @property
    def first_ranks(self) -> NDArray[np.int64]:
        """The rank, from 1, of each scored query's first right answer."""
        return self.outcomes["first_rank"][self.scored]

    @property
    def average_precisions(self) -> NDArray[np.float64]:
        """Each scored query's official AP, in percent."""
        return 100 * self.outcomes["ap"][self.scored]

    def rank(self, k: int) -> float:
        return float(100 * np.mean(self.first_ranks <= k))

    @property
    def cmc(self) -> list[float]:
        return [self.rank(k) for k in range(1, CMC_RANKS + 1)]

    @property
    def rank1(self) -> float:
        return self.rank(1)

    @property
    def map(self) -> float:
        """The official kit's mAP, by the trapezoid rule."""
        return self._mean("ap")

    @property
    def map_step(self) -> float:
        """The mAP of torchreid and fast-reid, which is never lower."""
        return self._mean("ap_step")

    @property
    def minp(self) -> float:
        """The mean precision at each query's last right answer."""
        return self._mean("inp")

    @property
    def rank1_tied(self) -> float:
        """Rank-1 averaged over every order of equal distances."""
        return self._mean("hit_tied")

    @property
    def map_tied(self) -> float:
        """The official mAP averaged over every order of equal distances."""
        return self._mean("ap_tied")

    def _mean(self, field: str) -> float:
        return float(100 * self.outcomes[field][self.scored].mean())

    def to_dict(self) -> dict[str, Any]:
        ranks = {f"rank{k}": self.rank(k) for k in (1, 5, 10, 20)}
        scores = ("map", "map_step", "minp", "rank1_tied", "map_tied")
        counts = ("queries", "skipped", "gallery", "junk", "distractors", "same_camera_rule")
        return ranks | {name: getattr(self, name) for name in (*scores, *counts, "cmc")}

    def __repr__(self) -> str:
        scores = f"rank1={self.rank1:.2f}, map={self.map:.2f}, map_step={self.map_step:.2f}"
        return f"Scores({scores}, queries={self.queries}, skipped={self.skipped})"


@dataclass(frozen=True)
class Comparison:
    """Queries against a gallery: their labels, and a way to get any rows of their distances."""

    distances: Callable[[slice], NDArray[Any]]
    labels: Labels
    mixed: bool = False
    """Whether the queries are the gallery itself, so that none may answer itself."""

    @classmethod
    def of(cls, query: ArrayLike, gallery: ArrayLike, *labels: Any, mixed: bool = False) -> "Comparison":
        """From the arguments of `score`."""
        first, second = checked(query) * 2 if query is gallery else checked(query, gallery)
        numbered = Labels.of((len(first), len(second)), *labels)
        return cls(lambda rows: distances_between(first[rows], second), numbered, mixed)

    def blocks(self) -> Iterator[tuple[slice, NDArray[Any], Matches]]:
        """Run after run of queries, with their distances and matches."""
        gallery = self.labels.gallery_people
        # A match takes some 40 times the memory of a distance, which tells where people have many images.
        width = max(len(gallery), 40 * int(np.bincount(gallery[gallery != UNKNOWN]).max(initial=0)))
        for rows in track(list(blocks(len(self.labels.query_people), width)), "scoring", unit="block"):
            distances = self.distances(rows)
            yield rows, distances, Matches.find(distances, self.labels, rows)

    def good(self, matches: Matches, rows: slice) -> NDArray[np.bool_]:
        """Which matches are right answers. The others are junk."""
        return self.allowed(matches.query + rows.start, matches.item)

    def allowed(self, query: Any, item: Any) -> NDArray[np.bool_]:
        """Whether these gallery images may answer these queries, given that they show the same person."""
        allowed = (query != item) | (not self.mixed)
        if self.labels.same_camera_rule:
            camera = self.labels.query_cameras[query]
            allowed &= (camera != self.labels.gallery_cameras[item]) | (camera == UNKNOWN)
        return allowed

    def scores(self) -> Scores:
        return self.summarize(
            [matches.outcomes(self.good(matches, rows)) for rows, _, matches in self.blocks()]
        )

    def summarize(self, outcomes: list[NDArray[np.void]], strangers: int = 0) -> Scores:
        """Join the outcomes of all blocks. `strangers` counts distractors from outside the gallery."""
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
) -> Scores:
    """Score packed uint8 codes by Hamming distance, or floats by cosine.

    Person -1 is junk, and so is the query's person under the query's camera, unless nobody is seen
    under two cameras.
    """
    return Comparison.of(
        query, gallery, query_people, gallery_people, query_cameras, gallery_cameras
    ).scores()


def score_mixed(features: ArrayLike, people: Any, cameras: Any = None) -> Scores:
    """Let every image query all the others, as in a real gallery."""
    return Comparison.of(features, features, people, people, cameras, cameras, mixed=True).scores()


def score_distances(
    distances: ArrayLike,
    query_people: Any,
    gallery_people: Any,
    query_cameras: Any = None,
    gallery_cameras: Any = None,
) -> Scores:
    """`score`, for a [queries, gallery] matrix of any distance."""
    matrix = np.asarray(distances)
    if matrix.ndim != 2 or not matrix.size or matrix.dtype.kind not in "fiu":
        raise ReidError(
            f"distances must be a [queries, gallery] array of numbers, not of shape {matrix.shape}"
        )
    if np.isnan(matrix.min()):
        raise ReidError("the distances hold NaN")
    labels = Labels.of(matrix.shape, query_people, gallery_people, query_cameras, gallery_cameras)
    dtype = np.result_type(matrix.dtype, np.float32)
    return Comparison(lambda rows: np.ascontiguousarray(matrix[rows], dtype), labels).scores()
