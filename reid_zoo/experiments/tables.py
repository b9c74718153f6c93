"""Markdown tables of the results, with the papers' figures beside ours. A cell is rank-1 / mAP."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from reid_zoo.experiments.jobs import CUHK03_JOB, DFBP_JOB, GALLERY_SIZES, HASHERS, LENGTHS, PART_WEIGHTS

# A cell is plain text, or (job, measurement) to look up.
Cell = str | tuple[str, str]
Table = Sequence[Sequence[Cell]]

_PARTITIONS = {
    "entire": "25.36 / 12.37",
    "equal3": "43.05 / 21.80",
    "equal4": "47.24 / 24.94",
    "equal5": "46.23 / 23.72",
    "unequal3": "36.72 / 18.56",
    "unequal4": "46.17 / 24.31",
    "overlap3": "47.36 / 25.47",
    "overlap4": "47.89 / 26.06",
}
_SHARED = {"equal4": "41.42 / 19.57", "unequal4": "33.97 / 16.13", "overlap4": "42.96 / 21.70"}
_PARTS = ("11.43 / 4.89", "19.12 / 8.35", "19.69 / 9.15", "5.70 / 2.76")
_BY_LENGTH = {
    "entire": "19.06/9.58 21.91/10.75 25.36/12.37 25.24/11.95 27.14/12.76",
    "PDH": "36.31/19.59 42.07/22.43 44.60/24.30 49.58/26.09 47.89/26.06",
    "SH": "34.35/16.26 36.08/19.50 39.86/21.75 42.65/23.28 44.23/23.73",
    "USPLH": "33.31/16.42 37.62/18.35 38.42/18.92 39.04/18.84 39.93/18.82",
    "SpH": "35.33/16.65 37.96/19.99 41.38/22.56 44.26/24.04 44.62/24.54",
    "DSH": "33.11/16.17 38.09/19.21 41.95/21.22 43.50/22.15 44.86/22.70",
    "KSH": "41.33/20.62 43.55/23.40 44.23/24.41 45.27/24.90 46.13/25.01",
    "SDH": "35.69/17.82 39.01/20.59 40.41/21.93 41.81/22.28 43.56/23.19",
    "Zhang et al.": "15.50/8.50 18.38/9.48 22.24/11.07 21.91/10.47 23.43/11.29",
    "Lin et al.": "8.91/4.89 18.65/10.01 28.98/16.39 41.12/24.14 49.79/30.29",
}
_TIMES = {
    ("float", 19_732): "8.3 / 97.9 / 3.5",
    ("float", 519_732): "8.3 / 2470.8 / 134.5",
    ("code", 19_732): "32.8 / 0.98 / 0.83",
    ("code", 519_732): "32.8 / 26.2 / 16.8",
}
_FEATURES = ("body", "parts", "fused")
_CAMERAS = [f"c{number}" for number in range(1, 7)]


def _code(job: str) -> Cell:
    return job, "code"


def _paper(method: str, label: str) -> list[Cell]:
    return [label, *(cell.replace("/", " / ") for cell in _BY_LENGTH[method].split())]


def _pdh_tables() -> Iterator[tuple[str, Table]]:
    lengths = ["Bits", *map(str, LENGTHS)]
    seeds = ("overlap4", "overlap4_seed1", "overlap4_seed2")
    yield "Noise", [["Seed", "0", "1", "2"], ["overlap4", *map(_code, seeds)]]
    partitions = [[name, _code(name), paper] for name, paper in _PARTITIONS.items()]
    yield "Partitions and number of parts", [["512 bits a part", "Ours", "Paper"], *partitions]
    yield (
        "Code length",
        [
            lengths,
            ["entire", *(_code("entire" if n == 512 else f"entire_{n}") for n in LENGTHS)],
            _paper("entire", "entire, paper"),
            ["overlap4", *(_code("overlap4" if n == 2048 else f"overlap4_{n}") for n in LENGTHS)],
            _paper("PDH", "overlap4, paper"),
            ["prefix of the shipped model", *(("shipped_pdh", f"first {n}") for n in LENGTHS)],
        ],
    )
    shared = [[n, _code(n), _code(f"{n}_shared"), _PARTITIONS[n], paper] for n, paper in _SHARED.items()]
    yield "Shared weights", [["Partition", "Unshared", "Shared", "Unshared, paper", "Shared, paper"], *shared]
    parts: list[list[Cell]] = [
        [str(k), ("shipped_pdh", f"part {k}"), paper] for k, paper in enumerate(_PARTS, 1)
    ]
    whole: list[Cell] = [("shipped_pdh", "first 2048"), _PARTITIONS["overlap4"]]
    yield "Each part alone", [["Part", "Shipped model", "Paper"], *parts, ["all", *whole]]
    yield (
        "Query pooling",
        [
            ["Query", "Shipped model", "Paper"],
            ["single", *whole],
            ["mean", ("shipped_pdh", "mean"), "56.80 / 31.67"],
            ["max", ("shipped_pdh", "max"), "53.83 / 30.40"],
        ],
    )
    yield (
        "Losses",
        [
            ["Loss, on overlap4", "128 bits", "2048 bits", "128 bits, paper", "2048 bits, paper"],
            ["unmined triplet-hash", _code("triplet_128"), _code("triplet_2048"), "36.31 / 19.59", whole[1]],
            [
                "identity on the hash layer",
                _code("identity_128"),
                _code("identity_2048"),
                "8.91 / 4.89",
                "49.55 / 28.25",
            ],
            ["the whole recipe", _code("overlap4_128"), _code("overlap4"), "", ""],
        ],
    )
    hashed: list[list[Cell]] = [[name, *(("float", f"{name} {n}") for n in LENGTHS)] for name in HASHERS]
    yield (
        "Hashing after training",
        [
            lengths,
            ["float features, unhashed", "", "", "", "", ("float", "float")],
            *hashed,
            _paper("SH", "SH, paper"),
            *(_paper(name, f"{name}, paper, not rerun") for name in list(_BY_LENGTH)[3:]),
        ],
    )
    times: list[list[Cell]] = [
        [f"{size:,}", kind, ("search_time", f"{kind} {size}"), _TIMES.get((kind, size), "")]
        for kind in ("float", "code")
        for size in GALLERY_SIZES
    ]
    yield (
        "Gallery size against time",
        [["Gallery", "Feature", "Extraction / distance / sort, ms", "Paper"], *times],
    )


def _dfbp_tables() -> Iterator[tuple[str, Table]]:
    job, paper = DFBP_JOB, {"fused": ["81.71 / 60.86", "87.01 / 72.21"]}
    header = ["Feature", "Single query", "Multi-query", "Single, paper", "Multi, paper"]
    rows: list[list[Cell]] = [[n, (job, n), (job, f"{n} multi"), *paper.get(n, ["", ""])] for n in _FEATURES]
    yield "Body, parts and fused", [header, *rows]
    rows = [
        [n, (CUHK03_JOB, f"{n} single"), (CUHK03_JOB, f"{n} multi"), "75.9 / 79.9" if n == "fused" else ""]
        for n in _FEATURES
    ]
    yield "CUHK03", [["Feature", "Single-shot", "Multi-shot", "Single-shot, paper"], *rows]
    rows = [[source, *((job, f"{source} {target}") for target in _CAMERAS)] for source in _CAMERAS]
    yield "Camera pairs", [["Query \\ target", *_CAMERAS], *rows]
    yield "Mean of the camera pairs", [["Ours", "Paper"], [(job, "camera pairs"), "56.93 / 50.17"]]
    rows = [[str(n), (f"subregions{n}", "equal parts"), (f"subregions{n}", "equal fused")] for n in (2, 3, 4)]
    yield "Number of subregions", [["Subregions, equal sum", "Parts", "Fused"], *rows]
    rows = [
        ["0.5, 0.3, 0.2", (job, "parts"), (job, "fused")],
        ["equal", (job, "equal parts"), (job, "equal fused")],
    ]
    yield "Weighted against equal sums", [["Alpha", "Parts", "Fused"], *rows]
    etas = dict(sorted({0.0: "body", 1.0: "fused", **{eta: f"eta {eta}" for eta in PART_WEIGHTS}}.items()))
    yield (
        "Eta and phi",
        [["Eta, with phi 1", *(f"{eta:g}" for eta in etas)], ["fused", *((job, n) for n in etas.values())]],
    )


def render_tables(results: dict[str, Any]) -> dict[str, str]:
    """Each table by its title. A job that has not run shows as such."""

    def text(cell: Cell) -> str:
        if isinstance(cell, str):
            return cell
        values = results["jobs"].get(cell[0], {}).get(cell[1])
        return "not run" if values is None else " / ".join(f"{value:.1f}" for value in values)

    tables = {}
    for title, (header, *rows) in (*_pdh_tables(), *_dfbp_tables()):
        lines = (header, ["---"] * len(header), *rows)
        tables[title] = "\n".join(f"| {' | '.join(map(text, line))} |" for line in lines)
    return tables


def refresh_page(page: str, results: dict[str, Any]) -> str:
    """The Markdown page with the table after each `<!-- TITLE -->` line made anew."""
    tables = render_tables(results)
    return re.sub(
        r"<!-- (.+) -->\n(?:\|.*\n)*", lambda match: f"<!-- {match[1]} -->\n{tables[match[1]]}\n", page
    )
