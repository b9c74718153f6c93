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
from reid_zoo.retrieval.error_bounds import Bound, Curve, hazard_of, threshold_for
from reid_zoo.retrieval.simulation import GALLERY_SIZES, MIN_PEOPLE, TemplateCalibration, at_size, simulate
from reid_zoo.zoo.interface import Label, Labels, per_image

logger = logging.getLogger(__name__)

FORMAT = 2
FALSE_MATCH_RATE = 0.01
MAX_IMAGES, MAX_PER_PERSON = 20_000, 64  # every pair is compared, so larger data is sampled

_NAMED_COPIES = 20  # so many pictures filed under two people are named; the rest are counted


@dataclass(frozen=True)
class Calibration:
    """Thresholds at which a stranger matches anybody in a gallery at most `false_match_rate` of the time.

    `templates` has those of `identify`. The others are for the Hamming distance of two images, which
    `compare` decides by and `search` reports.

    Attributes:
        source: The data that they were fitted on.
        false_match_rate: How often a stranger may be taken for anybody.
        bits: The length of the codes.
        people: How many people were used.
        images: How many images were used.
        cameras: The cameras that the thresholds hold for.
        measured_false_match_rate: The share of strangers' pairs that match, at the threshold for one pair.
        measured_miss_rate: The share of one person's pairs that do not match there.
        measured_up_to: The number of entries beyond which thresholds are extrapolated.
        gallery_sizes: The numbers of entries that have a threshold.
        thresholds: The threshold for each of those sizes.
        miss_rates: For each size, the share of images that match none of their person's other images.
        templates: The thresholds for pooled templates. A calibration of format 1 has none.
    """

    source: str
    false_match_rate: float
    bits: int
    people: int
    images: int
    cameras: tuple[str, ...]
    measured_false_match_rate: float
    measured_miss_rate: float
    measured_up_to: int
    gallery_sizes: tuple[int, ...]
    thresholds: tuple[int, ...]
    miss_rates: tuple[float, ...]
    templates: TemplateCalibration | None = None

    def threshold(self, entries: int = 1) -> int:
        """Look up the threshold for one image against a gallery.

        Args:
            entries: The size of the gallery.

        Returns:
            The largest Hamming distance that is a match, or -1 if none is.
        """
        return int(np.floor(at_size(entries, self.thresholds, self.gallery_sizes)))

    def miss_rate(self, entries: int = 1) -> float:
        """Look up what the threshold for a gallery costs.

        Args:
            entries: The size of the gallery.

        Returns:
            The share of images that match none of their person's other images.
        """
        return at_size(entries, self.miss_rates, self.gallery_sizes)

    def covers(self, camera: str | None) -> bool:
        """Tell whether the thresholds hold for a camera. They do not carry over to other cameras.

        Args:
            camera: Its name, or None.

        Returns:
            False only if both it and the calibration's cameras are known, and it is not among them.
        """
        return camera is None or not self.cameras or camera_name(camera) in self.cameras

    def check_bits(self, bits: int) -> None:
        """Refuse codes that the thresholds were not fitted to.

        Args:
            bits: The length of the codes.

        Raises:
            ReidError: If that is not the calibration's.
        """
        if bits != self.bits:
            raise ReidError(
                f"the calibration is for codes of {self.bits} bits, not {bits}; calibrate this model"
            )

    def to_dict(self) -> dict[str, Any]:
        """Convert the calibration for JSON.

        Returns:
            What a model's card holds under "calibration".
        """
        stored = {name: value for name, value in asdict(self).items() if value is not None}
        return {"format": FORMAT if self.templates else 1, **stored}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "Calibration":
        """Read a stored calibration.

        Args:
            stored: What `to_dict` returned, in this version or an earlier one.

        Returns:
            The calibration.

        Raises:
            ReidError: If it is damaged, or from a later version.
        """
        try:
            if stored["format"] in (1, FORMAT):
                values = (stored[name] for name in cls.__dataclass_fields__ if name != "templates")
                arguments: list[Any] = [tuple(v) if isinstance(v, list) else v for v in values]
                if stored["format"] == FORMAT:
                    arguments.append(TemplateCalibration(**stored["templates"]))
                return cls(*arguments)
        except (KeyError, TypeError) as error:
            raise ReidError("the stored calibration is damaged; calibrate again") from error
        raise ReidError(f"the calibration has format {stored['format']}, not {FORMAT}; upgrade reid_zoo")


def check_rate(false_match_rate: float) -> None:
    """Refuse a false-match rate that is no fraction, such as 5 for 5%."""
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

    A person's images under one camera count as a track, and are taken to be in the order of time.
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
    rate, twins = _strangers(codes[chosen], sizes, copy_distance)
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
    bound = Bound(rate, len(groups))
    thresholds = threshold_for(bound.pairs, hazard_of(false_match_rate) / np.array(GALLERY_SIZES))
    by_camera = [
        {camera: codes[group[seen_by[group] == camera]] for camera in np.unique(seen_by[group]).tolist()}
        for group in groups
    ]
    return Calibration(
        source=source,
        false_match_rate=float(false_match_rate),
        bits=codes.shape[1] * 8,
        people=len(groups),
        images=len(chosen),
        cameras=tuple(sorted(set(views.tolist()) - {""})),
        measured_false_match_rate=float(rate[thresholds[0]]) if thresholds[0] >= 0 else 0.0,
        measured_miss_rate=round(float(np.mean(pair_distances > thresholds[0])), 4),
        measured_up_to=int(false_match_rate / bound.pairs[bound.anchor]),
        gallery_sizes=GALLERY_SIZES,
        thresholds=tuple(thresholds.tolist()),
        miss_rates=tuple(round(float(np.mean(nearest > threshold)), 4) for threshold in thresholds),
        templates=simulate(by_camera, false_match_rate),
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
    groups = [np.sort(chance.permutation(group)[:MAX_PER_PERSON]) for group in positions.values()]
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


def _strangers(codes: Codes, sizes: NDArray[np.intp], copy_distance: float) -> tuple[Curve, dict[int, int]]:
    """The false-match rate of pairs, and the images within `copy_distance` of a stranger's, with that one."""
    length, starts = codes.shape[1] * 8 + 1, np.cumsum(sizes) - sizes
    pairs, twins = np.zeros(length), {}
    for start, size in zip(starts, sizes, strict=True):
        distances = hamming_distances(codes[start : start + size], codes)
        distances[:, start : start + size] = length  # no strangers
        pairs += np.bincount(distances.ravel())[:length]
        nearest = distances.min(axis=0)
        for image in np.flatnonzero(nearest <= copy_distance).tolist():
            twins[image] = int(start + distances[:, image].argmin())
    return pairs.cumsum() / pairs.sum(), twins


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
