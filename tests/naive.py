"""The protocols written the slow and obvious way, to check the fast ones against."""

import numpy as np


def labelled(seed, count=60, people=8, cameras=3, kind="codes"):
    """Features that resemble their person's, with labels. Codes have 16 bits, so ties abound."""
    random = np.random.default_rng(seed)
    who, where = random.integers(people, size=count), random.integers(cameras, size=count)
    centres = np.random.default_rng(0).normal(size=(people, 16))
    vectors = (centres[who] + 1.2 * random.normal(size=(count, 16))).astype(np.float32)
    return np.packbits(vectors > 0, axis=1) if kind == "codes" else vectors, who, where


def distances(query, gallery):
    if query.dtype == np.uint8:
        return np.unpackbits(query[:, None] ^ gallery, axis=2).sum(axis=2, dtype=int)
    query, gallery = (x / np.linalg.norm(x.astype(float), axis=1, keepdims=True) for x in (query, gallery))
    return 1 - query @ gallery.T


def walk(order, good, junk):
    """One query's first rank, official AP, step AP and INP, by walking down its ranking."""
    hits = rank = first = official = step = 0
    precision = 1
    for item in order:
        if junk[item]:
            continue
        rank, hits, before = rank + 1, hits + good[item], precision
        precision = hits / rank
        if good[item]:
            first, last = first or rank, precision
            official, step = official + (before + precision) / 2, step + precision
    return first, official / hits, step / hits, last


def score(matrix, good, junk):
    """`walk` for each query that has a right answer, as four arrays."""
    rows = [row for row in range(len(matrix)) if good[row].any()]
    return np.array([walk(np.argsort(matrix[r], kind="stable"), good[r], junk[r]) for r in rows]).T


def market_rules(query_people, gallery_people, query_cameras, gallery_cameras):
    same = query_people[:, None] == gallery_people
    junk = same & (query_cameras[:, None] == gallery_cameras) | (gallery_people == -1)
    return same & ~junk, junk


def rerank(query, gallery, k1, k2, weight):
    """Zhong et al.'s equations on a dense matrix and Python's sets."""
    features = np.concatenate([query, gallery])
    matrix = distances(features, features).astype(float)
    matrix /= matrix.max(axis=1, keepdims=True)
    order = np.argsort(matrix - np.eye(len(matrix)), axis=1, kind="stable")

    def reciprocal(p, k):
        return {q for q in order[p, : k + 1] if p in order[q, : k + 1]}

    vectors = np.zeros_like(matrix)
    for p in range(len(matrix)):
        core = reciprocal(p, k1)
        halves = [reciprocal(q, round(k1 / 2)) for q in core]
        members = list(core.union(*(half for half in halves if 3 * len(half & core) > 2 * len(half))))
        vectors[p, members] = np.exp(-matrix[p, members]) / np.exp(-matrix[p, members]).sum()
    vectors = vectors[order[:, :k2]].mean(axis=1)
    left, right = vectors[: len(query), None], vectors[len(query) :]
    jaccard = 1 - np.minimum(left, right).sum(axis=2) / np.maximum(left, right).sum(axis=2)
    return (1 - weight) * jaccard + weight * matrix[: len(query), len(query) :]
