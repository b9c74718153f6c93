"""Exact and fast search in a PostgreSQL gallery of made-up people, whose codes cluster as real ones do.

python benchmarks/postgresql.py URL real.npz [--embed MARKET/bounding_box_test] [--size 1000000]

`--embed` first writes real.npz: the `embeddings`, `people` and `cameras` of the first 240 people in a folder.
A made-up person is a random mixture of their mean embeddings. Each of 20 images adds to that how one real
image differs from its person's mean, and takes its camera. The gallery at URL stays for the next run.
"""

import argparse
import time
from collections import defaultdict

import numpy as np
from timing import median_seconds, report

from reid_zoo import Gallery, ImageEncoder, load
from reid_zoo.codes import binarize
from reid_zoo.errors import ImageError
from reid_zoo.retrieval.labelling import list_files

IMAGES, PEOPLE_AT_ONCE, K = 20, 1000, 10
SEARCHES = {
    "fair order": {},
    "plain order": {"fair": False},
    "one camera": {"cameras": "c1"},
    "1% of the time span": {"until": 1},
}


class Population(ImageEncoder):
    """Makes codes up, and stands in for their model."""

    name, bits, fingerprint = "made-up people", 0, "0" * 64

    def __init__(self, path):
        with np.load(path) as real:
            vectors, self.cameras = real["embeddings"], real["cameras"]
            people = np.unique(real["people"], return_inverse=True)[1]
        means = np.array([vectors[people == person].mean(axis=0) for person in range(people.max() + 1)])
        self.centre, self.bits = means.mean(axis=0), vectors.shape[1]
        self.looks, self.differences = (means - self.centre) / len(means) ** 0.5, vectors - means[people]

    def embed_each(self, sources, cameras):
        return (ImageError("made-up people have codes but no images") for _ in sources)

    def draw(self, batch, people, seed):
        """Codes and cameras, one for each of these people of a batch."""
        mixtures = np.random.default_rng(batch).standard_normal((PEOPLE_AT_ONCE, len(self.looks)), np.float32)
        real = np.random.default_rng([batch, seed]).integers(len(self.differences), size=len(people))
        return binarize((self.centre + mixtures @ self.looks)[people] + self.differences[real]), self.cameras[
            real
        ]


def embed(folder, path):
    files = list_files([folder])
    chosen = sorted({file.person for file in files if file.person})[:240]
    images, people, cameras = zip(
        *((f.path, f.person, f.camera) for f in files if f.person in chosen), strict=True
    )
    np.savez(path, embeddings=load().embed(images), people=people, cameras=cameras)


def grow(gallery, population, size):
    step = IMAGES * PEOPLE_AT_ONCE
    for batch in range(len(gallery) // step, size // step):
        people = np.random.default_rng(batch).permutation(step) // IMAGES
        codes, cameras = population.draw(batch, people, seed=1)
        names = [f"p{batch}-{person}" for person in people]
        gallery.add_codes(codes, gallery.fingerprint, names, cameras, time=np.arange(step) % 100)


def compare(gallery, queries, options):
    """The two searches take turns. A result counts if the exact search has it too, or ends as far away."""
    seconds, hits = defaultdict(list), []
    for query in queries:
        found = {}
        for exact in (True, False):
            start = time.perf_counter()
            (found[exact],) = gallery.search_codes(query, K, exact=exact, **options)
            seconds[exact].append(time.perf_counter() - start)
        last = found[True][-1]
        hits += [
            m in found[True] or (m.distance, m.camera) == (last.distance, last.camera) for m in found[False]
        ]
    slow, fast = np.median(seconds[True]), np.median(seconds[False])
    recall = sum(hits) / (K * len(queries))
    return len(queries), f"{recall:.3f}", f"{slow * 1e3:.0f}", f"{fast * 1e3:.1f}", f"{slow / fast:.1f}x"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("url")
    parser.add_argument("real")
    parser.add_argument("--embed")
    parser.add_argument("--size", type=int, default=1_000_000, help="a multiple of 20,000")
    parser.add_argument("--queries", type=int, default=200, help="a quarter as many have a filter")
    options = parser.parse_args()
    if options.embed:
        embed(options.embed, options.real)
    population = Population(options.real)
    gallery = Gallery(options.url, population)
    start = time.perf_counter()
    grow(gallery, population, options.size)
    grown = time.perf_counter()
    gallery.preload(exact=False)
    indexed = time.perf_counter()
    print(f"{len(gallery):,} entries: added in {grown - start:.0f} s, indexed in {indexed - grown:.0f} s")
    queries, _ = population.draw(0, np.arange(options.queries), seed=2)  # new images of known people
    rows = [
        (name, *compare(gallery, queries if "order" in name else queries[::4], search))
        for name, search in SEARCHES.items()
    ]
    report(("search", "queries", "recall@10", "exact, ms", "fast, ms", "speed"), rows)
    added, fresh = [], iter(queries)
    add = median_seconds(
        lambda: added.extend(gallery.add_codes(next(fresh), gallery.fingerprint, "new", "c1")), 11
    )
    gallery.remove(added)
    print(
        f"Adding one code takes {add * 1e3:.1f} ms. The tables take {gallery.info()['bytes'] / 1e6:,.0f} MB."
    )


if __name__ == "__main__":
    main()
