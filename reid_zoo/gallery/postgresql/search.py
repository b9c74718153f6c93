"""Searching inside the server: all codes that pass the filters, or a shortlist from an HNSW index."""

import logging
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from reid_zoo.codes import Codes
from reid_zoo.gallery.entries import NOBODY
from reid_zoo.gallery.postgresql.connections import Connection
from reid_zoo.gallery.postgresql.schema import CODE_BYTES, as_bit_string, stack_codes
from reid_zoo.gallery.ranking import Ranked, rank
from reid_zoo.hamming.distances import Weights
from reid_zoo.retrieval.fair import SAMPLE, FairRanking

logger = logging.getLogger(__name__)

PREFIX_BITS = 1024
SHORTLIST = 300
INDEXED_FROM = 20_000  # entries; fewer are searched exactly in about the same time
INDEX = "entries_prefix"

_GRAPH = "m = 16, ef_construction = 64"
_GRAPH_COST = 30  # an entry from the graph takes about as long as measuring this many
_MAX_EF_SEARCH = 1000  # pgvector's limit; an iterative scan goes on from there
_BUILD_BYTES_PER_ENTRY, _MAX_BUILD_BYTES = 1024, 4 << 30
_FOUND = np.dtype([("id", np.int64), ("person", np.int32), ("distance", np.int32)])

# The LIMIT makes the planner use the index. The UNION keeps a camera from having no sample at all.
_SAMPLE = f"""
SELECT id, camera, {CODE_BYTES} FROM entries WHERE id = ANY(ARRAY(
    SELECT id FROM unnest(%s::integer[], %s::bigint[]) AS bounds (number, bound), LATERAL (
        (SELECT id FROM entries WHERE camera = number AND draw < bound ORDER BY draw LIMIT {8 * SAMPLE})
        UNION ALL (SELECT id FROM entries WHERE camera = number ORDER BY draw LIMIT 1)
    ) AS drawn
)) ORDER BY id
"""


class Condition(NamedTuple):
    """A WHERE clause on `entries`, and the values of its named parameters."""

    sql: str
    values: dict[str, Any]


class Sample(NamedTuple):
    """What fair ranking knows of one revision of a gallery."""

    revision: str
    ranking: FairRanking
    groups: NDArray[np.int32]  # the ranking's group for each camera's number


class Pgvector(NamedTuple):
    """Says where the extension is, and whether the gallery has a valid HNSW index."""

    schema: str  # where the extension is installed, which is kept off the search path
    has_index: bool


def find_pgvector(db: Connection) -> Pgvector:
    """Ask the server's catalogue about the extension and the index."""
    query = f"""
        SELECT extnamespace::regnamespace::text,
            EXISTS (SELECT FROM pg_index WHERE indexrelid = to_regclass('{INDEX}') AND indisvalid)
        FROM pg_extension WHERE extname = 'vector'
    """
    return Pgvector(*(db.execute(query).fetchone() or ("public", False)))


def build_index(db: Connection, size: int) -> None:
    """Build the HNSW index while others read and write. What an interrupted build left is dropped first."""
    logger.info("Building the index for fast searches of %s entries; this happens once.", f"{size:,}")
    # A graph that outgrows this memory is built many times more slowly. Parallel workers would need all
    # of it as shared memory, of which a container has 64 MB by default.
    kilobytes = min(size * _BUILD_BYTES_PER_ENTRY, _MAX_BUILD_BYTES) // 1024
    db.execute(
        f"SELECT set_config(name, greatest(setting::bigint, {kilobytes})::text, false) FROM pg_settings "
        "WHERE name = 'maintenance_work_mem'; "
        "SET max_parallel_maintenance_workers = 0; SET statement_timeout = 0"
    )
    db.execute(f"DROP INDEX CONCURRENTLY IF EXISTS {INDEX}")
    db.execute(
        f"CREATE INDEX CONCURRENTLY {INDEX} ON entries "
        f"USING hnsw ((code::bit({PREFIX_BITS})) {find_pgvector(db).schema}.bit_hamming_ops) WITH ({_GRAPH})"
    )
    db.execute(f"ALTER INDEX {INDEX} ALTER 1 SET STATISTICS 0; ANALYZE entries")


