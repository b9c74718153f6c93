"""Which distance means "the same person": thresholds fitted to a false-match rate on labelled images."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from reid_zoo.codes import Codes
from reid_zoo.data.cameras import camera_name
from reid_zoo.errors import ReidError
from reid_zoo.hamming.distances import as_codes, hamming_distances
from reid_zoo.zoo.interface import Label, Labels, per_image

logger = logging.getLogger(__name__)

FORMAT = 1
FALSE_MATCH_RATE = 0.01
MIN_PEOPLE = 5
MAX_IMAGES, MAX_PER_PERSON = 20_000, 64  # every pair is compared, so larger data is sampled
GALLERY_SIZES = tuple(step * 10**power for power in range(10) for step in (1, 2, 5))

_MARGIN = 1.645  # standard errors: a one-sided 95% bound
_EVIDENCE = 10  # a rate is measured once this many pairs of people are confused; below, it is extrapolated
_NAMED_COPIES = 20  # so many pictures filed under two people are named; the rest are counted

Curve = NDArray[np.float64]
"""A value for every threshold from 0 to the number of bits."""


@dataclass(frozen=True)
class Calibration:
    """Thresholds at which a stranger matches anybody in a gallery at most `false_match_rate` of the time."""

    source: str
    false_match_rate: float
    bits: int
    people: int
    images: int
    cameras: tuple[str, ...]
    measured_false_match_rate: float  # of pairs of strangers, at the threshold for one pair
    measured_miss_rate: float  # of pairs of one person's images, likewise
    measured_up_to: int  # for more entries than this, thresholds are extrapolated
    gallery_sizes: tuple[int, ...]
    thresholds: tuple[int, ...]
    miss_rates: tuple[float, ...]  # of images that match none of their person's other images

    def threshold(self, entries: int = 1) -> int:
        """The largest distance that is a match, for a query against this many entries; -1 where none is."""
        return int(np.floor(self._at(entries, self.thresholds)))

    def miss_rate(self, entries: int = 1) -> float:
        return self._at(entries, self.miss_rates)

    def covers(self, camera: str | None) -> bool:
        """No threshold carries over to other cameras. Where a camera is not stated, we cannot tell."""
        return camera is None or not self.cameras or camera_name(camera) in self.cameras

    def check_bits(self, bits: int) -> None:
        if bits != self.bits:
            raise ReidError(
                f"the calibration is for codes of {self.bits} bits, not {bits}; calibrate this model"
            )

    def to_dict(self) -> dict[str, Any]:
        return {"format": FORMAT, **asdict(self)}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "Calibration":
        try:
            if stored["format"] == FORMAT:
                values = (stored[name] for name in cls.__dataclass_fields__)
                arguments: list[Any] = [tuple(v) if isinstance(v, list) else v for v in values]
                return cls(*arguments)
        except (KeyError, TypeError) as error:
            raise ReidError("the stored calibration is damaged; calibrate again") from error
        raise ReidError(f"the calibration has format {stored['format']}, not {FORMAT}; upgrade reid_zoo")

    def _at(self, entries: int, values: tuple[float, ...]) -> float:
        return float(np.interp(np.log(max(entries, 1)), np.log(self.gallery_sizes), values))


def check_rate(false_match_rate: float) -> None:
    if not 0 < false_match_rate < 1:
        raise ReidError(f"the false-match rate is a fraction, such as 0.01 for 1%, not {false_match_rate}")


def calibrate(
    codes: ArrayLike,
    people: Labels,
    cameras: Labels = None,
    false_match_rate: float = FALSE_MATCH_RATE,
    source: str = "labelled codes",
    names: Sequence[str] | None = None,
) -> Calibration:
    """Fit thresholds on the codes of single images of people whom the model was not trained on.

    A stranger has a chance with each of a gallery's N entries, so each is allowed 1 / N of the rate.
    A picture that is filed under two people would pass for a false match, so it is named and left out.

    Args:
        codes: Packed codes.
        people: Each image's person, or None.
        cameras: Each image's camera, or one for all.
        false_match_rate: How often a stranger may be taken for anybody.
        source: What to call the data.
        names: What to call each image in a warning.

    Returns:
        The thresholds, with their measured error rates.

    Raises:
        ReidError: If there are too few people, or nobody has two images.
    """
    check_rate(false_match_rate)
    codes = as_codes(codes)
    labels = per_image(people, len(codes), "people")
    seen_by = np.array([camera_name(camera or "") for camera in per_image(cameras, len(codes), "cameras")])
    groups = sample_people(labels)
    chosen, sizes = np.concatenate(groups), np.array([len(group) for group in groups])
    pair_distances, nearest = _same_person(codes[chosen], sizes, seen_by[chosen])
    # Saving a picture again changes a few bits, but far fewer than differ between one person's images.
    copy_distance = min(codes.shape[1] * 8 / 32, np.median(pair_distances) / 4)
    rate, bound, confused, twins = _strangers(codes[chosen], sizes, copy_distance)
    copies = {int(chosen[image]): int(chosen[twin]) for image, twin in twins.items()}
    kept = _without(copies, groups)
    # Where hardly anything would be left, the fault is the model's, and the thresholds should say so.
    if copies and len(kept) >= MIN_PEOPLE and max(map(len, kept)) > 1:
        _name_copies(copies, labels, names)
        left = np.concatenate(kept)
        return calibrate(
            codes[left],
            [labels[image] for image in left],
            seen_by[left],
            false_match_rate,
            source,
            [names[image] if names else f"image {image}" for image in left],
        )
    views = seen_by[chosen]
    anchor = int(np.searchsorted(confused, _EVIDENCE))
    curve = _extrapolate(bound, confused, anchor)
    thresholds = np.searchsorted(curve, false_match_rate / np.array(GALLERY_SIZES), "right") - 1
    return Calibration(
        source=source,
        false_match_rate=float(false_match_rate),
        bits=codes.shape[1] * 8,
        people=len(groups),
        images=len(chosen),
        cameras=tuple(sorted(set(views.tolist()) - {""})),
        measured_false_match_rate=float(rate[thresholds[0]]) if thresholds[0] >= 0 else 0.0,
        measured_miss_rate=round(float(np.mean(pair_distances > thresholds[0])), 4),
        measured_up_to=int(false_match_rate / curve[anchor]),
        gallery_sizes=GALLERY_SIZES,
        thresholds=tuple(thresholds.tolist()),
        miss_rates=tuple(round(float(np.mean(nearest > threshold)), 4) for threshold in thresholds),
    )


def sample_people(people: Sequence[Label]) -> list[NDArray[np.intp]]:
    """The positions of each person's images that a calibration uses. Refuses data that is too small."""
    positions: dict[Label, list[int]] = {}
    for position, person in enumerate(people):
        if person is not None:
            positions.setdefault(person, []).append(position)
    if len(positions) < MIN_PEOPLE:
        raise ReidError(
            f"calibrating takes at least {MIN_PEOPLE} labelled people, and there are {len(positions)}"
        )
    chance = np.random.default_rng(0)
    groups = [chance.permutation(group)[:MAX_PER_PERSON] for group in positions.values()]
    groups = [groups[number] for number in chance.permutation(len(groups))]
    groups = groups[: np.searchsorted(np.cumsum([len(group) for group in groups]), MAX_IMAGES, "right")]
    if max(map(len, groups)) < 2:
        raise ReidError("calibrating takes two or more images of the same person, and everybody has only one")
    return groups


