"""The results of scoring."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

CMC_RANKS = 50
_COUNTS = ("queries", "skipped", "gallery", "junk", "distractors")


@dataclass(frozen=True, repr=False, eq=False)
class Scores:
    """Scores in percent, over the queries that have a right answer. Ties go by gallery order.

    Attributes:
        outcomes: A structured array with each query's first rank and AP, whether it was skipped or not.
        gallery: How many gallery images were ranked, which excludes junk.
        junk: How many junk images were left out.
        distractors: How many gallery images show nobody who is queried.
        same_camera_rule: Whether a person's images under the query's own camera were ignored.
    """

    outcomes: NDArray[np.void]
    gallery: int
    junk: int
    distractors: int
    same_camera_rule: bool

    @classmethod
    def join(cls, parts: Sequence["Scores"]) -> "Scores":
        """Take the queries of several galleries together.

        Args:
            parts: The scores of each gallery.

        Returns:
            Scores in which every query counts equally.
        """
        return cls(
            np.concatenate([part.outcomes for part in parts]),
            gallery=sum(part.gallery for part in parts),
            junk=sum(part.junk for part in parts),
            distractors=sum(part.distractors for part in parts),
            same_camera_rule=all(part.same_camera_rule for part in parts),
        )

    @property
    def scored(self) -> NDArray[np.bool_]:
        """Which of the given queries have a right answer. The per-query arrays hold only these."""
        return self.outcomes["first_rank"] > 0

    @property
    def queries(self) -> int:
        """How many queries have a right answer, and so were scored."""
        return int(self.scored.sum())

    @property
    def skipped(self) -> int:
        """How many queries have no right answer in the gallery."""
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
        """Read one point of the CMC curve.

        Args:
            k: How many results are looked at.

        Returns:
            The percentage of queries that have a right answer among them.
        """
        return float(100 * np.mean(self.first_ranks <= k))

    @property
    def cmc(self) -> list[float]:
        """Rank-1 to rank-50."""
        return [self.rank(k) for k in range(1, CMC_RANKS + 1)]

    @property
    def rank1(self) -> float:
        """The percentage of queries whose first result is right."""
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
        """Convert the scores for JSON.

        Returns:
            Rank-1, 5, 10 and 20, the other scores, the counts and the CMC curve, by name.
        """
        ranks = {f"rank{k}": self.rank(k) for k in (1, 5, 10, 20)}
        names = ("map", "map_step", "minp", "rank1_tied", "map_tied", *_COUNTS, "same_camera_rule", "cmc")
        return ranks | {name: getattr(self, name) for name in names}

    def __repr__(self) -> str:
        scores = f"rank1={self.rank1:.2f}, map={self.map:.2f}, map_step={self.map_step:.2f}"
        return f"Scores({scores}, queries={self.queries}, skipped={self.skipped})"


@dataclass(frozen=True, repr=False)
class MeanScores:
    """The mean over the runs of a protocol that has several splits or draws.

    Attributes:
        runs: The scores of each run.
    """

    runs: tuple[Scores, ...]

    @property
    def rank1(self) -> float:
        """The mean of the runs' rank-1, in percent."""
        return float(np.mean([run.rank1 for run in self.runs]))

    @property
    def map(self) -> float:
        """The mean of the runs' official mAP, in percent."""
        return float(np.mean([run.map for run in self.runs]))

    @property
    def map_step(self) -> float:
        """The mean of the runs' mAP as torchreid computes it, in percent."""
        return float(np.mean([run.map_step for run in self.runs]))

    def to_dict(self) -> dict[str, Any]:
        """Convert the scores for JSON.

        Returns:
            The keys of `Scores.to_dict` with counts per run, the number of `runs`, and their `rank1_std`.
        """
        runs = [run.to_dict() for run in self.runs]
        mean = {name: np.mean([run[name] for run in runs], axis=0).tolist() for name in runs[0]}
        return (
            mean
            | {name: round(mean[name]) for name in _COUNTS}
            | {
                "same_camera_rule": all(run.same_camera_rule for run in self.runs),
                "runs": len(runs),
                "rank1_std": float(np.std([run["rank1"] for run in runs])),
            }
        )

    def __repr__(self) -> str:
        return f"MeanScores(rank1={self.rank1:.2f}, map={self.map:.2f}, runs={len(self.runs)})"
