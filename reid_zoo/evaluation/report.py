"""An evaluation as one self-contained page."""

import io
from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from reid_zoo.data.records import Record
from reid_zoo.evaluation import summary
from reid_zoo.evaluation.evaluate import Evaluation
from reid_zoo.evaluation.labels import UNKNOWN
from reid_zoo.evaluation.metrics import Comparison
from reid_zoo.evaluation.selection import PROTOCOLS
from reid_zoo.files import StrPath
from reid_zoo.pages.render import Ranking, Tile, data_uri, thumbnail, write_page

EXAMPLES, RESULTS = 5, 10
MAX_CAMERAS = 24
_SAMPLED_PAIRS = 2**23
_INK = "#7d8694"  # reads on the light page and on the dark one
_COLORS = ("#3f73e0", "#e08a1e", "#2a9d68", "#b45fc9", "#d9534a", "#2ba3b5")
_DASHES = ("-", "--", ":", "-.")
_MARKERS = "os^Dv"
_RANKS = (1, 5, 10, 20, 30, 40, 50)
_BINS = 60


def write_report(evaluation: Evaluation, path: StrPath) -> None:
    """Scores, CMC curves, distance histograms, camera matrices, and the best and worst queries."""
    comparison, setting = evaluation.comparison, evaluation.setting
    outcomes = comparison.scores().outcomes
    scored = np.flatnonzero(outcomes["first_rank"])
    # Among queries with a perfect AP, those with the most right answers are the ones worth seeing.
    images = np.bincount(
        comparison.labels.gallery_people + 1, minlength=comparison.labels.query_people.max() + 2
    )
    by_ap = scored[np.lexsort((images[comparison.labels.query_people[scored] + 1], outcomes["ap"][scored]))]
    unit = "Hamming distance (bits)" if setting["bits"] else "Cosine distance"
    has_matrices = 2 <= len(comparison.labels.cameras) <= MAX_CAMERAS
    protocol = "standard" if setting["protocol"] == "standard" else "mixed"  # that of `comparison`
    write_page(
        path,
        "report.html",
        headline=summary.headline(evaluation),
        setting=setting,
        table=summary.score_table(evaluation),
        notes=summary.explanations(evaluation),
        protocol=protocol,
        protocol_text=PROTOCOLS[protocol],
        same_camera_rule=comparison.labels.same_camera_rule,
        cmc=_cmc_chart({name: column["cmc"] for name, column in evaluation.columns().items()}),
        histogram=_histogram_chart(
            _distances(comparison), "Re-ranked distance" if setting["rerank"] else unit
        ),
        matrices=evaluation.camera_matrices.to_dict() if has_matrices else None,
        best=_examples(evaluation, by_ap[::-1], outcomes),
        worst=_examples(evaluation, by_ap, outcomes),
    )


