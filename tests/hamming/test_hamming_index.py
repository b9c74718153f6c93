import os
from concurrent.futures import ThreadPoolExecutor

import faiss
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sites import bit_distances, crowd, random_codes, run_python

from reid_zoo import HammingIndex, ReidError
from reid_zoo.hamming import index as index_module
from reid_zoo.hamming import scanning
from reid_zoo.hamming.distances import MAX_WEIGHT, Weights, hamming_distances, rank_by_distance
from reid_zoo.hamming.layout import NO_DISTANCE


def filled(codes, **options):
    index = HammingIndex(codes.shape[1] * 8, **options)
    index.add(codes)
    return index


@pytest.fixture(autouse=True, scope="module")
def treat_small_jobs_as_large_ones():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(index_module, "_WORDS_PER_THREAD", 1)
        patch.setattr(scanning, "_SLICED_CODES", 1)
        yield


@pytest.mark.parametrize("bits", [8, 72, 256, 328, 2048, 8128, 8192])
@pytest.mark.parametrize("queries", [1, 40])
def test_distances_equal_those_of_faiss(bits, queries):
    codes, _ = crowd(500, 8, bits)
    peer = faiss.IndexBinaryFlat(bits)
    peer.add(codes)
    distances, ids = filled(codes).search(codes[:queries], 10)
    assert (distances == peer.search(codes[:queries], 10)[0]).all()
    assert (distances.dtype, ids.dtype) == (np.int32, np.int64)


@pytest.mark.parametrize(
    ("queries", "k", "exact"), [(2, 10, True), (40, 10, True), (3, 900, True), (40, 5, False)]
)
@pytest.mark.parametrize("groups", [1, 3, 700])
def test_weights_change_the_order_and_not_the_distances(queries, k, exact, groups):
    chance, (codes, _) = np.random.default_rng(0), crowd(500, 8, 512)
    index, allowed = HammingIndex(512, threads=2), chance.random(len(codes)) < 0.8
    for batch in np.array_split(codes, 3):
        index.add(batch)
    weights = Weights(chance.integers(0, groups, len(codes)), chance.integers(1, 5, (queries, groups)) * 999)
    distances, ids = index.search(codes[:queries], k, exact, allowed=allowed, weights=weights)
    truth = bit_distances(codes[:queries], codes)
    order = np.argsort(np.where(allowed, truth * weights.factors[:, weights.groups], np.inf), kind="stable")
    assert (ids == order[:, :k]).all()
    assert (distances == np.take_along_axis(truth, ids, axis=1)).all()


@pytest.mark.parametrize(
    ("groups", "factors"),
    [([0], [[1]]), ([0, 1], [[1]]), ([0, -1], [[1]]), ([0, 0], [[0]]), ([0, 0], [[MAX_WEIGHT + 1]])],
)
def test_weights_that_do_not_fit_are_refused(groups, factors):
    with pytest.raises(ReidError, match="factor"):
        filled(random_codes(2)).search(random_codes(1), weights=Weights(groups, factors))


@given(
    width=st.integers(1, 40),
    batches=st.lists(st.integers(0, 1100), max_size=4),
    queries=st.sampled_from([0, 1, 3, 17]),
    k=st.sampled_from([1, 10, 300, 700, 5000]),
    density=st.sampled_from([0, 0.02, 0.5, 1]),
    share=st.sampled_from([None, 0, 0.01, 0.7]),
    threads=st.integers(1, 3),
)
def test_search_equals_a_stable_sort(width, batches, queries, k, density, share, threads):
    chance = np.random.default_rng(0)
    codes = np.packbits(chance.random((sum(batches), width * 8)) < density, axis=1)
    asked = np.packbits(chance.random((queries, width * 8)) < np.linspace(0, 1, queries)[:, None], axis=1)
    allowed = None if share is None else chance.random(len(codes)) < share
    index = HammingIndex(width * 8, threads)
    for batch in np.split(codes, np.cumsum(batches, dtype=int)):
        index.add(batch)
    distances, ids = index.search(asked, k, allowed=allowed)
    running = np.arange(len(codes)) if allowed is None else np.flatnonzero(allowed)
    truth = bit_distances(asked, codes[running])
    order = np.argsort(truth, axis=1, kind="stable")[:, :k]
    found = order.shape[1]
    assert ids.shape == distances.shape == (queries, k)
    assert (ids[:, :found] == running[order]).all()
    assert (distances[:, :found] == np.take_along_axis(truth, order, axis=1)).all()
    assert (ids[:, found:] == -1).all()
    assert (distances[:, found:] == NO_DISTANCE).all()
    assert (index.reconstruct(np.arange(len(codes))) == codes).all()


@pytest.mark.parametrize("queries", [1, 12])
def test_the_opposite_code_and_sparse_codes_are_found(queries):
    codes = np.full((1500, 256), 255, np.uint8)
    codes[1400, 0] = 254
    for query, best in ((0, 2047), (255, 0)):
        distances, ids = filled(codes, threads=1).search(np.full((queries, 256), query, np.uint8), 2)
        assert (distances[:, 0] == best).all()
        assert (ids == ([1400, 0] if query == 0 else [0, 1])).all()


@pytest.mark.parametrize("threads", [1, 2, 5])
@pytest.mark.parametrize("queries", [1, 3, 12])
def test_threads_cover_every_stretch_once_and_keep_ties_in_order(threads, queries):
    codes = random_codes(300_001, 16)
    index = filled(codes[:200_000], threads=threads)
    index.add(codes[200_000:])  # the second run has unused blocks
    truth = bit_distances(codes[-queries:], codes)
    order = np.argsort(truth, axis=1, kind="stable")
    assert (index.search(codes[-queries:], 2000)[1] == order[:, :2000]).all()
    assert (index.rank(codes[-queries:])[1] == order).all()


