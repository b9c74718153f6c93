"""What holds only of a gallery that is a file."""

import hashlib
import shutil
import sqlite3
import stat
from contextlib import closing
from pathlib import PureWindowsPath

import numpy as np
import pytest
from sites import Mirror, random_codes

from reid_zoo import Gallery, ReidError
from reid_zoo.data.drawn import draw_people
from reid_zoo.gallery.sqlite.chunks import Chunks
from reid_zoo.gallery.sqlite.file import file_uri


@pytest.fixture(scope="module")
def crops(tmp_path_factory):
    return draw_people(tmp_path_factory.mktemp("drawn"), people=4, images=3)


@pytest.fixture
def gallery(tmp_path, tiny_model):
    return Gallery(tmp_path / "site.gallery", tiny_model)


def test_windows_paths_become_uris_that_sqlite_takes(gallery):
    assert file_uri(PureWindowsPath(r"C:\my site\x?#.gallery")) == "file:///C:/my%20site/x%3F%23.gallery"
    assert file_uri(PureWindowsPath(r"\\server\share\x.gallery")) == "file:////server/share/x.gallery"
    # POSIX reads two leading slashes as one, so here the same form of URI reaches a local file.
    with closing(sqlite3.connect(file_uri(PureWindowsPath(f"/{gallery.path}")), uri=True)) as db:
        assert db.execute("PRAGMA user_version").fetchone() == (2,)


@pytest.mark.parametrize("path", [r"\\server\share\x.gallery", "//server/share/x.gallery"])
def test_a_windows_share_is_refused_elsewhere(path, tiny_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ReidError, match="Windows share"):
        Gallery(path, tiny_model)
    assert not any(tmp_path.iterdir())


def test_other_models_formats_and_files_are_refused_untouched(gallery, tmp_path, crops, tiny_model):
    newer = shutil.copy(gallery.path, tmp_path / "newer")
    for path, statement in ((newer, "PRAGMA user_version = 3"), (tmp_path / "other", "CREATE TABLE t (x)")):
        with closing(sqlite3.connect(path)) as db:
            db.execute(statement)
    (tmp_path / "cut").write_bytes(gallery.path.read_bytes()[:20_000])
    cases = {
        gallery.path: "holds codes of tiny",
        newer: "format 3",
        tmp_path / "other": "no gallery",
        crops[0]: "no gallery",
        tmp_path / "cut": "damaged",
    }
    for path, message in cases.items():
        before = path.read_bytes(), path.stat().st_mode
        with pytest.raises(ReidError, match=message):
            Gallery(path, Mirror(tiny_model))
        assert (path.read_bytes(), path.stat().st_mode) == before
    with pytest.raises(ReidError, match="holds codes of tiny"):
        gallery.add_codes(random_codes(1), "another")


def test_a_failed_opening_leaves_no_file(tmp_path):
    for options in ({"model": "no such model"}, {"create": False}):
        with pytest.raises(ReidError):
            Gallery(tmp_path / "g", **options)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("added_since", [0, 1, 3])
def test_an_open_gallery_follows_a_file_restored_from_a_copy(gallery, tmp_path, added_since):
    codes = random_codes(6)
    gallery.add_codes(codes[0], gallery.fingerprint, "ann")
    shutil.copy(gallery.path, tmp_path / "backup")
    gallery.add_codes(codes[1:3], gallery.fingerprint, "bob")
    gallery.preload()
    shutil.copy(tmp_path / "backup", gallery.path)
    Gallery(gallery.path).add_codes(codes[3 : 3 + added_since], gallery.fingerprint, "cy")
    assert gallery.search_codes(codes) == Gallery(gallery.path).search_codes(codes)


