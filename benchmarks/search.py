"""HammingIndex beside FAISS: top-10 over 519,732 codes, the size of Market-1501 with its 500K distractors.

reid-zoo encode MARKET/query --out queries.npz
reid-zoo encode MARKET/bounding_box_test --out gallery.npz
python benchmarks/search.py queries.npz gallery.npz exact coarse hnsw ivf
"""

import argparse
import time
from functools import partial

import faiss
import numpy as np
from timing import median_seconds, report

from reid_zoo import HammingIndex

SIZE, K = 519_732, 10


def with_distractors(real, kind):
    """The real codes among others derived from them, since uniform random codes would flatter a shortlist.

    "blended" takes each bit from one of two real codes; "flipped" flips an eighth of the bits of one.
    """
    chance = np.random.default_rng(0)
    count = SIZE - len(real)

    def coin():
        return chance.integers(0, 256, (count, real.shape[1]), dtype=np.uint8)

    def parents():
        return real[chance.integers(len(real), size=count)]

    first = parents()
    derived = first ^ (coin() & ((first ^ parents()) if kind == "blended" else coin() & coin()))
    return chance.permutation(np.concatenate([real, derived]))


def built(index, codes):
    """The filled index, and the seconds that it took."""
    start = time.perf_counter()
    if not getattr(index, "is_trained", True):
        index.train(codes[:40_000])
    index.add(codes)
    return index, time.perf_counter() - start


def milliseconds(search, batches, repeats=3):
    """Per batch, with the batches in turn."""
    time.sleep(0.1)  # FAISS's idle threads spin for a while
    return 1e3 * median_seconds(lambda: [search(batch) for batch in batches], repeats) / len(batches)


def after_pauses(search, batches):
    """Milliseconds per batch, when all threads have had time to fall asleep before each."""
    times = []
    for batch in batches:
        time.sleep(0.002)
        start = time.perf_counter()
        search(batch)
        times.append(time.perf_counter() - start)
    return 1e3 * np.median(times)


def exact(queries, real):
    rows, full = [], with_distractors(real, "blended")
    for bits in (real.shape[1] * 8, 256):
        codes, asked = (np.ascontiguousarray(array[:, : bits // 8]) for array in (full, queries))
        ours, peer = built(HammingIndex(bits), codes)[0], built(faiss.IndexBinaryFlat(bits), codes)[0]
        in_a_loop = partial(milliseconds, repeats=1 if bits > 256 else 5)
        cases = {
            "1, in a loop": (in_a_loop, asked[:50, None]),
            "1, after a pause": (after_pauses, asked[:25, None]),
            "200": (in_a_loop, [asked[:200]]),
        }
        for name, (timer, batches) in cases.items():
            assert all((ours.search(batch, K)[0] == peer.search(batch, K)[0]).all() for batch in batches)
            searches = [partial(index.search, k=K) for index in (peer, ours)]
            theirs, mine = np.median(
                [[timer(search, batches) for search in searches] for _ in range(5)], axis=0
            )
            rows.append((bits, name, f"{theirs:.3g}", f"{mine:.3g}", f"{theirs / mine:.1f}x"))
        print(f"full ranking of one query at {bits} bits: {milliseconds(ours.rank, asked[:5, None]):.1f} ms")
    report(("bits", "queries", "FAISS flat, ms", "HammingIndex, ms", "speed"), rows)


def approximate(queries, real, kind, methods):
    """One query at a time. A result counts towards recall if it is as near as the true tenth."""
    codes, bits = with_distractors(real, kind), real.shape[1] * 8
    ours, our_seconds = built(HammingIndex(bits), codes)
    flat, flat_seconds = built(faiss.IndexBinaryFlat(bits), codes)
    tenth = ours.search(queries, K)[0][:, -1:]
    flat_ms = milliseconds(lambda query: flat.search(query, K), queries[:50, None])
    rows = [("FAISS flat", "1.000", f"{flat_ms:.2f}", "1.0x", f"{flat_seconds:.1f}", codes.nbytes // 10**6)]

    def measure(name, search, seconds, size):
        recall, ms = np.mean(search(queries)[0] <= tenth), milliseconds(search, queries[:200, None])
        rows.append(
            (name, f"{recall:.3f}", f"{ms:.2f}", f"{flat_ms / ms:.1f}x", f"{seconds:.1f}", size // 10**6)
        )
        return recall

    def widen(name, index, holder, setting, values):
        seconds, size = built(index, codes)[1], faiss.serialize_index_binary(index).nbytes
        for value in values:
            setattr(holder, setting, value)
            if (
                measure(f"FAISS {name}, {setting} {value}", lambda q: index.search(q, K), seconds, size)
                >= 0.99
            ):
                break

    measure("exact=False", lambda query: ours.search(query, K, exact=False), our_seconds, codes.nbytes)
    if "hnsw" in methods:
        graph = faiss.IndexBinaryHNSW(bits, 16)
        widen("HNSW16", graph, graph.hnsw, "efSearch", (32, 64, 128, 256, 512, 1024))
    if "ivf" in methods:
        lists = faiss.IndexBinaryIVF(faiss.IndexBinaryFlat(bits), bits, 1024)
        widen("IVF1024", lists, lists, "nprobe", (8, 16, 32, 64, 128))
    report((f"{kind} distractors", "recall@10", "ms", "speed", "build, s", "MB"), rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("queries")
    parser.add_argument("gallery")
    parser.add_argument("parts", nargs="+", choices=("exact", "coarse", "hnsw", "ivf"))
    options = parser.parse_args()
    queries, real = (np.load(path)["codes"] for path in (options.queries, options.gallery))
    queries = np.random.default_rng(0).permutation(queries)[:1000]
    if "exact" in options.parts:
        exact(queries, real)
    if set(options.parts) - {"exact"}:
        approximate(queries, real, "blended", options.parts)
    if "coarse" in options.parts:
        approximate(queries, real, "flipped", ())


if __name__ == "__main__":
    main()
