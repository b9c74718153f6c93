"""A picture of a search's trials."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from reid_zoo.files import staged
from reid_zoo.models.partitions import HEIGHT
from reid_zoo.tuning.search import Search

_TRIAL, _BASELINE, _BEST = "#3f73e0", "#e08a1e", "#2a9d68"
_SHOWN_PARTITIONS = 12


def plot_trials(search: Search, path: Path) -> None:
    """The score of each trial in turn, and beside it the score by setting."""
    weights = "alpha" in search.best.settings
    figure = Figure(figsize=(13 if weights else 11, 3.8), layout="constrained")
    history, *others = figure.subplots(1, 3 if weights else 2)
    scores = [trial.map for trial in search.trials]
    _scatter(history, search, list(range(len(scores))), scores)
    history.step(range(len(scores)), np.maximum.accumulate(scores), where="post", color=_BEST, lw=1)
    history.set(xlabel="trial", ylabel="mAP of the people who choose (%)")
    history.locator_params(axis="x", integer=True)
    history.legend(frameon=False)
    if weights:
        _scatter(others[0], search, [trial.settings["eta"] for trial in search.trials], scores)
        others[0].set(xlabel="eta, with phi = 2 - eta", ylabel="mAP (%)")
        _simplex(others[1], search)
    else:
        _partitions(others[0], search)
    for axes in (history, *others):
        axes.spines[["top", "right"]].set_visible(False)
    with staged(path) as staging:
        figure.savefig(staging, dpi=110)


def _scatter(axes: Axes, search: Search, x: list[float], y: list[float], shaded: bool = False) -> None:
    scores = [trial.map for trial in search.trials]
    if shaded:  # a few hopeless trials would leave all the others one colour
        dots = axes.scatter(x, y, 18, scores, cmap="Blues", vmin=np.quantile(scores, 0.25), edgecolors="#ccc")
        axes.figure.colorbar(dots, ax=axes, label="mAP (%)", extend="min")
    else:
        axes.scatter(x, y, 14, _TRIAL, alpha=0.6)
    for trial, label, colour in (
        (search.baseline, search.baseline.name, _BASELINE),
        (search.best, "best", _BEST),
    ):
        place = search.trials.index(trial)
        axes.scatter(
            x[place],
            y[place],
            200 if colour == _BEST else 90,
            "none",
            edgecolors=colour,
            linewidths=2,
            label=label,
        )


def _simplex(axes: Axes, search: Search) -> None:
    """Each corner is one subregion alone, and a trial lies at its alpha's mix of the corners."""
    alphas = np.array([trial.settings["alpha"] for trial in search.trials])
    angles = 2 * np.pi * np.arange(alphas.shape[1]) / alphas.shape[1]
    corners = np.stack([-np.sin(angles), np.cos(angles)], axis=1)
    axes.fill(*corners.T, fill=False, color="#999")
    for k, corner in enumerate(corners, 1):
        axes.annotate(f"alpha {k}", 1.16 * corner, ha="center", va="center", annotation_clip=False)
    x, y = (alphas @ corners).T.tolist()
    _scatter(axes, search, x, y, shaded=True)
    axes.margins(0.15)
    axes.set_aspect("equal")
    axes.set_axis_off()


def _partitions(axes: Axes, search: Search) -> None:
    ranked = sorted(search.trials, key=lambda trial: -trial.map)[:_SHOWN_PARTITIONS]
    for place, trial in enumerate(ranked):
        colour = _BASELINE if trial is search.baseline else _BEST if trial is search.best else _TRIAL
        tops, heights = np.array(trial.settings["partition"]).T
        axes.bar(
            place + (np.arange(len(tops)) % 2 - 0.5) * 0.3, heights, 0.27, tops, color=colour, ec="white"
        )
    axes.set_xticks(range(len(ranked)), [f"{trial.map:.1f}" for trial in ranked])
    axes.set(xlabel="mAP of the best partitions (%)", ylabel="image row", ylim=(HEIGHT, 0))