def _without(copies: Mapping[int, int], groups: list[NDArray[np.intp]]) -> list[NDArray[np.intp]]:
    """Each person's other images. A sample with several copies hides more, so it is dropped whole."""
    kept = []
    for group in groups:
        rest = np.array([image for image in group.tolist() if image not in copies], np.intp)
        if len(rest) and not (len(group) == MAX_PER_PERSON and len(rest) < len(group) - 3):
            kept.append(rest)
    return kept


def _name_copies(copies: Mapping[int, int], people: Sequence[Label], names: Sequence[str] | None) -> None:
    def describe(image: int) -> str:
        return f"{names[image] if names else f'image {image}'} of {people[image]!r}"

    pairs = sorted({(min(pair), max(pair)) for pair in copies.items()})
    for first, second in pairs[:_NAMED_COPIES]:
        logger.warning(
            "Leaving out a picture filed under two people: %s and %s", describe(first), describe(second)
        )
    if len(pairs) > _NAMED_COPIES:
        logger.warning("Leaving out %d more such pictures", len(pairs) - _NAMED_COPIES)


def _strangers(
    codes: Codes, sizes: NDArray[np.intp], copy_distance: float
) -> tuple[Curve, Curve, Curve, dict[int, int]]:
    """The false-match rate of pairs, an upper bound for new people, and the pairs of people confused.

    Last come the images within `copy_distance` of a stranger's, each with the nearest such image.
    Images of one person are far from independent, so the standard error comes from how people differ.
    """
    length, starts = codes.shape[1] * 8 + 1, np.cumsum(sizes) - sizes
    pairs = sizes * (len(codes) - sizes.astype(float))
    matched, squares, products, confused = np.zeros((4, length))
    twins = {}
    for person, (start, size) in enumerate(zip(starts, sizes, strict=True)):
        distances = hamming_distances(codes[start : start + size], codes)
        distances[:, start : start + size] = length  # no strangers
        within = np.bincount(distances.ravel())[:length].cumsum(dtype=float)
        matched, squares, products = matched + within, squares + within**2, products + within * pairs[person]
        nearest = distances.min(axis=0)
        for image in np.flatnonzero(nearest <= copy_distance).tolist():
            twins[image] = int(start + distances[:, image].argmin())
        confused += np.bincount(np.minimum.reduceat(nearest, starts))[:length].cumsum() / 2
    rate = matched / pairs.sum()
    spread = np.sqrt(np.maximum(squares - 2 * rate * products + rate**2 * (pairs**2).sum(), 0))
    relative_error = 2 * spread / np.maximum(matched, 1)  # 2, because each pair has two people
    return rate, np.minimum(rate * np.exp(_MARGIN * relative_error), 1), confused, twins