def draw_sample(db: Connection, meta: dict[str, Any], sizes: dict[int, int]) -> Sample:
    """`sizes` are the cameras'. A `FairRanking` of its own sample is that of all entries."""
    if without_camera := meta["size"] - sum(sizes.values()):
        sizes = {NOBODY: without_camera, **sizes}
    ranking, groups = FairRanking(), np.zeros(max(sizes, default=NOBODY) + 1, np.int32)
    if len(sizes) > 1:
        bounds = [math.ceil(2**32 * SAMPLE / size) for size in sizes.values()]
        ids, cameras, codes = zip(*db.execute(_SAMPLE, [list(sizes), bounds], binary=True), strict=True)
        ranking.extend(np.array(ids), np.array(cameras), stack_codes(codes, meta["bits"]).__getitem__)
        groups[list(cameras)] = ranking.groups
    return Sample(meta["revision"], ranking, groups)


class Search:
    """One search. Without a `sample` it ranks by distance alone."""

    def __init__(
        self, db: Connection, size: int, where: Condition, sample: Sample | None, exact: bool
    ) -> None:
        self._db, self._size, self._where, self._sample = db, max(size, 1), where, sample
        self.pgvector = find_pgvector(db)
        self._distance = f"OPERATOR({self.pgvector.schema}.<~>)"
        self._longest_shortlist = self._worth_listing() if self.pgvector.has_index and not exact else 0

    def run(self, codes: Codes, k: int, per_person: bool) -> list[Ranked]:
        """Rank the entries for each code, with one statement for each query and depth."""
        ranking = self._sample.ranking if self._sample else FairRanking()
        return rank(self._nearest, ranking, codes, k, per_person, self._size)

    def _worth_listing(self) -> float:
        """The length beyond which a shortlist is slower than measuring every entry that passes the filters.

        The graph knows no filters, so it yields `size / passing` entries for each one that is listed.
        """
        passing = self._size
        if self._where.values:
            query = f"EXPLAIN (FORMAT JSON) SELECT FROM entries WHERE {self._where.sql}"
            passing = next(self._db.execute(query, self._where.values))[0][0]["Plan"]["Plan Rows"]
        return passing**2 / (self._size * _GRAPH_COST)

    def _nearest(self, queries: Codes, asked: Codes, weights: Weights, depth: int) -> Iterator[Ranked]:
        shortlist = max(SHORTLIST, 4 * depth)
        if uses_index := shortlist <= self._longest_shortlist:
            self._db.execute(
                f"SET LOCAL hnsw.ef_search = {min(shortlist, _MAX_EF_SEARCH)}; "
                "SET LOCAL hnsw.iterative_scan = relaxed_order"
            )
        for query, code, factors in zip(queries, asked, weights.factors, strict=True):
            values = self._where.values | {
                "query": as_bit_string(query.tobytes()),
                "asked": as_bit_string(code.tobytes()),
                "depth": depth,
                "shortlist": shortlist,
            }
            weighted = f"code {self._distance} %(asked)s::varbit"
            if self._sample and self._sample.ranking.applies:
                weighted = f"({weighted}) * (%(factors)s::float8[])[camera + 1]"
                values["factors"] = factors[self._sample.groups].astype(float).tolist()
            found = self._best(self._shortlist(), weighted, values) if uses_index else []
            found = found or self._best(f"entries WHERE {self._where.sql}", weighted, values)
            rows = np.array(found, _FOUND)
            yield rows, rows["distance"]

    def _shortlist(self) -> str:
        """A scan of the index can give up before enough entries have passed the filters. Then it is empty."""
        return f"""(
            SELECT *, count(*) OVER () AS listed FROM (
                SELECT id, person, camera, code FROM entries WHERE {self._where.sql}
                ORDER BY code::bit({PREFIX_BITS}) {self._distance} %(asked)s::varbit::bit({PREFIX_BITS})
                LIMIT %(shortlist)s
            ) AS scanned
        ) AS shortlist WHERE listed = %(shortlist)s"""

    def _best(self, candidates: str, weighted: str, values: dict[str, Any]) -> list[tuple[Any, ...]]:
        query = f"""
            SELECT id, person,
                (SELECT code {self._distance} %(query)s::varbit FROM entries WHERE id = best.id)::integer
            FROM (
                SELECT id, person, {weighted} AS weighted FROM {candidates}
                ORDER BY weighted, id LIMIT %(depth)s
            ) AS best ORDER BY weighted, id
        """
        return self._db.execute(query, values, binary=True).fetchall()
