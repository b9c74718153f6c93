"""Encoding records for scoring: as codes or floats, singly, pooled, or in batches of distractors."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from reid_zoo.codes import binarize
from reid_zoo.data.cameras import camera_in
from reid_zoo.data.images import read_image
from reid_zoo.data.records import Record, Records, cameras_of, people_of, sources_of
from reid_zoo.data.splits import stable_hash
from reid_zoo.data.tree import Tree
from reid_zoo.errors import ImageError
from reid_zoo.evaluation.protocols import pool_queries
from reid_zoo.progress import track
from reid_zoo.zoo.interface import ImageEncoder

DISTRACTOR_BATCH = 10_000


@dataclass(frozen=True)
class Features:
    """Encodes records in the form that is scored, which is a prefix of the code or else floats."""

    model: ImageEncoder
    bits: int | None
    """None stands for float embeddings."""

    def of(self, records: Records) -> NDArray[Any]:
        """Encode the records, each with its camera. An unreadable one is named in the error."""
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
        pool = pool_members(query, hand_drawn or query)
        embeddings = pool_records(Features(self.model, None).of(pool), pool, query, how)
        return embeddings if self.bits is None else binarize(embeddings, self.bits)

    def of_strangers(self, tree: Tree, seed: int) -> Iterator[NDArray[Any]]:
        """In random order, so that the first 100,000 are a fair sample of all cameras."""
        names = sorted(tree.images, key=lambda name: stable_hash(name.rpartition("/")[2], seed))
        for start in track(range(0, len(names), DISTRACTOR_BATCH), "distractors", unit="batch"):
            batch = names[start : start + DISTRACTOR_BATCH]
            yield self.of(tuple(Record("", camera_in(n.split("/")), n, tree.source(n)) for n in batch))


def pool_members(query: Records, candidates: Records) -> Records:
    """The candidates that share a person and camera with some query."""
    wanted = {(record.person, record.camera) for record in query}
    return tuple(record for record in candidates if (record.person, record.camera) in wanted)


def pool_records(embeddings: NDArray[Any], members: Records, query: Records, how: str) -> NDArray[Any]:
    """`pool_queries`, for the embeddings of `members`."""
    labels = people_of(members), cameras_of(members), people_of(query), cameras_of(query)
    return pool_queries(embeddings, *labels, how)
