"""Files that a release wrote must open whole in every later one. Never regenerate those in fixtures/."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import reid_zoo
from reid_zoo.gallery.sqlite.tables import Tables

DATA = Path(__file__).parent / "fixtures"


def test_a_gallery_of_format_1_opens_with_its_model_labels_crops_and_calibration(tmp_path):
    gallery = reid_zoo.Gallery(shutil.copy(DATA / "gallery_format1.sqlite", tmp_path))
    assert len(gallery) == 11
    assert gallery.model.fingerprint == reid_zoo.load(DATA / "tiny_model").fingerprint
    assert gallery.calibration.cameras == ("c1", "c2")

    (match,) = gallery.search(gallery.picture(6), k=1)[0]
    assert (match.id, match.person, match.camera, match.source) == (6, "é", "c1", "stripes")
    assert (match.time.timestamp(), tuple(match.box)) == (1_700_000_000, (1, 2, 17, 34))
    assert match.distance <= 2
    assert gallery.add(gallery.picture(6)) == [13]


@pytest.fixture
def indexed(tmp_path):
    """Drawn people, indexed, relabelled and added to by 0.4.0. Entries 19 and 20 are copies of 1 and 2."""
    return reid_zoo.Gallery(shutil.copy(DATA / "gallery_format1_indexed.sqlite", tmp_path))


def assert_is_as_0_4_0_saw_it(gallery):
    gallery.export(npy := gallery.path.with_name("codes.npy"))
    entries = [
        entry.to_dict() | {"code": bytes(code).hex(), "crop": isinstance(gallery.picture(entry.id), bytes)}
        for entry, code in zip(gallery.entries(), np.load(npy), strict=True)
    ]
    seen = {"calibration": gallery.calibration.to_dict(), "entries": entries}
    assert json.loads(json.dumps(seen)) == json.loads((DATA / "gallery_format1_indexed.json").read_text())
    assert gallery.search(gallery.picture(15), 1)[0][0].person == "Zoë"


def test_format_1_is_read_as_it_is_and_migrates_whole_at_its_first_change(indexed):
    before = indexed.path.read_bytes()
    indexed.preload()
    assert_is_as_0_4_0_saw_it(indexed)
    info, crops = indexed.info(), [indexed.picture(id) for id in range(1, 21)]
    assert indexed.remove(person="Ann Smith", dry_run=True) == 4
    assert indexed.path.read_bytes() == before

    indexed.label("Zoë", 15)
    with closing(sqlite3.connect(indexed.path)) as db:
        assert db.execute("PRAGMA user_version").fetchone() == (2,)
        assert db.execute("PRAGMA integrity_check").fetchone() == ("ok",)
    assert_is_as_0_4_0_saw_it(indexed)
    assert indexed.info() | {"bytes": 0} == info | {"bytes": 0}
    assert [indexed.picture(id) for id in range(1, 21)] == crops
    assert indexed.add(crops[0]) == [21]


def test_an_interrupted_migration_changes_nothing(indexed, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    before = indexed.path.read_bytes()
    monkeypatch.setattr(Tables, "revise", interrupt)
    with pytest.raises(KeyboardInterrupt):
        indexed.label("ann", 1)
    assert indexed.path.read_bytes() == before


def test_migrated_entries_follow_their_files_keep_given_labels_and_can_be_erased(indexed, tmp_path):
    files = {id: tmp_path / "moved" / f"guess{id}" / "c7_1.jpg" for id in (1, 5, 13, 15)}
    for id, file in files.items():
        file.parent.mkdir(parents=True)
        file.write_bytes(indexed.picture(id))
    assert indexed.index(tmp_path / "moved").added == 0
    entries = indexed.entries(files)
    assert [entry.source for entry in entries] == list(map(str, files.values()))
    labels = [("Ann Smith", "c1"), ("guess5", "c7"), ("Bob Given", "lobby"), ("Zoë", "gate")]
    assert [(entry.person, entry.camera) for entry in entries] == labels

    assert indexed.remove(person="Ann Smith") == 4
    content = indexed.path.read_bytes()
    assert not [
        trace for trace in (b"Ann Smith", b"people/p001", files[1].read_bytes()[700:760]) if trace in content
    ]
