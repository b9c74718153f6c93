import shutil
from datetime import UTC, datetime
from pathlib import Path

import pytest
from sites import random_codes

from reid_zoo import Gallery, ReidError
from reid_zoo.data.drawn import draw_people
from reid_zoo.gallery import copying
from reid_zoo.gallery.indexing import IndexReport


def everything(gallery):
    entries, facts = gallery.entries(), gallery.info() | {"path": None, "bytes": None}
    pictures = [gallery.picture(entry.id) for entry in entries[:20]]
    return entries, facts, pictures, gallery.similar(entries[0].id, 9999), gallery.model.files()


def test_a_gallery_is_copied_there_and_back_whole(place, tmp_path, tiny_model):
    crops = draw_people(tmp_path / "people", people=6, images=4)
    first = Gallery(tmp_path / "first", tiny_model, keep_crops=True)
    first.index(tmp_path / "people")
    first.calibrate()
    first.label("Zoë", people="p001")
    first.add_frame(crops[0], [(1, 2, 30, 80)], "a\0b", time=5, key="frame")
    between = datetime.now(UTC)
    first.add_codes(random_codes(1300), first.fingerprint, source="caf\udce9")
    first.remove([5, 1325])

    there = first.copy(place)
    back = there.copy(tmp_path / "back")
    assert everything(first) == everything(there) == everything(back)
    for copy in (there, back):
        assert copy.index(tmp_path / "people") == IndexReport(unchanged=23, erased=1)
        assert copy.add_frame(crops[0], [(1, 2, 30, 80)], "a\0b", key="frame") == [25]
        assert copy.remove(before=between, dry_run=True) == 24
        assert copy.add(crops[0]) == [1326]


def test_a_gallery_of_format_1_is_copied_whole_and_left_as_it_is(place, tmp_path):
    stored = Path(__file__).parents[1] / "fixtures/gallery_format1_indexed.sqlite"
    old = Gallery(shutil.copy(stored, tmp_path))
    assert everything(old.copy(place)) == everything(old)
    assert old.path.read_bytes() == stored.read_bytes()


def test_a_copy_is_all_or_nothing_and_overwrites_nothing(place, tmp_path, tiny_model, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    gallery = Gallery(tmp_path / "first", tiny_model)
    gallery.add_codes(random_codes(3), gallery.fingerprint)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(copying, "track", interrupt)
        gallery.copy(place)
    assert list(tmp_path.iterdir()) == [gallery.path]
    copy = gallery.copy(place)
    copy.remove(1)
    for source in (gallery, copy):
        with pytest.raises(ReidError, match="already exists"):
            source.copy(place)
    assert len(copy) == 2