def test_an_empty_index_answers_as_faiss_does():
    query = random_codes(1, 64)
    assert np.array_equal(HammingIndex(64).search(query, 3), faiss.IndexBinaryFlat(64).search(query, 3))


def test_full_rankings_are_stable():
    codes = random_codes(3000, 24)
    truth = bit_distances(codes[:5], codes)
    order = np.argsort(truth, axis=1, kind="stable")
    assert (rank_by_distance(truth) == order).all()
    distances, ids = filled(codes).rank(codes[:5])
    assert (ids == order).all()
    assert (distances == np.sort(truth, axis=1)).all()


@pytest.mark.parametrize("queries", [2, 300])
def test_all_distances_agree_with_and_without_the_kernel(queries):
    codes = random_codes(2000, 200)
    assert (hamming_distances(codes[:queries], codes) == bit_distances(codes[:queries], codes)).all()


@pytest.mark.parametrize("queries", [1, 50])
def test_coarse_search_rescores_the_best_prefixes(queries):
    codes, _ = crowd(800, 5, 1024)
    allowed = np.arange(len(codes)) % 3 > 0
    distances, ids = filled(codes).search(
        codes[:queries], 5, False, allowed=allowed, prefix_bits=64, shortlist=50
    )
    prefixes = np.where(allowed, bit_distances(codes[:queries, :8], codes[:, :8]), 999)
    full = bit_distances(codes[:queries], codes)
    for row, shortlist in enumerate(np.argsort(prefixes, axis=1, kind="stable")[:, :50]):
        assert (
            list(zip(distances[row], ids[row], strict=True))
            == sorted((full[row, i], i) for i in shortlist)[:5]
        )


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: HammingIndex(12), "multiple of 8"),
        (lambda: HammingIndex(64).add(np.zeros((2, 64), np.uint8)), r"uint8 \[N, 8\]"),
        (lambda: HammingIndex(64).search(np.zeros((2, 8), np.float32)), "not float32"),
        (lambda: HammingIndex(64).search(random_codes(1, 64), 0), "at least 1"),
        (lambda: filled(random_codes(5)).search(random_codes(1), allowed=[True]), "5 booleans"),
        (lambda: filled(random_codes(5)).reconstruct([5]), "below the index's size"),
        (lambda: rank_by_distance(np.array([[-1, 2]])), "between 0 and"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(ReidError, match=message):
        mistake()


def test_threads_search_while_others_add():
    codes = random_codes(20_000)
    index = filled(codes[:2000])

    def job(number):
        index.add(codes[2000 + number * 450 : 2450 + number * 450])
        return index.search(codes[number], 1)[1].item()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(job, range(40))) == list(range(40))
    assert sorted(map(bytes, index.reconstruct(np.arange(len(index))))) == sorted(map(bytes, codes))


@pytest.mark.parametrize("queries", [1, 20])
@pytest.mark.parametrize("cores", [1, 4])
def test_a_stream_gives_what_an_index_gives(queries, cores, monkeypatch):
    monkeypatch.setattr(scanning, "core_count", lambda: cores)
    chance, codes = np.random.default_rng(0), random_codes(5000, 72)
    allowed = chance.random(len(codes)) < 0.5
    weights = Weights(chance.integers(0, 3, len(codes), np.int32), chance.integers(1, 4, (queries, 3)))
    slabs = (np.array_split(slab, 3) for slab in np.array_split(codes, 7))
    found = scanning.search_stream(slabs, len(codes), codes[:queries], 30, allowed, weights)
    assert np.array_equal(found, filled(codes).search(codes[:queries], 30, allowed=allowed, weights=weights))


def test_kernels_are_cached_to_run_without_numba_and_survive_damage_and_a_fork(tmp_path):
    script = """
import os, signal, sys, numpy as np, reid_zoo
index = reid_zoo.HammingIndex(2048, threads=2)
codes = np.random.default_rng(0).integers(0, 256, (50_000, 256), dtype=np.uint8)
index.add(codes)
index.search(codes[7])
if not os.fork():
    signal.alarm(60)
    print(index.search(codes[49_000])[1][0, 0], "numba" in sys.modules, flush=True)
    os._exit(0)
os.wait()
"""
    environment = os.environ | {"REID_ZOO_CACHE": str(tmp_path)}
    assert run_python(script, env=environment) == "49000 True\n"
    (damaged,) = tmp_path.rglob("plain.fill_blocks*")
    damaged.write_bytes(damaged.read_bytes()[:-100])
    assert run_python(script, env=environment) == "49000 True\n"
    assert run_python(script, env=environment) == "49000 False\n"


def test_a_processor_without_avx512_and_a_cache_gives_the_same_results(tmp_path):
    script = """
import faiss, numpy as np, reid_zoo
codes = np.random.default_rng(0).integers(0, 256, (20_000, 72), dtype=np.uint8)
ours, peer = reid_zoo.HammingIndex(576), faiss.IndexBinaryFlat(576)
ours.add(codes), peer.add(codes)
print((ours.search(codes[:30], 10)[0] == peer.search(codes[:30], 10)[0]).all())
"""
    (tmp_path / "file").touch()  # in the way even of root
    environment = os.environ | {"NUMBA_CPU_NAME": "generic", "REID_ZOO_CACHE": str(tmp_path / "file")}
    assert run_python(script, env=environment) == "True\n"
