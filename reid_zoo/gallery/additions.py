"""Entries on their way into a gallery: labels are checked first, so that a mistake costs no encoding."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import ArrayLike

from reid_zoo.codes import Codes
from reid_zoo.data.images import ImageSource, as_file
from reid_zoo.errors import ReidError
from reid_zoo.gallery.entries import Times, seconds_per_image
from reid_zoo.gallery.pictures import Origin, origin_of
from reid_zoo.retrieval.frames import as_boxes
from reid_zoo.zoo.interface import ImageEncoder, Labels, per_image


@dataclass(frozen=True)
class Additions:
    people: Sequence[str | None]
    cameras: Sequence[str | None]
    times: Sequence[float]
    origins: Sequence[Origin]
    codes: Codes = field(default_factory=lambda: np.empty((0, 0), np.uint8))

    @classmethod
    def labelled(
        cls,
        count: int,
        person: Labels,
        camera: Labels,
        time: Times,
        box: ArrayLike | None = None,
        source: Labels = None,
    ) -> "Additions":
        boxes = [None] * count if box is None else list(map(tuple, as_boxes(box).tolist()))
        if len(boxes) != count:
            raise ReidError(f"there are {len(boxes)} boxes for {count} images; give one per image")
        texts = per_image(source, count, "source")
        return cls(
            per_image(person, count, "person"),
            per_image(camera, count, "camera"),
            seconds_per_image(time, count),
            [Origin(text, box=box) for text, box in zip(texts, boxes, strict=True)],
        )

    def encoded(
        self, model: ImageEncoder, crops: Sequence[ImageSource], keep: bool, frame: ImageSource | None = None
    ) -> "Additions":
        """With the codes of these crops, and the files that they, or else their `frame`, came from."""
        files = map(origin_of, crops) if frame is None else [origin_of(frame)] * len(crops)
        origins = [
            Origin(
                file.source or given.source,
                file.digest,
                given.box,
                frame is not None,
                as_file(crop) if keep else None,
            )
            for given, file, crop in zip(self.origins, files, crops, strict=True)
        ]
        return replace(self, origins=origins, codes=model.encode(crops, camera=self.cameras))

    def take(self, positions: Sequence[int]) -> "Additions":
        return Additions(
            [self.people[i] for i in positions],
            [self.cameras[i] for i in positions],
            [self.times[i] for i in positions],
            [self.origins[i] for i in positions],
            self.codes[list(positions)] if len(self.codes) else self.codes,
        )
