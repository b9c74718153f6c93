"""From the false matches among a few people to an upper bound for people who were not seen."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Curve = NDArray[np.float64]
"""A value for every threshold from 0 to the number of bits."""

_MARGIN = 1.28  # standard errors: a one-sided 90% bound
_EVIDENCE = 30  # a rate is measured once this many pairs of people are confused; below, it is extrapolated
_EVIDENCE_SHARE = 0.15  # or this share of the pairs, if that is fewer


def hazard_of(rate: ArrayLike) -> Any:
    """The expected number of independent false matches that gives this chance of at least one."""
    return -np.log1p(-np.minimum(rate, 1 - 1e-9))


class Bound:
    """Bounds the false-match rates of one kind of comparison, as hazards.

    One person's images are far from independent, so evidence is counted in pairs of people. Below `anchor`,
    where too few are confused, the rate of pairs is continued as an exponential.
    """

    def __init__(self, pair_rate: Curve, people: int) -> None:
        pairs, thresholds = people * (people - 1) / 2, np.arange(len(pair_rate))
        self.anchor = anchor = int(pair_rate.searchsorted(min(_EVIDENCE / pairs, _EVIDENCE_SHARE)))
        confused = np.maximum(pair_rate, pair_rate[anchor]) * pairs
        self._margin = np.exp(_MARGIN * np.sqrt(1 / confused + 1 / people))
        self.pairs: Curve = hazard_of(pair_rate) * self._margin
        # The scale is a mean of few distances. Its uncertainty turns the exponential into a Lomax tail.
        scale, count = pair_rate[:anchor].sum() / pair_rate[anchor] + 0.5, confused[anchor] + 1
        tail = (1 + (anchor - thresholds[:anchor]) / (scale * count)) ** -count
        self.pairs[:anchor] = self.pairs[anchor] * tail
        self.pairs[0] = pair_rate[0]  # equal codes match, unless strangers were seen to share one
        self.pairs = np.maximum.accumulate(self.pairs)

    def of_gallery(self, rate: Curve, size: int) -> Curve:
        """For the simulated rate of galleries of this many people. It is at most the sum over its pairs."""
        measured = hazard_of(np.maximum(rate, rate[self.anchor])) * self._margin
        return np.maximum.accumulate(np.minimum(measured, size * self.pairs))


def threshold_for(bound: Curve, hazards: ArrayLike) -> Any:
    """The largest thresholds whose bound is within these hazards; -1 where there is none."""
    return bound.searchsorted(np.asarray(hazards), "right") - 1
