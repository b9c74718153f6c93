"""Scores with their uncertainty, and whether one model beats another on the same queries."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

Outcomes = NDArray[np.void]
"""`Scores.outcomes`: one for each query, scored or not."""

BETTER, UNCLEAR, NO_BETTER = "better", "unclear", "no better"


def per_query(outcomes: Outcomes) -> dict[str, NDArray[Any]]:
    """Rank-1 and AP in percent, of the queries that have a right answer."""
    scored = outcomes[outcomes["first_rank"] > 0]
    return {"rank1": 100.0 * (scored["first_rank"] == 1), "map": 100 * scored["ap"]}


def compare(before: Outcomes, after: Outcomes, people: Sequence[str]) -> dict[str, Any]:
    """Rank-1 and mAP before and after, their changes, each with its 95% margin, and a verdict."""
    owners = np.unique(np.asarray(people)[before["first_rank"] > 0], return_inverse=True)[1]
    old, new = per_query(before), per_query(after)
    columns = {"before": old, "after": new, "change": {name: new[name] - old[name] for name in old}}
    report: dict[str, Any] = {"people": int(owners.max()) + 1, "queries": len(owners)}
    for column, metrics in columns.items():
        report[column] = {}
        for name, values in metrics.items():
            report[column] |= {
                name: round(values.mean().item(), 2),
                f"{name}_margin": _margin(values, owners),
            }
    return report | {"verdict": _verdict(report["change"])}


def _margin(values: NDArray[Any], owners: NDArray[np.intp]) -> float:
    """Half of a 95% interval. One person's queries succeed or fail together, so people are the sample."""
    residuals = np.bincount(owners, values - values.mean())
    freedom = len(residuals) - 1
    if not freedom:
        return 100.0
    error = np.sqrt(np.sum(residuals**2) * len(residuals) / freedom) / len(values)
    return round(min(float(stdtrit(freedom, 0.975) * error), 100.0), 2)


def _verdict(change: dict[str, float]) -> str:
    """Led by mAP, which uses every right answer and so is the steadier of the two."""
    if change["map"] <= 0 or change["rank1"] < -change["rank1_margin"]:
        return NO_BETTER
    return BETTER if change["map"] > change["map_margin"] and change["rank1"] >= 0 else UNCLEAR


def table(report: dict[str, Any]) -> list[tuple[str, str, str]]:
    """The rows before, after and change of a `compare`, each with rank-1 and mAP."""

    def cell(row: str, name: str) -> str:
        sign = "+" if row == "change" else ""
        return f"{report[row][name]:{sign}.1f} ± {report[row][f'{name}_margin']:.1f}"

    return [(row, cell(row, "rank1"), cell(row, "map")) for row in ("before", "after", "change")]
