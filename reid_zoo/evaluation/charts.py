"""The report's charts, as images to put inline."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from reid_zoo.pages.render import data_uri

_INK = "#7d8694"  # reads on the light page and on the dark one
_COLORS = ("#3f73e0", "#e08a1e", "#2a9d68", "#b45fc9", "#d9534a", "#2ba3b5")
_BINS = 60


def cmc_chart(curves: Mapping[str, Sequence[float]]) -> str:
    axes = _axes("rank", "queries with a right answer by then (%)")
    for name, curve in curves.items():
        axes.plot(range(1, len(curve) + 1), curve, label=f"{name} (rank-1 {curve[0]:.1f})", clip_on=False)
    axes.set(xlim=(1, None), xticks=[1, 5, 10, 20, 30, 40, 50], ylim=(None, 100))
    return _finish(axes, "lower right")


def histogram_chart(groups: Mapping[str, NDArray[Any]], unit: str) -> str:
    """Each group is scaled to its own size, since strangers far outnumber right answers."""
    axes = _axes(unit, "share of the group's pairs (%)")
    groups = {name: distances for name, distances in groups.items() if len(distances)}
    low, high = min(map(np.min, groups.values())), max(map(np.max, groups.values()))
    if low.dtype.kind == "f":
        edges = np.linspace(low, high + 1e-6, _BINS + 1)
    else:  # bins of a fractional width would hold unequal numbers of whole distances
        width = int(high - low) // _BINS + 1
        edges = np.arange(low, high + width + 1, width) - 0.5
    for (name, distances), color in zip(groups.items(), _COLORS, strict=False):
        shares = 100 * np.histogram(distances, edges)[0] / len(distances)
        axes.stairs(shares, edges, fill=True, alpha=0.25, color=color)
        axes.stairs(shares, edges, color=color, label=name)
    axes.set_ylim(0, 1.3 * axes.get_ylim()[1])  # room for the legend
    return _finish(axes, "upper left")


def _axes(x_label: str, y_label: str) -> Axes:
    axes = Figure(figsize=(5.6, 3.6), layout="constrained").add_subplot()
    axes.set_prop_cycle(color=_COLORS)
    axes.set_xlabel(x_label, color=_INK)
    axes.set_ylabel(y_label, color=_INK)
    axes.tick_params(colors=_INK, length=0)
    axes.grid(color=_INK, alpha=0.2)
    axes.spines[:].set_visible(False)
    return axes


def _finish(axes: Axes, legend_place: Any) -> str:
    axes.legend(loc=legend_place, frameon=False, labelcolor=_INK)
    figure = axes.get_figure(root=True)
    assert figure is not None
    figure.savefig(file := io.BytesIO(), format="svg", transparent=True, metadata={"Date": None})
    return data_uri(file.getvalue(), "image/svg+xml")
