"""Decisions about identity. Without a calibration for the cameras there is a distance, but no decision."""

import logging
from dataclasses import asdict, dataclass
from numbers import Real
from typing import Any

from reid_zoo.data.cameras import find_cameras
from reid_zoo.data.images import ImageSource, list_images
from reid_zoo.data.layouts import open_dataset
from reid_zoo.data.provenance import trained_people
from reid_zoo.data.records import cameras_of, names_somebody, people_of, sources_of
from reid_zoo.errors import ReidError
from reid_zoo.files import StrPath
from reid_zoo.hamming.distances import hamming_distances
from reid_zoo.retrieval.calibration import FALSE_MATCH_RATE, Calibration, calibrate, check_rate, sample_people
from reid_zoo.zoo.interface import ImageEncoder, Labels, per_image

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Verification:
    """The answer of `compare`.

    Attributes:
        distance: How many bits of the two codes differ.
        bits: The length of the codes.
        threshold: The largest distance that is a match, or None without a calibration for these cameras.
        same: Whether the images show one person, or None if there is no threshold.
    """

    distance: int
    bits: int
    threshold: int | None
    same: bool | None

    def to_dict(self) -> dict[str, Any]:
        """Convert the answer for JSON.

        Returns:
            Its attributes by name.
        """
        return asdict(self)


def calibration_of(model: ImageEncoder) -> Calibration | None:
    """The calibration on a model's card."""
    stored = model.card.get("calibration")
    return Calibration.from_dict(stored) if stored else None


def calibrate_on(
    model: ImageEncoder, data: StrPath, false_match_rate: float = FALSE_MATCH_RATE, pattern: str | None = None
) -> Calibration:
    """Calibrate on labelled data, less the people on the model's card, whom it tells apart too easily.

    Args:
        model: The encoder.
        data: Labelled images from the cameras that the thresholds are for.
        false_match_rate: How often a stranger may be taken for anybody.
        pattern: How to read labels from paths, such as "{camera}/{person}_*".

    Returns:
        The calibration, which `Encoder.with_card` or `Gallery.calibration` can store.

    Raises:
        ReidError: If the labels cannot be read, or there are too few people.
    """
    check_rate(false_match_rate)
    dataset = open_dataset(data, pattern=pattern)
    known = trained_people(model.card, dataset)
    everybody = [record for record in dataset.records if names_somebody(record)]
    records = [record for record in everybody if record.person not in known]
    if len(records) < len(everybody):
        logger.info(
            "leaving out %d images of people whom the model was trained on", len(everybody) - len(records)
        )
    records = [records[position] for group in sample_people(people_of(records)) for position in group]
    codes = model.encode(sources_of(records), camera=cameras_of(records))
    names = [record.name for record in records]
    return calibrate(codes, people_of(records), cameras_of(records), false_match_rate, dataset.name, names)


def compare(
    model: ImageEncoder,
    first: ImageSource,
    second: ImageSource,
    camera: Labels = None,
    calibration: Calibration | None = None,
    bgr: bool = False,
    threshold: int | None = None,
) -> Verification:
    """Measure two images' distance and, if there is a calibration, decide whether they show one person.

    Args:
        model: The encoder.
        first: One image.
        second: The other.
        camera: The camera of both or of each. Without it, a file's camera is read from its name.
        calibration: The thresholds to decide by, in place of those on the model's card.
        bgr: Whether arrays have OpenCV's channel order.
        threshold: The largest distance that is a match, in place of a calibrated one.

    Returns:
        The distance and the decision.

    Raises:
        ImageError: If an image cannot be read.

    Example:
        >>> compare(model, "a.jpg", "b.jpg", calibration=calibrate_on(model, "site")).same
    """
    sources = list_images([first, second], bgr)
    cameras = find_cameras(sources) if camera is None else per_image(camera, 2, "camera")
    if len(sources) != 2:
        raise ReidError(f"compare takes two images, not {len(sources)}; for more, index them and search")
    calibration = calibration or calibration_of(model)
    if calibration is not None:
        calibration.check_bits(model.bits)
    threshold = check_threshold(threshold, model.bits)
    if threshold is None and calibration is not None and all(map(calibration.covers, cameras)):
        threshold = calibration.threshold()
    codes = model.encode(sources, camera=cameras)
    distance = int(hamming_distances(codes[0], codes[1])[0, 0])
    return Verification(distance, model.bits, threshold, None if threshold is None else distance <= threshold)


def check_threshold(threshold: int | None, bits: int) -> int | None:
    """A threshold that was set by hand. A fraction is refused, since it would silently match nobody."""
    if threshold is not None and not (isinstance(threshold, Real) and threshold in range(bits + 1)):
        raise ReidError(
            f"a threshold is a whole number of bits from 0 to {bits}, not {threshold!r}; "
            "`reid-zoo calibrate` shows what each one costs"
        )
    return None if threshold is None else int(threshold)


def why_uncalibrated(calibration: Calibration | None) -> str:
    """Explain to the user why there is no threshold for their cameras, and how to get one."""
    cause = "there is no calibration"
    if calibration is not None:
        cause = f"the calibration covers only the cameras {', '.join(calibration.cameras)}"
    advice = "fit one on labelled images from your cameras (reid-zoo calibrate MODEL_OR_GALLERY DATA)"
    return f"{cause}; {advice}, or give --threshold"
