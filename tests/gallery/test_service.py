"""What a server needs of a gallery: pages, search by an entry, safe retries, and following a re-encoding."""

import numpy as np
import pytest
from sites import TINY, Mirror, random_codes, site, start_python

from reid_zoo import Gallery, ReidError
from reid_zoo.data.drawn import draw_people
from reid_zoo.data.images import read_image
from reid_zoo.gallery.adding import KeyReusedError
from reid_zoo.gallery.searching import NoSuchEntryError
from reid_zoo.gallery.session import ModelChangedError


@pytest.fixture(scope="module")
def crops(tmp_path_factory):
    return draw_people(tmp_path_factory.mktemp("drawn"), people=2, images=2)


@pytest.fixture
def gallery(place, tiny_model):
    return Gallery(place, tiny_model)


def test_pages_of_entries_neither_repeat_nor_skip_while_others_are_erased(gallery):
    gallery.add_codes(random_codes(900), gallery.fingerprint, camera=np.arange(900) % 3)
    seen = []
    while page := gallery.entries(limit=70, after=seen[-1] if seen else None, cameras="c1"):
        seen += [entry.id for entry in page]
        gallery.remove(page[-1].id)
    assert seen == list(range(2, 901, 3))
    assert gallery.entries(limit=0) == []
    assert [entry.id for entry in gallery.entries(limit=10**30, after=897)] == [898, 900]
    for mistake in ({"limit": -1}, {"after": "ann"}, {"after": 2**70}):
        with pytest.raises(ReidError):
            gallery.entries(**mistake)


def test_pages_of_people_are_sorted_whatever_their_names(gallery):
    long = random_codes(200).tobytes().hex()
    names = ["bob", "Zoë", "a\0b", "caf\udce9", "\U0001f600", "%s'; --", "\\x00", long + "b", long + "a"]
    gallery.add_codes(random_codes(11), gallery.fingerprint, [*names, "bob", None])
    seen = []
    while page := gallery.people(2, after=seen[-1] if seen else None):
        seen += page
    assert seen == gallery.people() == sorted(names)
    assert [gallery.people(1, after=name) for name in seen[:-1]] == [[name] for name in seen[1:]]
    assert gallery.entry_counts(1, after="b") == {"bob": 2}
    assert [gallery.entries(people=name)[0].person for name in names] == names


def test_sightings_come_in_order_of_time(gallery):
    times, cameras = [30, None, 10, 20, 10, 5], [1, 1, 1, 2, 1, 1]
    gallery.add_codes(random_codes(6), gallery.fingerprint, ["ann"] * 5 + ["bob"], cameras, time=times)

    def ids(*arguments, **filters):
        return [entry.id for entry in gallery.sightings(*arguments, **filters)]

    assert (ids("ann"), ids("ann", 2, 1)) == ([3, 5, 4, 1, 2], [5, 4])
    assert (ids("ann", cameras="c1", since=11), ids("cy"), ids(None)) == ([1], [], [])


def test_an_entry_is_searched_by_its_stored_code(gallery):
    codes, people, cameras = site(20, 2)
    gallery.add_codes(codes, gallery.fingerprint, people, cameras)
    for options in ({}, {"cameras": "c2", "per_person": True}, {"fair": False, "exact": False}):
        assert gallery.similar(6, 5, **options) == gallery.search_codes(codes[5], 5, **options)[0]
    gallery.remove(6)
    with pytest.raises(NoSuchEntryError, match="no entry 6"):
        gallery.similar(6)


def test_a_retried_add_adds_once_even_after_erasing_or_reencoding(gallery, crops, tiny_model):
    gallery.keep_crops, images = True, [crops[0], crops[1].read_bytes(), read_image(crops[2])]
    assert gallery.add(images, "ann", time=1, key="first") == [1, 2, 3]
    assert Gallery(gallery.path).add(images, "ann", time=2, key="first") == [1, 2, 3]
    assert gallery.add(images, "ann", key="second") == [4, 5, 6]
    assert [gallery.add_frame(crops[0], [(0, 0, 9, 9)], key="third") for _ in "12"] == [[7], [7]]
    gallery.remove(person="ann")
    gallery.reencode(Mirror(tiny_model))
    assert (gallery.add(images, "ann", key="first"), len(gallery)) == ([1, 2, 3], 1)


def test_a_key_that_was_used_for_something_else_is_refused(gallery, crops):
    gallery.add(crops[0], "ann", key="k")
    for image, person in ((crops[0], "bob"), (crops[2], "ann"), ([crops[0]] * 2, "ann")):
        with pytest.raises(KeyReusedError):
            gallery.add(image, person, key="k")
    with pytest.raises(ReidError, match="such as a UUID"):
        gallery.add(crops[0], key="")
    assert len(gallery) == 1


def test_processes_that_send_the_same_adds_at_once_add_them_once(place):
    script = """
import sys, numpy as np, reid_zoo
gallery = reid_zoo.Gallery(*sys.argv[1:])
print(flush=True), input()
print([gallery.add_codes(np.full(32, n, np.uint8), gallery.fingerprint, key=str(n))[0] for n in range(30)])
"""
    senders = [start_python(script, place, TINY, stdin=-1) for _ in "12"]
    for sender in senders:
        sender.stdout.readline()
    for sender in senders:
        print(file=sender.stdin, flush=True)
    assert [sender.communicate()[0].strip() for sender in senders] == [str(list(range(1, 31)))] * 2
    assert len(Gallery(place)) == 30


def test_an_open_gallery_follows_another_s_reencoding_but_refuses_former_codes(place, crops, tiny_model):
    class Negative(Mirror):
        bits = 256  # so that only the fingerprint tells its codes from the others

    former = Negative(tiny_model)
    galleries = [Gallery(place, former) for _ in range(5)]
    galleries[0].add(crops[:2], "ann")
    galleries[0].preload()
    Gallery(place).reencode(tiny_model)
    assert galleries[0].search(crops[1])[0][0].distance == 0
    assert galleries[1].add(crops[2]) == [3]
    assert galleries[2].identify(crops[0])[0].nearest.distance == 0
    assert galleries[3].index(crops[3]).added == 1
    assert galleries[4].similar(3)[0].id == 3

    gallery = galleries[0]
    assert gallery.model.fingerprint == tiny_model.fingerprint
    found = gallery.search_codes(gallery.model.encode(crops), 1, fingerprint=gallery.model.fingerprint)
    assert [(match.id, match.distance) for (match,) in found] == [(1, 0), (2, 0), (3, 0), (4, 0)]
    for stale in (
        lambda: gallery.search_codes(former.encode(crops)),
        lambda: gallery.add_codes(former.encode(crops), gallery.fingerprint),
        lambda: gallery.identify(crops[0], threshold=40),
    ):
        with pytest.raises(ModelChangedError):
            stale()
