"""Fair ranking: no camera's images come first merely because that camera resembles the query's.

It takes two steps, both estimated from a sample of each camera's stored codes, and neither needs labels.

1. The query's own camera is taken off it. Of its bits that agree with the nearest camera's mean code, the
   most predictable are flipped, until little of that agreement is left.
2. Its distances are standardised within each camera. Nearly all are to strangers, and each is divided by the
   distance that lies `_DEVIATIONS` deviations below their mean. Among the nearest entries this orders much
   as standard scores do, and it is a factor that the Hamming kernels can apply as they scan. Among a few
   people the deviation mostly shows whether the query's person is there, so it counts only in a crowd.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reid_zoo.codes import Codes, signs
from reid_zoo.hamming.distances import MAX_WEIGHT, Weights, hamming_distances, no_weights
from reid_zoo.retrieval.templates import spread

SAMPLE = 128  # entries of each camera

_DEVIATIONS = 3
_PRIOR_ENTRIES = 16  # a camera with this many entries gets half of its own mean and deviation
_ENTRIES_FOR_MEAN = 32  # with so many, half of its mean code is taken off a query; with fewer, none
_ONE_PERSON, _ONE_PERSON_EXCESS = 0.6, 0.25  # see `_fit_means`
_FEW, _CROWD = 4, 12  # between these numbers of people, a camera's deviation gains its full weight
_ALIKE = 0.7  # one person's entries lie within this share of a long distance under one camera
_COUNTED = 64  # people are counted among so many of a camera's entries
_GOLDEN = np.uint32(2654435769)  # 2**32 over the golden ratio, whose multiples spread evenly


class FairRanking:
    """Which camera each entry belongs to, and the codes of about `SAMPLE` entries of each camera.

    The sample depends on the entries' ids alone, not on the steps in which they were added.
    """

    def __init__(self) -> None:
        self.groups = np.empty(0, np.int32)  # each entry's camera, numbered from 0
        self.places = np.empty(0, np.intp)  # of the sampled entries, camera by camera
        self._draws = np.empty(0, np.uint32)  # of those entries
        self._numbers: dict[Any, int] = {}
        self._counts = np.empty(0, np.intp)

    @property
    def applies(self) -> bool:
        """Where all entries share a camera, the fair order is the plain one."""
        return len(self._counts) > 1

    def extend(
        self, ids: NDArray[Any], cameras: NDArray[Any], codes_at: Callable[[NDArray[np.intp]], Codes]
    ) -> "FairRanking":
        """Append entries. "No camera" counts as a camera, and `codes_at` takes places among all entries."""
        present, amounts = np.unique(cameras, return_counts=True)
        numbers = [self._numbers.setdefault(camera, len(self._numbers)) for camera in present.tolist()]
        added = np.array(numbers, np.int32).take(present.searchsorted(cameras))
        groups, counts = np.append(self.groups, added), np.zeros(len(self._numbers), np.intp)
        counts[numbers] = amounts
        counts[: len(self._counts)] += self._counts
        limits, draws = 2**32 * SAMPLE / counts, ids.astype(np.uint32) * _GOLDEN
        drawn = np.flatnonzero(draws < limits.max(initial=0))  # a cheap test, which leaves few
        places, draws = np.append(self.places, len(self.groups) + drawn), np.append(self._draws, draws[drawn])
        kept = np.flatnonzero(draws < limits[groups[places]])
        kept = kept[np.argsort(groups[places[kept]], kind="stable")]
        is_same = len(counts) == len(self._counts) and np.array_equal(places[kept], self.places)
        if len(counts) > 1 and not is_same:  # few additions to a large gallery change the sample
            self._codes, self._sizes = (
                codes_at(places[kept]),
                np.bincount(groups[places[kept]], None, len(counts)),
            )
            self._starts = np.cumsum(self._sizes) - self._sizes
            self._fit_means()
            self._crowds = np.interp(self._count_people(), (_FEW, _CROWD), (0, 1))
        self.groups, self._counts, self.places, self._draws = groups, counts, places[kept], draws[kept]
        return self

    def prepare(self, queries: Codes) -> tuple[Codes, Weights]:
        """The codes to search with, and the weights of their distances."""
        if not self.applies:
            return queries, no_weights(len(queries))
        queries = self._without_camera(queries) if len(self._means) else queries
        return queries, Weights(self.groups, self._factors(hamming_distances(queries, self._codes)))

    def distances(self, queries: Codes, codes: Codes) -> NDArray[np.int64]:
        """What a search ranks by [queries, entries], given the codes of all the entries."""
        queries, weights = self.prepare(queries)
        return hamming_distances(queries, codes) * weights.at(np.s_[:])

    def _fit_means(self) -> None:
        """A camera whose codes are far more alike than the others' has seen one person, and shows no bias."""
        cameras = np.flatnonzero(self._sizes >= _ENTRIES_FOR_MEAN)
        sizes, means = self._sizes[cameras], np.empty((len(cameras), self._codes.shape[1] * 8), np.float32)
        for mean, start, size in zip(means, self._starts[cameras], sizes, strict=True):
            mean[:] = np.unpackbits(self._codes[start : start + size], axis=1).sum(0, np.int16) * 2 / size - 1
        alike = (means**2).mean(axis=1)
        others = (alike.sum() - alike) / max(len(alike) - 1, 1)
        usable = alike < np.minimum(others + _ONE_PERSON_EXCESS, _ONE_PERSON)
        evidence = self._sizes.copy()
        evidence[cameras[~usable]] = 0
        self._own, self._overall = evidence / (evidence + _PRIOR_ENTRIES), evidence / max(evidence.sum(), 1)
        self._means, self._shares = means[usable], (sizes / (sizes + _ENTRIES_FOR_MEAN))[usable]
        self._halves = alike[usable] * means.shape[1] / 2
        self._orders = np.argsort(-np.abs(self._means), axis=1, kind="stable")

    def _count_people(self) -> list[float]:
        """Roughly, for each camera. An entry that is alike to n of them, itself included, is 1 / n people."""
        samples = (spread(codes, _COUNTED) for codes in np.split(self._codes, self._starts[1:]))
        distances = [hamming_distances(codes, codes) for codes in samples]
        long = max(np.sort(own, None)[own.size * 9 // 10] for own in distances if own.size)
        return [(1 / (own <= _ALIKE * long).sum(axis=1)).sum() for own in distances]

    def _without_camera(self, queries: Codes) -> Codes:
        bits = signs(queries)
        # Not a matrix product, whose rounding would depend on the other queries.
        agreements = np.einsum("qb,cb->qc", bits, self._means)
        for query, agreement in zip(bits, agreements, strict=True):
            camera = (agreement - self._halves).argmax()
            order = self._orders[camera]
            parts = (query * self._means[camera]).take(order)
            enough = np.maximum(parts, 0).cumsum().searchsorted(self._shares[camera] * agreement[camera] / 2)
            query[order[:enough][parts[:enough] > 0]] *= -1
        return np.packbits(bits > 0, axis=1)

    def _factors(self, distances: NDArray[np.int32]) -> NDArray[np.int64]:
        values = np.zeros((2, len(distances), len(self.places) + 1))  # the last column ends an empty sample
        values[0, :, :-1] = distances
        values[1] = values[0] ** 2
        moments = np.add.reduceat(values, self._starts, axis=2) / np.maximum(self._sizes, 1)
        moments[1] -= moments[0] ** 2
        trust = np.stack([np.ones_like(self._crowds), self._crowds])[:, None]  # in means, and in variances
        own, overall = self._own * trust, (moments * trust) @ self._overall
        means, variances = own * moments + (1 - own) * overall[..., None]
        near = np.maximum(means - _DEVIATIONS * np.sqrt(np.abs(variances)), means / 4) + 1e-9
        return np.ceil(MAX_WEIGHT * (near.min(axis=1, keepdims=True) / near)).astype(np.int64)
