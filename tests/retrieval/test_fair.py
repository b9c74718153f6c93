import numpy as np
import pytest
from sites import bit_distances, random_codes, site

from reid_zoo import Gallery
from reid_zoo.gallery.sqlite import chunks, search
from reid_zoo.retrieval.fair import SAMPLE, FairRanking


@pytest.fixture
def gallery(tmp_path, tiny_model):
    return Gallery(tmp_path / "g", tiny_model)


def test_the_right_person_outranks_strangers_under_the_querys_camera(gallery):
    codes, people, cameras = site(200, 2, bias=1)
    held = (cameras == "c2") | (people >= 100)
    gallery.add_codes(codes[held], gallery.fingerprint, people[held], cameras[held])

    def rank1(**options):
        found = gallery.search_codes(codes[~held], 1, **options)
        return np.mean([int(match.person) for (match,) in found] == people[~held])

    assert rank1() > rank1(fair=False) + 0.5
    assert all(match.distance == 0 for (match,) in gallery.search_codes(codes[held], 1))


def test_a_camera_with_a_few_entries_neither_jumps_ahead_nor_hides_them(gallery):
    codes, people, _ = site(100, 3, bias=0)
    cameras = np.where(people == 0, "rare", np.where(people == 1, None, "busy"))
    cameras[[20, 40]] = "one", "another"
    asked = np.arange(len(codes)) % 6 == 0
    gallery.add_codes(codes[~asked], gallery.fingerprint, people[~asked], cameras[~asked])
    assert [int(match.person) for (match,) in gallery.search_codes(codes[asked], 1)] == list(range(100))


def test_a_camera_that_has_seen_one_person_still_yields_them(gallery):
    (codes, people, cameras), (lone, _, _) = site(100, 2, bias=0.3), site(1, 110, bias=0.3, seed=5)
    gallery.add_codes(codes, gallery.fingerprint, people, cameras)
    gallery.add_codes(lone[:100], gallery.fingerprint, "lone", "desk")
    assert {match.person for (match,) in gallery.search_codes(lone[100:110], 1)} == {"lone"}


@pytest.mark.parametrize("way", ["file", "file, by the kernels", "memory"])
def test_every_way_of_searching_gives_one_order_with_hamming_distances(gallery, way, monkeypatch):
    monkeypatch.setattr(chunks, "_SLAB_CHUNKS", 2)
    if way == "file, by the kernels":
        monkeypatch.setattr(search, "_WORTH_A_KERNEL", -1)
    codes, _, cameras = site(150, 5, bias=1)
    gallery.preload()
    for part in np.array_split(np.arange(len(codes)), 3):
        gallery.add_codes(codes[part], gallery.fingerprint, camera=cameras[part])
        gallery.search_codes(codes[0])
    ranking = FairRanking().extend(np.arange(len(codes)) + 1, cameras, codes.__getitem__)
    distances = bit_distances(codes[::100], codes)
    weighted = ranking.distances(codes[::100], codes) * (distances > 0)
    for filters, mask in (({}, cameras != ""), ({"cameras": "c2"}, cameras == "c2")):
        if way != "memory":
            gallery.close()
        for row, matches in enumerate(gallery.search_codes(codes[::100], 30, **filters)):
            best = np.flatnonzero(mask)[np.argsort(weighted[row, mask], kind="stable")[:30]]
            assert [(m.id - 1, m.distance) for m in matches] == list(
                zip(best, distances[row, best], strict=True)
            )


def test_the_sample_is_bounded_and_spread_over_each_camera():
    ids = np.arange(1, 60_001)
    sample = FairRanking().extend(ids, np.where(ids < 5, 9, ids % 6), random_codes(len(ids)).__getitem__)
    sizes = np.bincount(sample.groups[sample.places])
    assert sizes[6] == 4
    assert (abs(sizes[:6] - SAMPLE) < 10).all()
    assert abs(sample.places.mean() - 30_000) < 1000


@pytest.mark.parametrize("count", [4, 6])
def test_a_camera_that_has_seen_two_or_three_people_does_not_hide_them(count):
    right = []
    for seed in range(10):
        codes, people, cameras = site(count, 12, bias=0.5, seed=seed)
        held = cameras == np.where(people % 2, "c1", "c2")
        ranking = FairRanking().extend(np.flatnonzero(held), cameras[held], codes[held].__getitem__)
        right += [people[held][ranking.distances(codes[~held], codes[held]).argmin(axis=1)] == people[~held]]
    assert np.mean(right) > 0.95
