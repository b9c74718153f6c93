"""Runs the jobs that a results file still lacks."""

import json
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from filelock import FileLock

from reid_zoo.data.records import Dataset
from reid_zoo.errors import ReidError, unknown_name
from reid_zoo.experiments.jobs import CUHK03_JOB, JOBS, SHORT_BUDGET, Bench
from reid_zoo.files import staged
from reid_zoo.resuming import require_same

logger = logging.getLogger(__name__)
RESULTS = "results.json"


def run_experiments(
    market: Dataset,
    out: Path,
    cuhk03: Dataset | None = None,
    only: Sequence[str] = (),
    budget: dict[str, Any] = SHORT_BUDGET,
) -> dict[str, Any]:
    """Return all results so far. Processes that run different jobs may share `out`."""
    for name in only:
        if name not in JOBS:
            raise unknown_name("job", name, JOBS)
    for data in (market, cuhk03):
        if data is not None and not (data.train and data.query):
            raise ReidError(
                f"{data.name} needs a split into train, query and gallery; `reid-zoo split` makes one"
            )
    out.mkdir(parents=True, exist_ok=True)
    results = _record(out, budget, {})
    for name in only or JOBS:
        data = cuhk03 if name == CUHK03_JOB else market
        if data is None:
            logger.info("Skipping %s, which needs --cuhk03.", name)
        elif name not in results["jobs"]:
            logger.info("Job %s", name)
            results = _record(out, budget, {name: JOBS[name](Bench(data, budget, out / "models" / name))})
    return results


def _record(out: Path, budget: dict[str, Any], jobs: dict[str, Any]) -> dict[str, Any]:
    path = out / RESULTS
    with FileLock(out / "results.lock"):
        results = json.loads(path.read_bytes()) if path.exists() else {"budget": budget, "jobs": {}}
        require_same(path, results, {"budget": budget})
        results["jobs"] |= jobs
        lines = ",\n".join(
            f"{json.dumps(name)}: {json.dumps(job)}" for name, job in sorted(results["jobs"].items())
        )
        with staged(path) as staging:
            staging.write_text(f'{{"budget": {json.dumps(budget)}, "jobs": {{\n{lines}\n}}}}\n')
    return results
