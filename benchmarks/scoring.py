"""Scoring and re-ranking beside torchreid's, at the size of Market-1501.

    PYTHONPATH=deep-person-reid python benchmarks/scoring.py score|rerank|distractors [--features FILE.npz]

torchreid is loaded file by file, so PyTorch is not needed. Build its compiled scorer first, with
`python setup.py build_ext --inplace` in torchreid/metrics/rank_cylib. FILE.npz holds `query` and `gallery`
embeddings with their `_people` and `_cameras`; without it, people are clusters of random vectors.
"""

import argparse
import importlib.util
import resource
import sys
import time
from pathlib import Path

import numpy as np
from timing import median_seconds, report

from reid_zoo.codes import binarize, normalize
from reid_zoo.evaluation.metrics import Comparison, score, score_distances
from reid_zoo.evaluation.protocols import score_with_distractors
from reid_zoo.retrieval.distances import distances_between
from reid_zoo.retrieval.rerank import rerank

SIDES = ("query", "gallery")


def torchreid_file(pattern):
    package = importlib.util.find_spec("torchreid")
    path = package and next(Path(package.origin).parent.rglob(pattern), None)
    if not path:
        sys.exit(f"torchreid's {pattern} was not found; see this script's first lines")
    spec = importlib.util.spec_from_file_location(path.name.split(".")[0], path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def made_up(width=2048):
    random = np.random.default_rng(0)
    centres, mixing = random.normal(size=(750, 64)), random.normal(size=(64, width)).astype(np.float32)
    data = {}
    for side, count in zip(SIDES, (3368, 15913), strict=True):
        people = data[f"{side}_people"] = np.sort(random.integers(750, size=count))
        data[f"{side}_cameras"] = random.integers(6, size=count)
        data[side] = (centres[people] + random.normal(size=(count, 64))).astype(np.float32) @ mixing
    return data


def numbered(data, kind):
    """torchreid takes whole numbers only."""
    numbers = np.unique(np.concatenate([data[f"{side}_{kind}"] for side in SIDES]), return_inverse=True)[1]
    return np.split(numbers, [len(data["query"])])


def peak_gigabytes():
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return f"{peak / (2**30 if sys.platform == 'darwin' else 2**20):.2f}"


def compare_scoring(query, gallery, labels):
    peer = torchreid_file("rank_cy*.so").evaluate_cy
    matrix, codes = distances_between(query, gallery), (binarize(query), binarize(gallery))
    ours, (cmc, mean_ap) = score_distances(matrix, *labels), peer(matrix, *labels, 50)
    print(f"reid_zoo:  rank-1 {ours.rank1:.3f}, step mAP {ours.map_step:.3f}")
    print(f"torchreid: rank-1 {100 * cmc[0]:.3f}, step mAP {100 * mean_ap:.3f}")
    jobs = {
        "a distance matrix": (lambda: score_distances(matrix, *labels), lambda: peer(matrix, *labels, 50)),
        "floats, with distances": (
            lambda: score(query, gallery, *labels),
            lambda: peer(distances_between(query, gallery), *labels, 50),
        ),
        "codes, with distances": (
            lambda: score(*codes, *labels),
            lambda: peer(distances_between(*codes), *labels, 50),
        ),
    }
    times = {name: [median_seconds(job, repeats=3) for job in pair] for name, pair in jobs.items()}
    rows = [[name, f"{a:.2f}", f"{b:.2f}", f"{b / a:.1f}x"] for name, (a, b) in times.items()]
    report(["scoring", "reid_zoo s", "torchreid s", "ratio"], rows)


def compare_reranking(query, gallery, labels):
    """Peak memory only ever rises, so the leaner method goes first."""
    peer = torchreid_file("rerank.py").re_ranking

    def dense():
        pairs = (query, gallery), (query, query), (gallery, gallery)
        return peer(*(np.sqrt(distances_between(*pair).clip(0)) for pair in pairs))  # it squares them again

    codes = binarize(query), binarize(gallery)
    rerank(query[:50], gallery[:50]), rerank(codes[0][:300], codes[1][:300])  # compiles the kernels
    jobs = {
        "reid_zoo, codes": lambda: rerank(*codes),
        "reid_zoo, floats": lambda: rerank(query, gallery),
        "torchreid, floats": dense,
    }
    rows, seconds, results = [], [], []
    for name, job in jobs.items():
        start = time.perf_counter()
        results = [*results[-1:], job()]
        seconds.append(time.perf_counter() - start)
        peak = peak_gigabytes()
        scores = score_distances(results[-1], *labels)
        rows.append([name, f"{seconds[-1]:.1f}", peak, f"{scores.rank1:.2f}", f"{scores.map:.2f}"])
    rows = [[*row, f"{seconds[-1] / own:.1f}x"] for row, own in zip(rows, seconds, strict=True)]
    report(["re-ranking, with distances", "s", "peak GB", "rank-1", "mAP", "ratio"], rows)
    print(f"{np.mean(np.abs(results[0] - results[1]) < 1e-5):.4%} of the float distances agree to 1e-5")


def time_distractors(query, gallery, labels):
    """Random codes stand in for the 500,000 images, so this measures time and memory, never accuracy."""
    codes, random = (binarize(query), binarize(gallery)), np.random.default_rng(0)
    batches = (random.integers(256, size=(10_000, codes[0].shape[1]), dtype=np.uint8) for _ in range(50))
    rows, start = [], time.perf_counter()
    for count, scores in enumerate(score_with_distractors(Comparison.of(*codes, *labels), batches), 1):
        if count in (1, 10, 50):
            rows.append([f"{scores.gallery:,}", f"{time.perf_counter() - start:.1f}", peak_gigabytes()])
    report(["gallery", "s", "peak GB"], rows)


def main():
    jobs = {"score": compare_scoring, "rerank": compare_reranking, "distractors": time_distractors}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("job", choices=jobs)
    parser.add_argument("--features", type=Path)
    options = parser.parse_args()
    data = dict(np.load(options.features)) if options.features else made_up()
    labels = [*numbered(data, "people"), *numbered(data, "cameras")]
    query, gallery = (normalize(data.pop(side)) for side in SIDES)
    print(f"{len(query):,} queries, {len(gallery):,} gallery images, {query.shape[1]} dimensions")
    jobs[options.job](query, gallery, labels)


if __name__ == "__main__":
    main()