def test_relabelling_reads_no_codes_again_and_a_rollback_is_followed(gallery, monkeypatch):
    codes, starts, read = random_codes(900), [], Chunks.read
    gallery.add_codes(codes[:800], gallery.fingerprint, "ann", ["c1", "c2"] * 400)
    gallery.preload()
    gallery.add_codes(codes[800:], gallery.fingerprint, "ann")
    monkeypatch.setattr(Chunks, "read", lambda self, first=0: starts.append(first) or read(self, first))
    gallery.label("bob", [3, 800, 850])
    assert {match.id for match in gallery.search_codes(codes[0], people="bob")[0]} == {3, 800, 850}
    assert starts == [801]

    def move_to_another_camera(fail):
        with gallery._session.transaction(write=True) as transaction:
            records = transaction.records(range(1, 300))
            transaction.update({id: record._replace(camera="c9") for id, record in records.items()})
            assert not fail

    with pytest.raises(AssertionError):
        move_to_another_camera(fail=True)
    assert gallery.search_codes(codes[:5]) == Gallery(gallery.path).search_codes(codes[:5])
    move_to_another_camera(fail=False)
    assert gallery.search_codes(codes[:5], 50) == Gallery(gallery.path).search_codes(codes[:5], 50)


def test_the_file_is_private_and_has_no_pixels_or_keys(gallery, crops):
    gallery.add(crops[0].read_bytes(), key="SECRET")
    assert stat.S_IMODE(gallery.path.stat().st_mode) == 0o600
    assert not [t for t in (crops[0].read_bytes()[700:760], b"SECRET") if t in gallery.path.read_bytes()]


def test_what_is_removed_is_gone_from_the_files(gallery, crops):
    codes = random_codes(20_000)  # enough page splits that SQLite's secure_delete alone leaves names behind
    order = np.random.default_rng(0).permutation(len(codes))
    names = [f"{'public' if n % 2 else 'SECRET'}-{n}" for n in order]
    secret = [name for name in names if name.startswith("SECRET")]
    gallery.add_codes(codes, gallery.fingerprint, names, source=names)
    Gallery(gallery.path, keep_crops=True).add(crops[0], "SECRET once", "SECRET camera")
    gallery.label(secret[0], people="SECRET once")
    assert sum(gallery.remove(person=secret[start::4]) for start in range(4)) == 10_001
    assert list(gallery.path.parent.iterdir()) == [gallery.path]
    content, picture = gallery.path.read_bytes(), crops[0].read_bytes()
    for trace in (b"SECRET", picture[700:760], hashlib.sha256(picture).digest()[:8], crops[0].name.encode()):
        assert trace not in content
    assert [code.tobytes() in content for code in codes[:250]] == [n % 2 == 1 for n in order[:250]]
    assert [entry.source for entry in gallery.entries()] == [n for n in names if n.startswith("public")]


def test_codes_details_and_crops_lie_only_in_pages_that_sqlite_never_copies(gallery, crops):
    gallery.keep_crops, chance = True, np.random.default_rng(0)
    for count in chance.integers(1, 400, 12):
        gallery.add_codes(np.full((count, 32), ord("~"), np.uint8), gallery.fingerprint, source="~" * count)
        gallery.add(crops[0].read_bytes() + b"~" * 99 * count)
        gallery.remove(chance.integers(1, len(gallery), 40))
    with closing(sqlite3.connect(gallery.path)) as db:
        if ("ENABLE_DBSTAT_VTAB",) not in db.execute("PRAGMA compile_options").fetchall():
            pytest.skip("this SQLite cannot list its pages")
        tree = db.execute(
            "SELECT pgoffset, pgsize FROM dbstat WHERE pagetype != 'overflow' AND name != 'model'"
        )
        content = gallery.path.read_bytes()
        assert b"~" * 4 in content
        assert not [start for start, size in tree if b"~" * 4 in content[start : start + size]]


def test_erasing_writes_only_the_pages_of_its_entries_and_their_room_is_used_again(gallery):
    gallery.add_codes(random_codes(50_000), gallery.fingerprint, np.arange(50_000) // 100)
    before = np.fromfile(gallery.path, np.uint8)
    assert gallery.remove(person=250) == 100
    assert np.mean(np.fromfile(gallery.path, np.uint8)[: len(before)] != before) < 0.02
    gallery.remove(range(1, 20_001))
    gallery.add_codes(random_codes(15_000), gallery.fingerprint)
    assert gallery.path.stat().st_size <= len(before)


def test_reencoding_leaves_no_former_code(gallery, crops, tiny_model):
    gallery.add(crops)
    gallery.reencode(Mirror(tiny_model))
    assert not [code for code in tiny_model.encode(crops) if code.tobytes() in gallery.path.read_bytes()]
