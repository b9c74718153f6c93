"""Calibrating `identify` by playing its decision through on labelled people.

Every image and track in turn is a stranger to galleries of the other people, and somebody who returns to a
gallery that holds their other sightings. Camera means are always fitted without the two who are compared.
"""

import base64
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement, permutations, product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from reid_zoo.codes import Codes, Embeddings, normalize, signs
from reid_zoo.retrieval.error_bounds import Bound, Curve, hazard_of, threshold_for
from reid_zoo.retrieval.templates import (
    POOLED,
    SITE,
    Means,
    condition_of,
    pool_template,
    spread,
    template_distances,
)

MIN_PEOPLE = 5
GALLERY_SIZES = tuple(step * 10**power for power in range(10) for step in (1, 2, 5))
QUERIES = ("image", "track")

_TRADE_RATES = (0.001, 0.01, 0.02, 0.05, 0.1, 0.2)
_MAX_PEOPLE, _MAX_IMAGES, _MAX_TRACKS = 500, 2000, 2500  # every pair is compared
_FOLDS = 8

Person = Mapping[str, Codes]
"""One person's codes, by camera."""


@dataclass(frozen=True)
class TemplateCalibration:
    """What `identify` decides by. Thresholds and miss rates have a value for each of `GALLERY_SIZES`."""

    camera_means: dict[str, str]  # int8, in base64
    per_camera: int  # templates pool no more images of a camera than the simulation did
    simulated_up_to: int  # for more people than this, thresholds are extrapolated
    thresholds: dict[str, list[int]]  # by `condition_of`
    miss_rates: dict[str, list[float]]  # by kind of query, for people who were enrolled from one track
    trade: list[dict[str, Any]]  # the misses at several rates, calibrated or by one fixed threshold

    @cached_property
    def means(self) -> Means:
        """The cameras' mean codes, decoded from their stored form."""
        stored = self.camera_means.items()
        return {
            name: np.frombuffer(base64.b64decode(text), np.int8) * np.float32(1 / 127)
            for name, text in stored
        }

    def threshold(self, condition: str, people: int) -> int:
        """The largest template distance that is a match, in a gallery of this many people."""
        return int(np.floor(at_size(people, _thresholds_of(self.thresholds, condition))))

    def miss_rate(self, query: str, people: int) -> float:
        """The share of returning people who are missed, for a kind of query in `miss_rates`."""
        return at_size(people, self.miss_rates[query])


def at_size(size: int, values: Sequence[float], sizes: Sequence[int] = GALLERY_SIZES) -> float:
    """Interpolate values that are given for some gallery sizes, on a logarithmic scale."""
    return float(np.interp(np.log(max(size, 1)), np.log(sizes), values))


def simulate(everybody: Sequence[Person], false_match_rate: float) -> TemplateCalibration:
    """Fit camera means, and thresholds at which a stranger matches anybody at most this often."""
    people = everybody[:_MAX_PEOPLE]
    lengths = [len(codes) for person in people for codes in person.values() if len(codes) > 1]
    per_camera = min(int(np.quantile(lengths or [1], 0.75)), POOLED)
    fit = _MeanFitter(people)
    means, probes = fit(np.ones(len(people), bool)), _probes(people, per_camera)
    rates = sorted({*_TRADE_RATES, false_match_rate})
    by_size, by_rate, fixed = dict[str, list[int]](), dict[str, list[int]](), dict[str, list[int]]()
    for condition, strangers in _stranger_distances(probes, fit, means):
        present, *bounds = strangers.bounds([len(people), *GALLERY_SIZES])
        (fixed if condition in QUERIES else by_rate)[condition] = threshold_for(
            present, hazard_of(rates)
        ).tolist()
        if condition not in QUERIES:
            limits = [threshold_for(bound, hazard_of(false_match_rate)) for bound in bounds]
            by_size[condition] = np.minimum.accumulate(limits).tolist()
    miss_rates, trade = {}, []
    for query, returning in _returning(people, means, per_camera).items():
        miss_rates[query] = _miss_rates(*returning, by_size)
        if query in fixed:
            columns = (
                rates,
                _miss_rates(*returning, by_rate),
                fixed[query],
                _miss_rates(*returning, {"": fixed[query]}),
            )
            names = "false_match_rate", "miss_rate", "threshold", "threshold_miss_rate"
            trade += [
                {"query": query, **dict(zip(names, row, strict=True))} for row in zip(*columns, strict=True)
            ]
    stored = {
        name: base64.b64encode(np.rint(127 * m).astype(np.int8).tobytes()).decode()
        for name, m in means.items()
    }
    return TemplateCalibration(stored, per_camera, len(people), by_size, miss_rates, trade)


