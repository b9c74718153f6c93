"""What a tracker's boxes tell without any pixels: which are clear, and who was in view at once."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from reid_zoo.retrieval.distances import blocks
from reid_zoo.retrieval.whitening import Numbers

CROPS_PER_TRACK = 8

_SMALLEST = 2  # pixels on a side
_CLEAR_ENOUGH = 0.5  # of the clarity of a track's best box
_BEHIND = 0.3  # somebody behind a person spoils the crop less than somebody in front
_DOUBTFUL = 0.1  # the lowest that a detector's score counts for


def rows_by(values: NDArray[Any]) -> list[Numbers]:
    """The positions of each distinct value, in order of the values."""
    order = np.argsort(values, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(values[order])) + 1) if len(order) else []


def clarity(
    frames: NDArray[Any], boxes: NDArray[Any], scores: NDArray[Any], size: tuple[int, int]
) -> NDArray[Any]:
    """How good a crop each box would give. It is 0 only for a box with next to nothing inside the frame.

    Args:
        frames: Each box's frame.
        boxes: Rows of left, top, right, bottom.
        scores: The detector's confidence in each, or NaN.
        size: The frames' width and height.
    """
    inside = boxes.clip(0, size * 2)
    sides, areas = inside[:, 2:] - inside[:, :2], (boxes[:, 2:] - boxes[:, :2]).prod(axis=1).clip(1e-6)
    covered = np.zeros(len(boxes))
    for rows in rows_by(frames):
        others = boxes[rows]
        for part in blocks(len(rows), 8 * len(rows)):
            own = others[part, None]
            overlap = np.minimum(own[..., 2:], others[:, 2:]) - np.maximum(own[..., :2], others[:, :2])
            weights = np.where(others[:, 3] >= own[..., 3], 1, _BEHIND) * (rows[part, None] != rows)
            covered[rows[part]] = (overlap.clip(0).prod(axis=2) * weights).sum(axis=1) / areas[rows[part]]
    visible = sides.prod(axis=1) / areas * (1 - covered).clip(0.01)
    confidence = np.nan_to_num(scores, nan=1).clip(_DOUBTFUL, 1)
    return (sides.min(axis=1) >= _SMALLEST) * visible**2 * np.sqrt(confidence) * areas**0.125


def choose_crops(clarities: NDArray[Any]) -> Numbers:
    """The clearest box of each eighth of a track, from their `clarity` in order of time, if clear enough."""
    usable = np.flatnonzero(clarities > _CLEAR_ENOUGH * clarities.max())
    parts = np.array_split(usable, CROPS_PER_TRACK)
    return np.array([part[clarities[part].argmax()] for part in parts if len(part)], np.intp)


def simultaneous(frames: list[NDArray[Any]], gap: float) -> Numbers:
    """Pairs [P, 2] of tracks that overlap in time, from each track's frames in rising order.

    A track counts as away only during a gap of more than `gap` frames.
    """
    spans = sorted(
        (int(span[0]), int(span[-1]), track)
        for track, own in enumerate(frames)
        for span in np.split(own, np.flatnonzero(np.diff(own) > gap) + 1)
    )
    pairs: set[tuple[int, int]] = set()
    in_view: list[tuple[int, int]] = []
    for first, last, track in spans:
        in_view = [(end, other) for end, other in in_view if end >= first]
        pairs.update((min(other, track), max(other, track)) for _, other in in_view)
        in_view.append((last, track))
    return np.array(sorted(pairs), np.intp).reshape(-1, 2)
