"""Encoding records for scoring: as codes or floats, singly, pooled, or in batches of distractors."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from reid_zoo.codes import binarize
from reid_zoo.data.cameras import camera_in
from reid_zoo.data.images import read_image
from reid_zoo.data.records import Record, Records, cameras_of, people_of, sources_of
from reid_zoo.data.splits import lottery
from reid_zoo.data.tree import Tree
from reid_zoo.errors import ImageError
from reid_zoo.evaluation.protocols import pool_queries
from reid_zoo.progress import track
from reid_zoo.zoo.interface import ImageEncoder

DISTRACTOR_BATCH = 10_000


@dataclass(frozen=True)
class Features:
    model: ImageEncoder
    bits: int | None
    """None stands for float embeddings."""

    def of(self, records: Records) -> NDArray[Any]:
        sources, cameras = sources_of(records), cameras_of(records)
        try:
            if self.bits is None:
                return self.model.embed(sources, camera=cameras)
            return self.model.encode(sources, self.bits, camera=cameras)
        except ImageError:
            for record in records:  # the model can name a file, but not an archive's member
                if isinstance(record.source, bytes):
                    read_image(record.source, name=record.name)
            raise

    def pooled(self, query: Records, hand_drawn: Records, how: str) -> NDArray[Any]:
        """Each query pooled with its person's images under its camera: Market's `gt_bbox`, else queries."""
        wanted = {(record.person, record.camera) for record in query}
        pool = tuple(record for record in hand_drawn or query if (record.person, record.camera) in wanted)
        labels = people_of(pool), cameras_of(pool), people_of(query), cameras_of(query)
        embeddings = pool_queries(Features(self.model, None).of(pool), *labels, how)
        return embeddings if self.bits is None else binarize(embeddings, self.bits)

    def of_strangers(self, tree: Tree, seed: int) -> Iterator[NDArray[Any]]:
        """In random order, so that the first 100,000 are a fair sample of all cameras."""
        names = sorted(tree.images, key=lambda name: lottery(name.rpartition("/")[2], seed))
        for start in track(range(0, len(names), DISTRACTOR_BATCH), "distractors", unit="batch"):
            batch = names[start : start + DISTRACTOR_BATCH]
            yield self.of(tuple(Record("", camera_in(n.split("/")[::-1]), n, tree.source(n)) for n in batch))