def _miss_rates(
    distances: list[int], conditions: list[str], thresholds: Mapping[str, list[int]]
) -> list[float]:
    tables = {condition: _thresholds_of(thresholds, condition) for condition in set(conditions)}
    missed = np.array(distances)[:, None] > np.array([tables[condition] for condition in conditions])
    return [round(share, 4) for share in missed.mean(axis=0).tolist()]


def _thresholds_of(thresholds: Mapping[str, list[int]], condition: str) -> list[int]:
    """A condition that the data could not simulate gets the strictest thresholds of all."""
    return thresholds.get(condition) or np.min(list(thresholds.values()), axis=0).tolist()


class _MeanFitter:
    """The cameras' means over any part of the people, who count equally however many images they have."""

    def __init__(self, people: Sequence[Person]) -> None:
        seen: dict[str, dict[int, Embeddings]] = defaultdict(dict)
        for number, person in enumerate(people):
            own = {camera: signs(codes).mean(axis=0) for camera, codes in person.items()}
            for camera, mean in (own | {SITE: np.mean(list(own.values()), axis=0)}).items():
                seen[camera][number] = mean
        rows = {camera: np.array(list(means.values())) for camera, means in seen.items()}
        self._cameras = {name: (list(seen[name]), x, (x * x).sum(axis=1)) for name, x in rows.items()}

    def __call__(self, chosen: NDArray[np.bool_]) -> Means:
        means = {}
        for camera, (owners, rows, squares) in self._cameras.items():
            if (count := int((here := chosen[owners]).sum())) >= MIN_PEOPLE:
                mean = here.astype(np.float32) @ rows / count
                length = max(float(mean @ mean), 1e-9)
                noise = (float(squares[here].mean()) - length) / (count - 1)
                # James and Stein's shrinkage. A mean far shorter than its noise shows a model adapted to
                # these very people; taking it off whole keeps that from flattering the simulation.
                means[camera] = mean * min(abs(1 - noise / length), 1)
        return means


class _Probes(NamedTuple):
    """Templates before any mean is taken off, in order of person."""

    people: NDArray[np.intp]
    kinds: NDArray[np.str_]
    sums: Embeddings
    counts: Embeddings  # [probes, cameras]
    cameras: list[str]

    def vectors(self, rows: NDArray[np.intp], means: Means) -> Embeddings:
        site = means.get(SITE, np.zeros_like(self.sums[0]))
        offsets = np.array([means.get(camera, site) for camera in self.cameras])
        return normalize(self.sums[rows] - self.counts[rows] @ offsets)


