"""Ways to cut a pedestrian into horizontal parts (PDH, Table I)."""

from collections.abc import Iterable, Sequence
from itertools import accumulate

from reid_zoo.errors import ReidError, unknown_name

HEIGHT, WIDTH = 128, 64
MIN_PART_HEIGHT = 8

# Each part is (first row, height), in rows of the 128 x 64 input.
Partition = tuple[tuple[int, int], ...]


def stacked(*heights: int) -> Partition:
    """Parts that follow each other from the top."""
    return tuple(zip(accumulate(heights[:-1], initial=0), heights, strict=True))


def equal(count: int) -> Partition:
    """Parts of one height. As in the paper, rows left over at the bottom go unused."""
    if count < 1:
        raise ReidError(f"a partition needs at least one part, not {count}")
    return stacked(*[HEIGHT // count] * count)


def overlapping(count: int, height: int) -> Partition:
    """Parts of one height, spaced evenly from the top row to the bottom row."""
    return tuple((round(k * (HEIGHT - height) / max(count - 1, 1)), height) for k in range(count))


PARTITIONS: dict[str, Partition] = {
    "entire": equal(1),
    "equal3": equal(3),
    "equal4": equal(4),
    "equal5": equal(5),
    "unequal3": stacked(24, 56, 48),
    "unequal4": stacked(28, 40, 40, 20),
    "overlap3": overlapping(3, 56),
    "overlap4": overlapping(4, 48),
}


def resolve(partition: str | Iterable[Sequence[int]]) -> Partition:
    """A checked partition, from its name or from (first row, height) pairs."""
    if isinstance(partition, str):
        if partition not in PARTITIONS:
            raise unknown_name("partition", partition, PARTITIONS)
        return PARTITIONS[partition]
    try:
        parts = tuple((int(top), int(height)) for top, height in partition)
    except (TypeError, ValueError) as error:
        raise ReidError(f"a partition is a list of (first row, height) pairs, not {partition!r}") from error
    if not parts:
        raise ReidError("a partition needs at least one part")
    for top, height in parts:
        if top < 0 or height < MIN_PART_HEIGHT or top + height > HEIGHT:
            raise ReidError(
                f"the part (first row {top}, height {height}) must lie within {HEIGHT} rows "
                f"and be at least {MIN_PART_HEIGHT} high"
            )
    return parts
