"""A gallery's tables in PostgreSQL, and how codes travel to and from them."""

from collections.abc import Sequence

import numpy as np

from reid_zoo.codes import Codes

FORMAT = 1
TABLES = ("meta", "model", "people", "cameras", "entries", "crops", "tombstones", "receipts")

# A name may be too long for an index, so it is found by its `digest` and sorted by its `start`.
_NAMES = """
CREATE TABLE {table} (
    number integer PRIMARY KEY, entries bigint NOT NULL, name bytea NOT NULL,
    digest bytea GENERATED ALWAYS AS (sha256(name)) STORED UNIQUE,
    start bytea GENERATED ALWAYS AS (substring(name FOR 255)) STORED
);
CREATE INDEX ON {table} (start);
ALTER TABLE {table} ALTER name SET STATISTICS 0, ALTER digest SET STATISTICS 0, ALTER start SET STATISTICS 0;
"""

# `draw` is the number by which `FairRanking` samples an entry. The planner's statistics would keep
# copies of some erased values, so none are gathered on personal data.
CREATE = f"""
CREATE TABLE meta (key text PRIMARY KEY, json text NOT NULL);
CREATE TABLE model (name text PRIMARY KEY, content bytea NOT NULL);
ALTER TABLE model ALTER content SET STORAGE EXTERNAL;
{_NAMES.format(table="people")}
{_NAMES.format(table="cameras")}
CREATE TABLE entries (
    id bigint PRIMARY KEY, person integer NOT NULL, camera integer NOT NULL,
    added double precision NOT NULL, code bit varying NOT NULL,
    seconds double precision, box double precision[], source bytea, digest bytea, framed boolean NOT NULL,
    creator smallint NOT NULL, person_priority smallint NOT NULL, camera_priority smallint NOT NULL,
    host bytea, digest_hash integer, source_hash integer,
    draw bigint GENERATED ALWAYS AS (id::numeric * 2654435769 % 4294967296) STORED
);
CREATE INDEX ON entries (person);
CREATE INDEX ON entries (camera, draw);
CREATE INDEX ON entries (seconds);
CREATE INDEX ON entries (digest_hash) WHERE digest_hash IS NOT NULL;
CREATE INDEX ON entries (source_hash) WHERE source_hash IS NOT NULL;
ALTER TABLE entries ALTER code SET STATISTICS 0, ALTER box SET STATISTICS 0,
    ALTER source SET STATISTICS 0, ALTER digest SET STATISTICS 0;
CREATE TABLE crops (id bigint PRIMARY KEY, crop bytea NOT NULL);
ALTER TABLE crops ALTER crop SET STORAGE EXTERNAL, ALTER crop SET STATISTICS 0;
CREATE TABLE tombstones (hash bigint PRIMARY KEY);
CREATE TABLE receipts (
    key bigint PRIMARY KEY, request bigint NOT NULL, first_id bigint NOT NULL, entries bigint NOT NULL
);
"""

CODE_BYTES = "substring(varbit_send(code) FROM 5)"  # the first four bytes give the length


def as_bit_string(code: bytes) -> str:
    """Write a code in the hexadecimal text that PostgreSQL reads as `bit varying`."""
    return f"x{code.hex()}"


def as_binary_bit_string(code: bytes) -> bytes:
    """Write a code for a binary COPY, which wants its length in bits first."""
    return (8 * len(code)).to_bytes(4) + code


def stack_codes(codes: Sequence[bytes], bits: int) -> Codes:
    """Join codes that were read as bytes into one array [N, bits / 8]."""
    return np.frombuffer(b"".join(codes), np.uint8).reshape(len(codes), bits // 8)
