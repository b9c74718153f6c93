"""Which crops show one person, decided from their codes alone."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy.cluster.hierarchy import leaves_list, linkage

from reid_zoo.codes import Codes, Embeddings, normalize
from reid_zoo.errors import ReidError
from reid_zoo.hamming.distances import as_codes
from reid_zoo.retrieval.agglomeration import Thresholds, average_linkage, camera_shares
from reid_zoo.retrieval.one_person import groups_if_one_person
from reid_zoo.retrieval.strangers import ImpostorDistribution, sample_pairs
from reid_zoo.retrieval.whitening import (
    Numbers,
    Whitening,
    camera_offsets,
    group_means,
    numbered,
    principal_components,
    sample_of,
    soft_whitening,
)

NO_GROUP = -1

_ROUGH = 0.1  # a first guess at the threshold, only to count the people roughly
_EXCESS_OF_IMAGES, _EXCESS_OF_GROUPS = 1.75, 7.0  # a wrong merge of groups costs more
_JOINS, _DAMPED = 2, 0.01
_LOWEST, _HIGHEST = 0.2, 0.5  # bounds on a threshold, for sets too small to estimate it from


def cluster_codes(codes: ArrayLike, cameras: Sequence[str | None] | None = None) -> Numbers:
    """Group crops into people, with no threshold and no number of people given.

    Args:
        codes: Packed codes [N, bits / 8], as `encode` or `binarize` gives.
        cameras: Each crop's camera, if known. Each camera's bias is then taken off.

    Returns:
        Each crop's group, numbered from 0 in order of first appearance, or -1 for a crop that fits none.

    Raises:
        ReidError: If these are no packed codes, or there is not one camera for each.

    Example:
        >>> cluster_codes(model.encode(crops), ["c1", "c1", "c2", "c2", "c2"])
        array([ 0,  1,  0, -1,  1])
    """
    codes = np.ascontiguousarray(as_codes(codes))
    if cameras is not None and len(cameras) != len(codes):
        raise ReidError(f"there are {len(cameras)} cameras for {len(codes)} codes; give one for each")
    groups = np.full(len(codes), NO_GROUP)
    if not len(codes):
        return groups
    # Copies of a picture would crowd out its neighbours.
    originals = numbered(list(map(bytes, codes)))
    firsts = np.unique(originals, return_index=True)[1]
    views = numbered([None if cameras is None else cameras[first] for first in firsts])
    alone = groups_if_one_person(codes[firsts], views)
    people = (_group(principal_components(codes[firsts]), views) if alone is None else alone)[originals]
    grouped = np.bincount(people)[people] > 1
    groups[grouped] = numbered(people[grouped])
    return groups


def order_by_likeness(codes: Codes, cameras: Sequence[str | None], groups: Numbers, limit: int) -> list[int]:
    """All the groups' numbers. The first `limit` are ordered so that similar ones are neighbours."""
    count, rows = int(groups.max()) + 1, np.flatnonzero((groups != NO_GROUP) & (groups < limit))
    if count < 3:
        return list(range(count))
    centred = _centred(principal_components(codes[rows]), numbered(cameras)[rows])
    tree = linkage(normalize(group_means(centred, groups[rows])), "average")
    return [*leaves_list(tree).tolist(), *range(limit, count)]


def _centred(vectors: Embeddings, cameras: Numbers) -> Embeddings:
    return normalize(vectors - camera_offsets(vectors, cameras, np.ones(len(vectors)))[cameras])


def _group(vectors: Embeddings, cameras: Numbers) -> Numbers:
    shares, sample = camera_shares(cameras, np.arange(len(vectors))), sample_of(len(vectors))
    rough = average_linkage(_centred(vectors, cameras)[sample], shares[sample], Thresholds.all(_ROUGH))
    count = rough.max() + 1
    weights = np.full(len(vectors), len(set(zip(rough, cameras[sample], strict=True))) / len(sample))
    vectors = Whitening.fit(vectors, cameras, weights, count).apply(vectors, cameras)

    strangers = ImpostorDistribution.fit(
        (vectors[sample] @ vectors[sample].T)[rough[:, None] != rough], count
    )
    rows, similarities = sample_pairs(vectors, sample)
    others = rows[:, None] != np.arange(len(vectors))
    threshold = min(strangers.threshold(similarities[others], _EXCESS_OF_IMAGES), _HIGHEST)
    groups = average_linkage(vectors, shares, Thresholds.all(threshold))
    for _ in range(_JOINS):
        # What varies within the groups is pose and light, so it counts for less between them.
        vectors = normalize(vectors @ soft_whitening(vectors - group_means(vectors, groups)[groups], _DAMPED))
        groups = _join(normalize(group_means(vectors, groups)), camera_shares(cameras, groups))[groups]
    return groups


def _join(centres: Embeddings, shares: Embeddings) -> Numbers:
    """Merge groups by their centres, in which the noise of single crops has averaged out."""
    rows, similarities = sample_pairs(centres, np.arange(len(centres)))
    others = rows[:, None] != np.arange(len(centres))
    strangers = ImpostorDistribution.fit(similarities[others], len(centres))
    threshold, disjoint = (
        np.clip(strangers.threshold(similarities[pairs], _EXCESS_OF_GROUPS), _LOWEST, _HIGHEST)
        for pairs in (others, shares[rows] @ shares.T == 0)
    )
    return average_linkage(centres, shares, Thresholds(threshold, threshold, min(disjoint, threshold)))