def _verdicts(comparison: Comparison, queries: NDArray[Any]) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Which gallery images are right and which are wrong, as [queries, gallery]. Junk is neither."""
    labels = comparison.labels
    same = labels.query_people[queries, None] == labels.gallery_people
    allowed = comparison.allowed(queries[:, None], np.arange(len(labels.gallery_people)))
    real = labels.gallery_people != UNKNOWN
    return same & allowed & real, ~same & real


def _distances(comparison: Comparison) -> dict[str, NDArray[Any]]:
    """The distances of evenly spaced queries, by what the other image shows."""
    labels = comparison.labels
    count = len(labels.query_people)
    rows = slice(0, count, 1 + count * len(labels.gallery_people) // _SAMPLED_PAIRS)
    distances = comparison.distances(rows)
    right, wrong = _verdicts(comparison, np.arange(count)[rows])
    if not labels.same_camera_rule:
        return {"same person": distances[right], "strangers": distances[wrong]}
    own_camera = (labels.query_cameras[rows, None] == labels.gallery_cameras) & (
        labels.gallery_cameras != UNKNOWN
    )
    return {
        "same person, other camera": distances[right],
        "strangers, same camera": distances[wrong & own_camera],
        "strangers, other camera": distances[wrong & ~own_camera],
    }


def _examples(evaluation: Evaluation, order: NDArray[Any], outcomes: NDArray[np.void]) -> list[Ranking]:
    """The first queries in `order`, each of another person."""
    first_of_person = np.unique(evaluation.comparison.labels.query_people[order], return_index=True)[1]
    return [
        _ranking(evaluation, query, outcomes["ap"][query])
        for query in order[np.sort(first_of_person)[:EXAMPLES]]
    ]


def _ranking(evaluation: Evaluation, query: int, average_precision: float) -> Ranking:
    """The top results, with the first right answer in the last place if it is not among them."""
    distances = evaluation.comparison.distances(slice(query, query + 1))[0]
    (right,), (wrong,) = _verdicts(evaluation.comparison, np.array([query]))
    ranked = np.argsort(distances, kind="stable")
    ranked = ranked[(right | wrong)[ranked]]
    places = list(range(min(RESULTS, len(ranked))))
    places[-1] = max(places[-1], int(right[ranked].argmax()))
    results = []
    for place, item in zip(places, ranked[places], strict=True):
        distance = f"{distances[item]:.3f}" if distances.dtype.kind == "f" else f"{distances[item]} bits"
        verdict = "right" if right[item] else "wrong"
        results.append(_tile(evaluation.selection.gallery[item], f"rank {place + 1}", distance, verdict))
    return Ranking(
        _tile(evaluation.selection.query[query], "query", f"AP {100 * average_precision:.1f}%"), results
    )


def _tile(record: Record, heading: str, figure: str, verdict: Any = None) -> Tile:
    return Tile(
        thumbnail(record.source), heading, (record.person, record.camera, figure), record.name, verdict
    )


def _cmc_chart(curves: Mapping[str, Sequence[float]]) -> str:
    axes = _axes("Rank (results looked at)", "Queries answered right (%)")
    for (name, curve), dashes, marker in zip(curves.items(), cycle(_DASHES), cycle(_MARKERS)):
        axes.plot(
            range(1, len(curve) + 1),
            curve,
            label=f"{name} (rank-1 {curve[0]:.1f}%)",
            linestyle=dashes,
            marker=marker,
            markevery=[rank - 1 for rank in _RANKS],
            fillstyle="none",
            clip_on=False,
        )
    axes.set(xlim=(1, _RANKS[-1]), xticks=_RANKS, ylim=(None, 100))
    return _finish(axes)


def _histogram_chart(groups: Mapping[str, NDArray[Any]], unit: str) -> str:
    """Each group is scaled to its own size, since strangers far outnumber right answers."""
    axes = _axes(unit, "Share of the group's pairs (%)")
    groups = {name: distances for name, distances in groups.items() if len(distances)}
    low, high = min(map(np.min, groups.values())), max(map(np.max, groups.values()))
    if low.dtype.kind == "f":
        edges = np.linspace(low, high + 1e-6, _BINS + 1)
    else:  # bins of a fractional width would hold unequal numbers of whole distances
        width = int(high - low) // _BINS + 1
        edges = np.arange(low, high + width + 1, width) - 0.5
    for (name, distances), color, dashes in zip(groups.items(), _COLORS, _DASHES, strict=False):
        shares = 100 * np.histogram(distances, edges)[0] / len(distances)
        style: dict[str, Any] = {"facecolor": (color, 0.2), "edgecolor": color, "linestyle": dashes}
        axes.stairs(shares, edges, fill=True, linewidth=1.5, label=name, **style)
    return _finish(axes)


def _axes(x_label: str, y_label: str) -> Axes:
    axes = Figure(figsize=(4.2, 3.6), layout="constrained").add_subplot()  # legible at a phone's width
    axes.set_prop_cycle(color=_COLORS)
    axes.set_xlabel(x_label, color=_INK)
    axes.set_ylabel(y_label, color=_INK)
    axes.tick_params(colors=_INK, length=0)
    axes.grid(color=_INK, alpha=0.2)
    axes.spines[:].set_visible(False)
    return axes


def _finish(axes: Axes) -> str:
    figure = axes.get_figure(root=True)
    assert figure is not None
    figure.legend(loc="outside lower center", frameon=False, labelcolor=_INK, handlelength=3.5)
    figure.savefig(file := io.BytesIO(), format="svg", transparent=True, metadata={"Date": None})
    return data_uri(file.getvalue(), "image/svg+xml")