def _probes(people: Sequence[Person], per_camera: int) -> _Probes:
    """Some of each person's images and tracks, and all their cameras together."""
    cameras, chance = sorted({camera for person in people for camera in person}), np.random.default_rng(0)
    found: list[tuple[int, str, Person]] = []
    for number, person in enumerate(people):
        kept = {camera: spread(codes, per_camera) for camera, codes in person.items()}
        images = [{camera: code[None]} for camera, codes in kept.items() for code in codes]
        tracks = [{camera: codes} for camera, codes in kept.items() if len(codes) > 1]
        for kind, choices, most in (("image", images, _MAX_IMAGES), ("track", tracks, _MAX_TRACKS)):
            picks = chance.permutation(len(choices))[: most // len(people)]
            found += [(number, kind, choices[pick]) for pick in picks]
        if len(kept) > 1:
            found.append((number, "cameras", kept))
    numbers, kinds, probes = zip(*found, strict=True)
    sums = np.array([signs(np.concatenate(list(probe.values()))).sum(axis=0) for probe in probes])
    counts = np.array([[len(probe.get(camera, ())) for camera in cameras] for probe in probes], np.float32)
    return _Probes(np.array(numbers), np.array(kinds), sums, counts, cameras)


class _ImpostorTrials(NamedTuple):
    """Queries against one template of each other person."""

    distances: NDArray[np.int32]  # [queries, people], sorted, and above `bits` where there is no template
    people: int  # whom the queries show
    bits: int

    def bounds(self, sizes: Sequence[int]) -> list[Curve]:
        """For each size of gallery, a bound on the hazard that a stranger matches anybody."""
        available = (self.distances <= self.bits).sum(axis=1)
        largest = int(np.median(available))
        bound = Bound(self._rate(1, available), self.people)
        simulated = {min(size, largest) for size in sizes}
        bounds = {size: bound.of_gallery(self._rate(size, available), size) for size in simulated}
        # A gallery that is larger than the data is as good as several galleries of the largest size.
        return [bounds[min(size, largest)] * max(size / largest, 1) for size in sizes]

    def _rate(self, size: int, available: NDArray[np.intp]) -> Curve:
        """The false-match rate over all the galleries of this size that can be drawn."""
        counts, rows = np.unique(available[:, None], return_inverse=True)
        others = np.maximum(counts[:, None] - np.arange(1, self.distances.shape[1]), 1)
        steps = np.hstack([size / counts[:, None], np.maximum(1 - (size - 1) / others, 0)])
        chances = steps.cumprod(axis=1)  # that the gallery's nearest is the first stranger, the second, ...
        ranks = int(np.count_nonzero(chances.max(axis=0) > 1e-6))
        weights = chances[rows.ravel(), :ranks].ravel()
        matched = np.bincount(self.distances[:, :ranks].ravel(), weights, self.bits + 1)
        return matched[: self.bits + 1].cumsum() / len(self.distances)


def _stranger_distances(
    probes: _Probes, fit: _MeanFitter, means: Means
) -> Iterator[tuple[str, _ImpostorTrials]]:
    """Each condition that enough people show. A bare kind of query is against tracks from any camera."""
    bits, camera = probes.sums.shape[1], probes.counts.argmax(axis=1)
    has_means = bool(means.keys() - {SITE})
    by_site = _cross_fitted(probes, fit, by_camera=False)
    by_camera = _cross_fitted(probes, fit, by_camera=True) if has_means else by_site
    for query, kind in product(QUERIES, (*QUERIES, "cameras")):
        rows, columns = np.flatnonzero(probes.kinds == query), np.flatnonzero(probes.kinds == kind)
        same = (camera[rows, None] == camera[columns]) | (kind == "cameras")
        views = {f"{query}/{kind}/unknown": (by_site, same)}
        if has_means:
            views |= {f"{query}/{kind}/same": (by_camera, same), f"{query}/{kind}/other": (by_camera, ~same)}
        if kind == "track":
            views[query] = by_camera, same | ~same
        for condition, (distances, pairs) in views.items():
            valid = pairs & (probes.people[rows, None] != probes.people[columns])
            if (query, kind) == ("image", "image") and not valid.any() and condition.endswith("unknown"):
                valid = probes.people[rows, None] != probes.people[columns]  # nobody shares a camera
            asked = valid.any(axis=1)
            if (count := len(set(probes.people[rows[asked]]))) >= (2 if kind == "image" else MIN_PEOPLE):
                block = distances[np.ix_(rows[asked], columns)]
                drawn = _draw_one_each(block, valid[asked], probes.people[columns], bits + 1)
                yield condition, _ImpostorTrials(np.sort(drawn, axis=1), count, bits)


def _draw_one_each(
    distances: NDArray[np.int32], valid: NDArray[np.bool_], people: NDArray[np.intp], missing: int
) -> NDArray[np.int32]:
    """For each row and person, the distance in one of that person's valid columns, at random."""
    lots = np.random.default_rng(0).integers(1, 1 << 13, distances.shape, np.int32) << 17
    keys = np.where(valid, lots | distances, missing)
    return np.maximum.reduceat(keys, np.unique(people, return_index=True)[1], axis=1) & ((1 << 17) - 1)


def _cross_fitted(probes: _Probes, fit: _MeanFitter, by_camera: bool) -> NDArray[np.int32]:
    """All distances. Means that held the two people themselves would push them apart."""
    folds = np.arange(probes.people[-1] + 1) % _FOLDS
    distances = np.empty((len(probes.people), len(probes.people)), np.int32)
    for pair in combinations_with_replacement(range(_FOLDS), 2):
        means = {name: mean for name, mean in fit(~np.isin(folds, pair)).items() if by_camera or name == SITE}
        first, second = (np.flatnonzero(folds[probes.people] == fold) for fold in pair)
        block = template_distances(probes.vectors(first, means), probes.vectors(second, means))
        distances[np.ix_(first, second)], distances[np.ix_(second, first)] = block, block.T
    return distances


def _returning(
    people: Sequence[Person], means: Means, per_camera: int
) -> dict[str, tuple[list[int], list[str]]]:
    """For each kind of query, distances and conditions against the person's track under another camera.

    If nobody is seen under two cameras, the halves of a person's images stand in for two visits.
    """
    across = any(len(person) > 1 for person in people)
    found: dict[str, tuple[list[int], list[str]]] = defaultdict(lambda: ([], []))
    for person in people:
        halves = [(camera, part) for camera, codes in person.items() for part in np.array_split(codes, 2)]
        visits = [visit for visit in (person.items() if across else halves) if len(visit[1])][:POOLED]
        tracks = [pool_template([visit], means, per_camera) for visit in visits]
        images = [
            [pool_template([(c, code[None])], means) for code in spread(codes, 3)] for c, codes in visits
        ]
        for back, enrolled in permutations(range(len(visits)), 2):
            for query in images[back] + [tracks[back]] * (tracks[back].images > 1):
                distances, conditions = found[query.kind]
                distances.append(int(template_distances(query.vector, tracks[enrolled].vector)))
                conditions.append(condition_of(query, tracks[enrolled]))
    return dict(sorted(found.items()))