def _extrapolate(bound: Curve, confused: Curve, anchor: int) -> Curve:
    """Continue the bound below `anchor` as an exponential, as fast as look-alike people thin out."""
    thresholds = np.arange(len(bound))
    scale = max(confused[:anchor].sum() / confused[anchor], 1)  # their mean distance below the anchor
    scale *= np.exp(_MARGIN / np.sqrt(confused[anchor]))  # a mean of so few needs its own upper bound
    tail = bound[anchor] * np.exp(np.minimum(thresholds - anchor, 0) / scale)
    tail[0] = 0  # equal codes match, unless strangers were seen to share one
    return np.maximum.accumulate(np.maximum(bound, tail))


def _same_person(codes: Codes, sizes: NDArray[np.intp], views: NDArray[np.str_]) -> tuple[Curve, Curve]:
    """The distances between one person's images, and each image's nearest; across cameras, if any are."""
    people = np.split(np.arange(len(codes)), np.cumsum(sizes)[:-1])
    across = any(len(set(views[person])) > 1 for person in people)
    pairs, nearest = [], []
    for person in people:
        occasions = views[person] if across else person
        distances = np.where(
            occasions[:, None] != occasions, hamming_distances(codes[person], codes[person]), np.inf
        )
        pairs.append(distances.ravel())
        nearest.append(distances.min(axis=1))
    first, second = (values[np.isfinite(values)] for values in map(np.concatenate, (pairs, nearest)))
    return first, second
