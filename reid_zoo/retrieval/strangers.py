"""A threshold without labels: where similar pairs outnumber those that strangers alone would give."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, gammainc, logit

from reid_zoo.codes import Embeddings
from reid_zoo.retrieval.distances import BLOCK_CELLS
from reid_zoo.retrieval.whitening import Numbers, sample_of

_TAIL = 0.9  # the quantile that the scale is read from; look-alikes make the upper tail the longer one
_SKEW = 1.5  # an upper tail that is longer than this many lower ones holds matches
_PRIOR_SCALE, _PRIOR_PAIRS = 0.06, 10  # what is assumed where there are few people
_LOOK_ALIKES, _CHANCE = 1.25, 0.01  # see `explains`
_THRESHOLDS = np.linspace(0, 1, 101)


def sample_pairs(vectors: Embeddings, among: Numbers) -> tuple[Numbers, NDArray[np.float32]]:
    """As many of the rows `among` as memory allows, and their similarities to all the vectors."""
    rows = among[sample_of(len(among), max(1, BLOCK_CELLS // len(vectors)))]
    return rows, vectors[rows] @ vectors.T


@dataclass(frozen=True)
class ImpostorDistribution:
    """The logistic distribution of the similarity of two different people."""

    median: float
    scale: float

    @classmethod
    def fit(cls, similarities: NDArray[Any], people: int) -> "ImpostorDistribution":
        """Fit to pairs among so many `people`. Quantiles are not misled by a few matches among them."""
        low, median, high = (
            np.quantile(similarities, [1 - _TAIL, 0.5, _TAIL]) if similarities.size else (0, 0, 0)
        )
        scale = min(high - median, _SKEW * (median - low)) / logit(_TAIL)
        pairs = people * (people - 1) / 2
        trust = pairs / (pairs + _PRIOR_PAIRS)
        return cls(trust * median, trust * scale + (1 - trust) * _PRIOR_SCALE)

    def threshold(self, similarities: NDArray[Any], excess: float) -> float:
        """The similarity from which these pairs are `excess` times as dense as strangers would be.

        That bounds the local false discovery rate by 1 / `excess`. So the threshold falls where many
        people return, and rises above every pair where nobody does.
        """
        observed, expected = self._counts(similarities, self.scale)
        return float(_THRESHOLDS[np.argmax(observed - excess * expected)]) if similarities.size else 1.0

    def explains(self, similarities: NDArray[Any], repeats: float) -> bool:
        """Whether strangers alone could give these pairs, each of which is listed `repeats` times.

        Look-alikes make the far tail longer than the fitted one. So the pairs hold matches only if, above
        some similarity, a Poisson count from a tail `_LOOK_ALIKES` times as long would hardly reach theirs.
        """
        observed, expected = self._counts(similarities, _LOOK_ALIKES * self.scale)
        return not (gammainc(observed / repeats, expected / repeats)[observed > 0] < _CHANCE).any()

    def quantile(self, share: float) -> float:
        """The similarity that this share of strangers stays below."""
        return float(self.median + self.scale * logit(share))

    def _counts(self, similarities: NDArray[Any], scale: float) -> tuple[NDArray[Any], NDArray[Any]]:
        """How many pairs reach each of `_THRESHOLDS`, and how many would if all were strangers."""
        counts = np.histogram(similarities, len(_THRESHOLDS), (0, 1 + _THRESHOLDS[1]))[0]
        expected = similarities.size * expit((self.median - _THRESHOLDS) / max(scale, 1e-3))
        return counts[::-1].cumsum()[::-1], expected
