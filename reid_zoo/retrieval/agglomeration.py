"""Average linkage with constraints, on a graph of near neighbours, so that memory grows linearly."""

import heapq
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reid_zoo.codes import Embeddings, binarize
from reid_zoo.retrieval.distances import blocks
from reid_zoo.retrieval.whitening import Numbers, group_means, numbered

_NEIGHBOURS = 24
_EXACT_PAIRS = 2**26  # beyond this, neighbours are found by the signs of random projections
_PROJECTIONS = 512
_SETTLED = 0.99  # neighbours are not sought again once a pass leaves this share of the groups
_CAMERA_SLOTS = 64  # further cameras share a slot, which only makes their threshold the stricter one


@dataclass(frozen=True)
class Thresholds:
    """The mean similarity that two groups need: for pairs under one camera, and for pairs across cameras.

    `disjoint` replaces both where the groups have no camera in common.
    """

    within: float
    across: float
    disjoint: float

    @classmethod
    def all(cls, threshold: float) -> "Thresholds":
        """Use one threshold, whatever the cameras."""
        return cls(threshold, threshold, threshold)

    def of(self, shared: NDArray[Any]) -> NDArray[Any]:
        """For groups with this share of their pairs under one camera."""
        return np.where(shared > 0, self.across + (self.within - self.across) * shared, self.disjoint)


def camera_shares(cameras: Numbers, groups: Numbers) -> Embeddings:
    """[groups, cameras]. Two rows' product is the share of those groups' pairs that lie under one camera."""
    slots = cameras % _CAMERA_SLOTS
    return group_means(np.eye(slots.max() + 1, dtype=np.float32)[slots], groups)


def average_linkage(
    vectors: Embeddings,
    shares: Embeddings,
    thresholds: Thresholds,
    groups: Numbers | None = None,
    apart: Numbers | None = None,
    fixed: NDArray[np.bool_] | None = None,
) -> Numbers:
    """Merge the groups that pass their threshold by the most, until no two pass.

    Args:
        vectors: [N, D]. A pair's similarity is their dot product.
        shares: Each vector's `camera_shares`.
        thresholds: What two groups need.
        groups: The groups to start from. By default each vector is one.
        apart: Pairs [P, 2] of vectors that must not be in one group.
        fixed: Marks vectors whose groups may take in others, but never each other.

    Returns:
        Each vector's group, numbered from 0 in order of first appearance.
    """
    groups = np.arange(len(vectors)) if groups is None else numbered(groups)
    apart = np.empty((0, 2), np.intp) if apart is None else apart
    while True:
        merging = _Pass(
            group_means(vectors, groups), group_means(shares, groups), np.bincount(groups), thresholds
        )
        merged = numbered(merging.run(groups[apart], groups[:0] if fixed is None else groups[fixed]))
        groups = merged[groups]
        if merged.max() + 1 > _SETTLED * len(merged):
            return groups


class _Pass:
    """Merges among one set of neighbours. A heap holds each group's best offer, checked when it is taken."""

    def __init__(self, means: Embeddings, shares: Embeddings, sizes: Numbers, thresholds: Thresholds) -> None:
        self.means, self.shares, self.sizes, self.thresholds = means, shares, sizes.tolist(), thresholds
        self.root = np.arange(len(means))
        self.members = [[group] for group in range(len(means))]
        self.fixed = np.zeros(len(means), bool)
        self.neighbours: dict[int, Numbers] = {}
        self.apart: dict[int, list[int]] = {}
        self.offers: list[tuple[float, int, int, int, int]] = []

    def run(self, apart: Numbers, fixed: Numbers) -> Numbers:
        self.fixed[fixed] = True
        for first, second in apart.tolist():
            self.apart.setdefault(first, []).append(second)
            self.apart.setdefault(second, []).append(first)
        free = np.flatnonzero(~self.fixed)
        for group, near in zip(free.tolist(), _nearest(self.means[free], self.means), strict=True):
            self.neighbours[group] = near
            self._offer(group)
        while self.offers:
            _, first, second, first_size, second_size = heapq.heappop(self.offers)
            if self.sizes[first] != first_size:
                continue
            if self.sizes[second] == second_size:
                first = self._merge(first, second)
            self._offer(first)
        return self.root

    def _offer(self, group: int) -> None:
        near = set(self.root[self.neighbours[group]].tolist()) - {group}
        if group in self.apart:
            near -= set(self.root[self.apart[group]].tolist())
        others = np.fromiter(near, np.intp, len(near))
        if self.fixed[group]:
            others = others[~self.fixed[others]]
        if not len(others):
            return
        needed = self.thresholds.of(self.shares[others] @ self.shares[group])
        margins = self.means[others] @ self.means[group] - needed
        order = (-margins).argsort()[:_NEIGHBOURS]
        self.neighbours[group] = others[order]
        if (margin := float(margins[order[0]])) > 0:
            best = int(others[order[0]])
            heapq.heappush(self.offers, (-margin, group, best, self.sizes[group], self.sizes[best]))

    def _merge(self, kept: int, gone: int) -> int:
        if len(self.members[kept]) < len(self.members[gone]):
            kept, gone = gone, kept
        size = self.sizes[kept] + self.sizes[gone]
        for means in (self.means, self.shares):
            means[kept] += (means[gone] - means[kept]) * (self.sizes[gone] / size)
        self.sizes[kept], self.sizes[gone] = size, 0
        self.root[self.members[gone]] = kept
        self.members[kept] += self.members[gone]
        self.fixed[kept] |= self.fixed[gone]
        self.neighbours[kept] = np.concatenate(
            [self.neighbours.pop(group) for group in (kept, gone) if group in self.neighbours]
        )
        if gone in self.apart:
            self.apart.setdefault(kept, []).extend(self.apart.pop(gone))
        return kept


def _nearest(queries: Embeddings, vectors: Embeddings) -> Numbers:
    count = min(_NEIGHBOURS, len(vectors))
    if len(queries) * len(vectors) <= _EXACT_PAIRS:
        nearest = np.empty((len(queries), count), np.intp)
        for part in blocks(len(queries), len(vectors)):
            nearest[part] = np.argpartition(queries[part] @ vectors.T, -count)[:, -count:]
        return nearest
    from reid_zoo.hamming.index import HammingIndex

    projection = np.random.default_rng(0).standard_normal((vectors.shape[1], _PROJECTIONS), np.float32)
    index = HammingIndex(_PROJECTIONS)
    index.add(binarize(vectors @ projection))
    return index.search(binarize(queries @ projection), count)[1]
