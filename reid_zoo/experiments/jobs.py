"""The experiments' units of work. A job trains at most one model, and returns named measurements."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from reid_zoo.codes import Embeddings, binarize
from reid_zoo.data.records import Dataset, Records, cameras_of, people_of, sources_of
from reid_zoo.data.splits import draw_test_sets
from reid_zoo.evaluation.features import pool_members, pool_records
from reid_zoo.evaluation.metrics import Comparison
from reid_zoo.evaluation.protocols import camera_matrices, score_classic
from reid_zoo.experiments import hashing
from reid_zoo.hamming.distances import hamming_distances, rank_by_distance
from reid_zoo.models.partitions import PARTITIONS
from reid_zoo.training.recipes import RECIPES
from reid_zoo.zoo.encoder import Encoder
from reid_zoo.zoo.registry import load

Results = dict[str, Any]
LENGTHS = (128, 256, 512, 1024, 2048)
GALLERY_SIZES = (19_732, 119_732, 219_732, 519_732)
HASHERS = {"SH": hashing.spectral, "LSH": hashing.lsh, "ITQ": hashing.itq}
PART_WEIGHTS = (0.25, 0.5, 2.0)
SHORT_BUDGET = {"epochs": 7, "frozen_stages": 2}


@dataclass(frozen=True)
class Bench:
    """What a job works with. `budget` changes the recipe of every trained row alike."""

    data: Dataset
    budget: dict[str, Any]
    folder: Path

    def train(self, recipe: str, changes: dict[str, Any]) -> Encoder:
        from reid_zoo.training.loop import train

        changed = RECIPES[recipe].changed({"held_out": 0, "validations": 1, **self.budget, **changes})
        return train(changed, [self.data], self.folder)

    def embed(self, model: Encoder) -> tuple[Embeddings, Embeddings]:
        return model.embed(sources_of(self.data.query)), model.embed(sources_of(self.data.gallery))

    def compare(self, query: Any, gallery: Any) -> Comparison:
        sides = (self.data.query, self.data.gallery)
        return Comparison.of(query, gallery, *map(people_of, sides), *map(cameras_of, sides))

    def score(self, query: Any, gallery: Any) -> list[float]:
        return _pair(self.compare(query, gallery).scores())

    def hand_drawn(self) -> Records:
        return pool_members(self.data.query, self.data.hand_drawn())

    def pooled(self, boxes: Records, embeddings: Embeddings, how: str) -> Embeddings:
        return pool_records(embeddings, boxes, self.data.query, how)


def _pair(scores: Any) -> list[float]:
    return [round(scores.rank1, 2), round(scores.map, 2)]


def trained_pdh(recipe: str, changes: dict[str, Any], bench: Bench) -> Results:
    return {"code": bench.score(*map(binarize, bench.embed(bench.train(recipe, changes))))}


def float_baseline(bench: Bench) -> Results:
    """Identity features of the whole image, as they are and hashed after training."""
    model = bench.train("pdh_entire", {"losses": {"identity": 1.0}})
    sides, training = bench.embed(model), model.embed(sources_of(bench.data.train))
    results = {"float": bench.score(*sides)}
    for name, fit in HASHERS.items():
        results |= {f"{name} {bits}": bench.score(*map(fit(training, bits), sides)) for bits in LENGTHS}
    return results


def shipped_pdh(bench: Bench) -> Results:
    model = load("pdh_overlap4")
    sides = query, gallery = bench.embed(model)
    results = {f"first {bits}": bench.score(*(binarize(x, bits) for x in sides)) for bits in LENGTHS}
    results |= {f"part {k + 1}": bench.score(*(binarize(x[:, k::4]) for x in sides)) for k in range(4)}
    boxes = bench.hand_drawn()
    embeddings = model.embed(sources_of(boxes))
    for how in ("mean", "max"):
        results[how] = bench.score(binarize(bench.pooled(boxes, embeddings, how)), binarize(gallery))
    return results | {"float": bench.score(query, gallery)}


def search_time(bench: Bench) -> Results:
    """Milliseconds to rank a whole gallery for one query. Copies of real embeddings fill it."""
    model, queries = load("pdh_overlap4"), sources_of(bench.data.query[:20])
    embeddings = model.embed(sources_of(bench.data.gallery[:2000]))
    extraction = _milliseconds(model.encode, queries)
    results: Results = {}
    for size in GALLERY_SIZES:
        floats = np.resize(embeddings, (size, model.bits))
        floats[:, 0] += np.linspace(0, 0.01, size, dtype=np.float32)  # equal distances would sort faster
        codes = binarize(floats)
        for name, distance, sort, probes in (
            ("float", floats.dot, np.argsort, embeddings[:5]),
            ("code", partial(hamming_distances, codes=codes), rank_by_distance, codes[:5, None]),
        ):
            distances = [distance(probe) for probe in probes]
            results[f"{name} {size}"] = [
                extraction,
                _milliseconds(distance, probes),
                _milliseconds(sort, distances),
            ]
    return results


def _milliseconds(job: Callable[[Any], Any], inputs: Any) -> float:
    times = []
    for item in inputs:
        start = time.perf_counter()
        job(item)
        times.append(time.perf_counter() - start)
    return round(1000 * float(np.median(times)), 2)


def _variants(features: Any) -> dict[str, Embeddings]:
    """DFBP's features under other weights than the model's own."""
    count = len(features.alpha)
    return {
        "body": features.fuse(eta=0, phi=1),
        "parts": features.fuse(eta=1, phi=0),
        "fused": features.fuse(eta=1, phi=1),
        "equal parts": features.fuse([1 / count] * count, eta=1, phi=0),
        "equal fused": features.fuse([1 / count] * count, eta=1, phi=1),
        **{f"eta {eta}": features.fuse(eta=eta, phi=1) for eta in PART_WEIGHTS},
    }


def _dfbp_sides(model: Encoder, *sides: Records) -> list[dict[str, Embeddings]]:
    from reid_zoo.zoo.dfbp_features import DfbpFeatures

    return list(map(_variants, DfbpFeatures.of_each(model.to_keras(), map(sources_of, sides))))


def shipped_dfbp(bench: Bench) -> Results:
    boxes = bench.hand_drawn()
    query, gallery, drawn = _dfbp_sides(load("dfbp"), bench.data.query, bench.data.gallery, boxes)
    results: Results = {name: bench.score(query[name], gallery[name]) for name in query}
    for name in ("body", "parts", "fused"):
        results[f"{name} multi"] = bench.score(bench.pooled(boxes, drawn[name], "mean"), gallery[name])
    matrices = camera_matrices(bench.compare(query["fused"], gallery["fused"]))
    means = [round(matrices.off_diagonal_mean(x) or 0, 2) for x in (matrices.rank1, matrices.map)]
    cells = np.stack([matrices.rank1, matrices.map], axis=-1).round(1).tolist()
    for source, row in zip(matrices.cameras, cells, strict=True):
        results |= {f"{source} {target}": cell for target, cell in zip(matrices.cameras, row, strict=True)}
    return results | {"camera pairs": means}


def trained_dfbp(subregions: int, bench: Bench) -> Results:
    body = {"name": "resnet18", "stages": 3}  # a light body, as these rows are about the parts
    model = bench.train("dfbp_resnet18", {"settings": {"subregions": subregions, "body_backbone": body}})
    query, gallery = _dfbp_sides(model, bench.data.query, bench.data.gallery)
    return {name: bench.score(query[name], gallery[name]) for name in ("equal parts", "equal fused")}


def dfbp_on_cuhk03(bench: Bench) -> Results:
    """The classic protocols, on ten sets of 100 of the people who are not trained on."""
    records = (*bench.data.query, *bench.data.gallery)
    (features,) = _dfbp_sides(bench.train("dfbp_resnet18", {}), records)
    labels = people_of(records), cameras_of(records)
    test_sets = draw_test_sets(labels[0], 100, 10, seed=0)
    return {
        f"{name} {shots}": _pair(
            score_classic(features[name], *labels, test_sets, single_shot=shots == "single")
        )
        for name in ("body", "parts", "fused")
        for shots in ("single", "multi")
    }


def _pdh(recipe: str = "pdh_overlap4", seed: int = 0, losses: Any = None, **settings: Any) -> Any:
    return partial(
        trained_pdh, recipe, {"seed": seed, "settings": settings, **({"losses": losses} if losses else {})}
    )


CUHK03_JOB, DFBP_JOB = "dfbp_cuhk03", "shipped_dfbp"
JOBS: dict[str, Callable[[Bench], Results]] = {
    "shipped_pdh": shipped_pdh,
    DFBP_JOB: shipped_dfbp,
    "search_time": search_time,
    **{name: _pdh(f"pdh_{name}") for name in PARTITIONS},
    **{f"overlap4_seed{seed}": _pdh(seed=seed) for seed in (1, 2)},
    **{f"entire_{bits}": _pdh("pdh_entire", bits_per_part=bits) for bits in LENGTHS if bits != 512},
    **{f"overlap4_{bits}": _pdh(bits_per_part=bits // 4) for bits in LENGTHS if bits != 2048},
    **{
        f"{name}_shared": _pdh(f"pdh_{name}", share_weights=True)
        for name in ("equal4", "unequal4", "overlap4")
    },
    **{f"triplet_{bits}": _pdh("pdh_paper", bits_per_part=bits // 4) for bits in (128, 2048)},
    **{
        f"identity_{bits}": _pdh(losses={"hash_identity": 1.0}, bits_per_part=bits // 4)
        for bits in (128, 2048)
    },
    "float": float_baseline,
    **{f"subregions{count}": partial(trained_dfbp, count) for count in (2, 3, 4)},
    CUHK03_JOB: dfbp_on_cuhk03,
}
