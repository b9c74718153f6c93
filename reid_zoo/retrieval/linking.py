"""Which tracks show one person, decided from their codes alone."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from reid_zoo.codes import Embeddings, normalize
from reid_zoo.errors import ReidError
from reid_zoo.hamming.distances import as_codes
from reid_zoo.retrieval.agglomeration import Thresholds, average_linkage, camera_shares
from reid_zoo.retrieval.one_person import groups_if_one_person
from reid_zoo.retrieval.strangers import ImpostorDistribution, sample_pairs
from reid_zoo.retrieval.whitening import Numbers, Whitening, group_means, numbered, principal_components

_ROUNDS = 2
_EXCESS = 3.0  # a pair is linked where it is twice as likely to be a match as not
# Bounds on a threshold, as shares of the similarity of a track's halves.
_LOWEST_WITHIN, _LOWEST_ACROSS, _HIGHEST = 0.65, 0.2, 0.8
_TOLERATED = 3  # so many pairs of strangers may pass the highest threshold
_ENOUGH_PAIRS = 10  # among fewer simultaneous tracks, one doubled box would set the floor
_CROWD = 16  # fewer people hold few look-alikes, and too few pairs to test for them
_NEVER = 1.0
_USUAL_HALVES = 0.8  # assumed where no track has two crops


def link_tracks(
    codes: Sequence[ArrayLike],
    cameras: Sequence[str | None],
    simultaneous: ArrayLike = (),
    known: Sequence[str | None] | None = None,
) -> Numbers:
    """Group tracks into people, with thresholds that are estimated from the tracks themselves.

    Args:
        codes: For each track, the packed codes of a few crops in order of time.
        cameras: Each track's camera.
        simultaneous: Pairs of positions of tracks that were in view at once, and so are never linked.
        known: Each track's person, or None. Tracks of one known person stay together, and two known people
            stay apart.

    Returns:
        Each track's person, numbered from 0 in order of first appearance.

    Raises:
        ReidError: If a track has no code, or the arguments differ in length.

    Example:
        >>> link_tracks([model.encode(crops) for crops in tracks], ["door", "door", "hall"], [(0, 1)])
        array([0, 1, 0])
    """
    crops = [as_codes(track) for track in codes]
    known = [None] * len(crops) if known is None else known
    if not all(map(len, crops)) or not len(crops) == len(cameras) == len(known):
        raise ReidError("each track needs one code or more, one camera or None, and one known person or None")
    start = numbered([position if person is None else str(person) for position, person in enumerate(known)])
    fixed = np.array([person is not None for person in known])
    if fixed.all():
        return start
    apart = np.asarray(simultaneous, np.intp).reshape(-1, 2)
    views = numbered(cameras)
    if not len(apart) and len(set(start[fixed])) < 2 and _show_one_person(crops, views):
        return np.zeros_like(start)
    return _Tracks(crops, views, apart, start, fixed).link()


def _show_one_person(crops: Sequence[np.ndarray], cameras: Numbers) -> bool:
    track = np.arange(len(crops)).repeat([len(own) for own in crops])
    groups = groups_if_one_person(np.concatenate(crops), cameras[track])
    if groups is None:
        return False
    is_theirs = groups == np.bincount(groups).argmax()
    return bool((np.bincount(track, is_theirs) > np.bincount(track) / 2).all())


class _Tracks:
    def __init__(
        self, crops: Sequence[np.ndarray], cameras: Numbers, apart: Numbers, start: Numbers, fixed: np.ndarray
    ) -> None:
        self.cameras, self.apart, self.start, self.fixed = cameras, apart, start, fixed
        self.shares = camera_shares(cameras, np.arange(len(crops)))
        counts = np.array([len(track) for track in crops])
        vectors, track = principal_components(np.concatenate(crops)), np.arange(len(crops)).repeat(counts)
        self.means = group_means(vectors, track)
        # A known person's codes may span days, so they say nothing about the halves of a track.
        self.halved = np.flatnonzero((counts > 1) & ~fixed)
        late = np.concatenate([np.arange(count) >= count // 2 for count in counts])
        self.halves = group_means(vectors, 2 * track + late).reshape(len(crops), 2, -1)[self.halved]

    def link(self) -> Numbers:
        """Alternate between the people and the cameras' biases, since each helps to estimate the other."""
        vectors = normalize(self.means)
        # The first guess joins only tracks of one camera that are as alike as the halves of a track.
        obvious = max(_match_level(normalize(self.halves)), self._floor(vectors))
        people = self._merge(vectors, Thresholds(obvious, obvious, np.inf), self.start)
        for _ in range(_ROUNDS):
            _, visit, counts = np.unique(people * len(people) + self.cameras, False, True, True)
            whitening = Whitening.fit(self.means, self.cameras, 1 / counts[visit], people.max() + 1)
            vectors = whitening.apply(self.means, self.cameras)
            level = _match_level(whitening.apply(self.halves, self.cameras[self.halved, None]))
            people = self._decide(vectors, level, people)
        return people

    def _decide(self, vectors: Embeddings, level: float, guess: Numbers) -> Numbers:
        rows, similarities = sample_pairs(vectors, np.flatnonzero(~self.fixed))
        count, different = guess.max() + 1, guess[rows, None] != guess
        strangers = ImpostorDistribution.fit(similarities[different], count)
        # Somebody who turns around has halves less alike than two look-alikes, of whom a crowd has many.
        rivals = count**2 / 2
        highest = max(_HIGHEST * level, strangers.quantile(rivals / (rivals + _TOLERATED)))

        def threshold(pairs: np.ndarray, lowest: float) -> float:
            estimate = strangers.threshold(similarities[pairs], _EXCESS)
            return float(np.clip(estimate, lowest * level, highest))

        def nobody_returns(pairs: np.ndarray) -> bool:
            if count < _CROWD:
                return False
            alone = ImpostorDistribution.fit(similarities[pairs & different], count)
            # A pair of two of the rows is listed both ways.
            return alone.explains(similarities[pairs], 1 + len(rows) / len(vectors))

        crossing = self.cameras[rows, None] != self.cameras
        staying = ~crossing & (rows[:, None] != np.arange(len(vectors)))
        within = _NEVER if nobody_returns(staying) else threshold(staying, _LOWEST_WITHIN)
        across = _NEVER if nobody_returns(crossing) else threshold(crossing, _LOWEST_ACROSS)
        thresholds = Thresholds(max(within, self._floor(vectors)), across, across)
        people = self._merge(vectors, thresholds, self.start)
        if across == _NEVER:
            return people
        # Those who still lack a match under each other's cameras have fewer rivals, so less evidence will do.
        shares = camera_shares(self.cameras, people)[people]
        disjoint = threshold(shares[rows] @ shares.T == 0, _LOWEST_ACROSS)
        return self._merge(vectors, replace(thresholds, disjoint=min(disjoint, across)), people)

    def _floor(self, vectors: Embeddings) -> float:
        """What most known strangers stay below. It matters where people wear a uniform."""
        if len(self.apart) < _ENOUGH_PAIRS:
            return 0.0
        first, second = vectors[self.apart[:: len(self.apart) // 10_000 + 1].T]
        return float(np.quantile((first * second).sum(axis=1), 0.9, method="lower"))

    def _merge(self, vectors: Embeddings, thresholds: Thresholds, groups: Numbers) -> Numbers:
        return average_linkage(vectors, self.shares, thresholds, groups, self.apart, self.fixed)


def _match_level(halves: Embeddings) -> float:
    """The usual similarity of a known match, from unit vectors [tracks, 2, D]."""
    return float(np.median(halves.prod(axis=1).sum(axis=1))) if len(halves) else _USUAL_HALVES
