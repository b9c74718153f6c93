"""Decisions about identity. Without a calibration for the cameras there is a distance, but no decision."""

import logging
import uuid
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

import numpy as np

from reid_zoo.data.images import ImageSource, list_images
from reid_zoo.data.layouts import open_dataset
from reid_zoo.data.provenance import trained_people
from reid_zoo.data.records import cameras_of, people_of, sources_of
from reid_zoo.errors import ReidError
from reid_zoo.files import StrPath
from reid_zoo.gallery.additions import Additions
from reid_zoo.gallery.entries import Filter, Match
from reid_zoo.gallery.finder import Finder
from reid_zoo.gallery.tables import Tables
from reid_zoo.hamming.distances import hamming_distances
from reid_zoo.retrieval.calibration import FALSE_MATCH_RATE, Calibration, calibrate, check_rate, sample_people
from reid_zoo.retrieval.labelling import is_nobody
from reid_zoo.zoo.interface import ImageEncoder, Labels, per_image

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Comparison:
    distance: int
    bits: int
    threshold: int | None  # None without a calibration for these cameras, and so is `same`
    same: bool | None

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


@dataclass(frozen=True)
class Identification:
    status: Literal["match", "unknown", "enrolled", "uncalibrated"]
    person: str | None  # only after a match or an enrolment
    nearest: Match | None  # the nearest entry that has a person, however far
    threshold: int | None

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"nearest": self.nearest and self.nearest.to_dict()}


def calibration_of(model: ImageEncoder) -> Calibration | None:
    """The calibration on a model's card."""
    stored = model.card.get("calibration")
    return Calibration.from_dict(stored) if stored else None


def calibrate_on(
    model: ImageEncoder, data: StrPath, false_match_rate: float = FALSE_MATCH_RATE
) -> Calibration:
    """Calibrate on labelled data, less the people on the model's card, whom it tells apart too easily."""
    check_rate(false_match_rate)
    dataset = open_dataset(data)
    known = trained_people(model.card, dataset)
    everybody = [record for record in dataset.records if not is_nobody(record)]
    records = [record for record in everybody if record.person not in known]
    if len(records) < len(everybody):
        logger.info(
            "leaving out %d images of people whom the model was trained on", len(everybody) - len(records)
        )
    records = [records[position] for group in sample_people(people_of(records)) for position in group]
    codes = model.encode(sources_of(records), camera=cameras_of(records))
    return calibrate(codes, people_of(records), cameras_of(records), false_match_rate, dataset.name)


def calibrate_entries(tables: Tables, false_match_rate: float, name: str) -> Calibration:
    """Calibrate on a gallery's entries that have a person."""
    rows = tables.select(Filter(named_only=True))
    rows = rows[np.sort(np.concatenate(sample_people(rows["person"].tolist())))]
    codes = np.concatenate([codes[np.isin(chunk["id"], rows["id"])] for chunk, codes in tables.chunks()])
    cameras = map(tables.names("camera").get, rows["camera"].tolist())
    return calibrate(codes, rows["person"].tolist(), cameras, false_match_rate, f"the entries of {name}")


def compare(
    model: ImageEncoder,
    first: ImageSource,
    second: ImageSource,
    camera: Labels = None,
    calibration: Calibration | None = None,
) -> Comparison:
    """Two images' distance and, by `calibration` or the model's own, whether they show one person."""
    sources, cameras = list_images([first, second]), per_image(camera, 2, "camera")
    if len(sources) != 2:
        raise ReidError(f"compare takes two images, not {len(sources)}; for more, index them and search")
    calibration = calibration or calibration_of(model)
    if calibration is not None:
        calibration.check_bits(model.bits)
    codes = model.encode(sources, camera=cameras)
    distance = int(hamming_distances(codes[0], codes[1])[0, 0])
    if calibration is None or not all(map(calibration.covers, cameras)):
        return Comparison(distance, model.bits, None, None)
    return Comparison(distance, model.bits, calibration.threshold(), distance <= calibration.threshold())


def identify(
    finder: Finder, tables: Tables, query: Additions, calibration: Calibration | None, enrol: bool
) -> Identification:
    """Who one person's images show. Each of them is one more chance of a false match with each entry."""
    results, entries = finder.find(tables, query.codes, 1, Filter(named_only=True))
    nearest = min((match for matches in results for match in matches), key=lambda m: m.distance, default=None)
    if calibration is None or not all(map(calibration.covers, query.cameras)):
        return Identification("uncalibrated", None, nearest, None)
    threshold = calibration.threshold(entries * len(query.codes))
    if nearest is not None and nearest.distance <= threshold:
        return Identification("match", nearest.person, nearest, threshold)
    if not enrol:
        return Identification("unknown", None, nearest, threshold)
    name = f"person-{uuid.uuid4().hex[:12]}"
    tables.insert(replace(query, people=[name] * len(query.codes)))
    return Identification("enrolled", name, nearest, threshold)


def why_uncalibrated(calibration: Calibration | None) -> str:
    cause = "there is no calibration"
    if calibration is not None:
        cause = f"the calibration covers only the cameras {', '.join(calibration.cameras)}"
    return f"{cause}; fit one on labelled images from your cameras: reid-zoo calibrate MODEL_OR_GALLERY DATA"
