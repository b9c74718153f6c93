import os
import shutil
from datetime import UTC, datetime
from pathlib import Path

import pytest
from sites import Mirror

from reid_zoo import Gallery
from reid_zoo.data.drawn import draw_people
from reid_zoo.gallery import indexing
from reid_zoo.gallery.indexing import IndexReport
from reid_zoo.retrieval.labelling import list_files


@pytest.fixture
def folder(tmp_path):
    draw_people(tmp_path / "people", people=3, images=2)
    return tmp_path / "people"


@pytest.fixture
def gallery(place, tiny_model):
    return Gallery(place, Mirror(tiny_model))


def test_only_what_is_new_or_changed_is_encoded(gallery, folder, tmp_path):
    assert gallery.index(folder) == IndexReport(added=6)
    changed, new = draw_people(tmp_path / "more", people=1, images=2, seed=1)
    changed.rename(folder / "p002/c2_002.jpg")
    new.rename(folder / "p003/new.jpg")
    os.utime(folder / "p003/c1_001.jpg", (5, 5))
    (tmp_path / "link").symlink_to(folder)
    assert gallery.index(tmp_path / "link") == IndexReport(added=1, updated=1, unchanged=5)
    assert len(gallery.model.cameras_seen) == 8
    assert [entry.id for entry in gallery.entries()] == [1, 2, 3, 5, 6, 7, 8]


def test_entries_follow_their_files_and_are_not_encoded_again(gallery, folder, tmp_path, monkeypatch):
    monkeypatch.setattr(indexing, "STEP", 1)
    gallery.index(folder)
    gallery.label("Ann", people="p001")
    moved = folder.rename(tmp_path / "moved")
    for old, new in (("p002", "x"), ("p003", "p002"), ("x", "p003")):  # these two swap their paths
        (moved / old).rename(moved / new)
    assert gallery.index(moved) == IndexReport(updated=6)
    assert [(entry.id, entry.person) for entry in gallery.entries()][::2] == [
        (1, "Ann"),
        (3, "p003"),
        (5, "p002"),
    ]
    assert all(gallery.picture(entry.id) for entry in gallery.entries())
    assert len(gallery.model.cameras_seen) == 6


@pytest.mark.parametrize("copy", [shutil.copy, os.link, os.symlink])
def test_copies_and_links_add_no_entry_and_change_no_label(gallery, folder, tmp_path, copy):
    gallery.index(folder)
    before = gallery.entries()
    for person, name in (("p001", "best"), ("p002", "worst")):
        shutil.copytree(folder / person, tmp_path / "sorted" / name, copy_function=copy)
    assert gallery.index(tmp_path / "sorted") == IndexReport(unchanged=4)
    assert gallery.index([tmp_path / "sorted", folder]) == IndexReport(unchanged=6, copies=4)
    assert gallery.entries() == before


def test_a_picture_filed_under_two_people_gets_neither(gallery, folder, caplog):
    shutil.copy(folder / "p001/c1_001.jpg", folder / "p002/c1_misfiled.jpg")
    (folder / "p001/c1_link.jpg").symlink_to(folder / "p003/c1_001.jpg")
    assert gallery.index(folder) == IndexReport(added=6, copies=2)
    assert "c1_misfiled.jpg" in caplog.text
    assert [entry.person for entry in gallery.entries()] == [None, "p003", "p001", "p002", "p002", "p003"]
    assert gallery.index(folder) == IndexReport(unchanged=6, copies=2)


def test_indexing_never_touches_what_add_made(gallery, folder, tmp_path):
    gallery.keep_crops, latest = True, tmp_path / "latest.jpg"
    for person in ("p001", "p002", "p003"):
        gallery.add(shutil.copy(folder / person / "c1_001.jpg", latest), person.upper())
    before = gallery.entries()
    assert gallery.index(latest, "other", "c9", time=5) == IndexReport(unchanged=1)
    assert gallery.index(shutil.copy(folder / "p001/c2_002.jpg", latest)) == IndexReport(added=1)
    assert gallery.entries()[:3] == before
    assert gallery.picture(1) == (folder / "p001/c1_001.jpg").read_bytes()


def test_given_labels_and_deliberate_blanks_outrank_guesses(gallery, folder):
    gallery.index(folder / "p001", "Ann", "lobby")
    gallery.index(folder / "p002", labels=False)
    gallery.index(folder)
    labels = [(entry.person, entry.camera) for entry in gallery.entries()]
    assert labels[::2] == [("Ann", "lobby"), (None, "c1"), ("p003", "c1")]
    gallery.label(None, people="p003")
    gallery.index(folder, labels=True)
    assert gallery.people() == ["p001", "p002"]


def test_relabelling_keeps_id_time_and_age_and_encodes_for_the_new_camera(gallery, folder):
    gallery.index(folder / "p001", time=5)
    gallery.index(folder)
    between = datetime.now(UTC)
    assert gallery.index(folder, "all", "c9") == IndexReport(updated=6)
    assert gallery.model.cameras_seen[6:] == ["c9"] * 6
    assert [(entry.id, bool(entry.time)) for entry in gallery.entries()] == [(n, n < 3) for n in range(1, 7)]
    assert gallery.remove(before=between) == 6


def test_crops_can_be_kept_later(gallery, folder):
    gallery.index(folder)
    gallery.keep_crops = True
    assert (gallery.index(folder), gallery.index(folder)) == (
        IndexReport(updated=6),
        IndexReport(unchanged=6),
    )
    assert gallery.picture(1) == (folder / "p001/c1_001.jpg").read_bytes()


def test_a_file_that_turns_unreadable_keeps_its_entry(gallery, folder):
    gallery.index(folder)
    (folder / "p001/c1_001.jpg").write_text("half written")
    assert (len(gallery.index(folder).failed), len(gallery)) == (1, 6)


def test_an_interrupted_run_resumes(gallery, folder, monkeypatch):
    def interrupt(sources, cameras):
        if len(gallery):
            raise KeyboardInterrupt
        return Mirror.embed_each(gallery.model, sources, cameras)

    with monkeypatch.context() as patch:
        patch.setattr(indexing, "STEP", 4)
        patch.setattr(gallery.model, "embed_each", interrupt)
        with pytest.raises(KeyboardInterrupt):
            gallery.index(folder)
    assert gallery.index(folder) == IndexReport(added=2, unchanged=4)


def test_bad_images_are_named_and_the_rest_go_in(gallery, folder):
    (folder / "p001/empty.jpg").touch()
    (folder / "p001/dangling.jpg").symlink_to("nowhere")
    (folder / "p001/c1_001.jpg").rename(folder / os.fsdecode(b"p001/caf\xe9.jpg"))
    report = gallery.index(folder)
    assert (report.added, len(report.failed)) == (6, 2)
    assert "dangling.jpg" in report.failed[0]
    assert "empty.jpg" in report.failed[1]
    assert all(gallery.picture(entry.id) for entry in gallery.entries())


def test_indexing_again_corrects_its_own_labels_but_not_the_user_s(gallery, folder):
    gallery.index(folder, time="file")
    gallery.label("ann", people="p001")
    assert gallery.index(folder) == IndexReport(unchanged=6)
    assert gallery.index(folder, labels=False) == IndexReport(updated=4, unchanged=2)
    assert gallery.people() == ["ann"]
    assert all(entry.time and entry.camera for entry in gallery.entries())


@pytest.mark.parametrize(
    ("names", "labels"),
    [
        ("ann/1.jpg bob/1.jpg", [("ann", None), ("bob", None)]),
        ("17/c1_a.jpg 18/cam12/a.jpg", [("17", "c1"), ("18", "c12")]),
        ("ann_c1_1.jpg ann_c2_2.jpg bob_c1_1.jpg", [("ann", "c1"), ("ann", "c2"), ("bob", "c1")]),
        (
            "-1_c1s1_1_00.jpg 0000_c2s1_1_00.jpg 0007_c3s1_1_00.jpg",
            [(None, "c1"), (None, "c2"), ("0007", "c3")],
        ),
        ("1.jpg 2.jpg", [(None, None)] * 2),
        ("only/1.jpg only/2.jpg", [(None, None)] * 2),
        ("2026-05-30/1.jpg 2026-05-31/1.jpg", [(None, None)] * 2),
        ("Batch 1/1.jpg lobby/1.jpg", [(None, None)] * 2),
        ("cam1/1.jpg cam2/1.jpg", [(None, "c1"), (None, "c2")]),
        ("frame_c1_1.jpg frame_c2_1.jpg", [(None, "c1"), (None, "c2")]),
        ("00017_c1.jpg 00018_c1.jpg", [(None, "c1")] * 2),
    ],
)
def test_names_give_people_only_where_they_look_like_it(tmp_path, names, labels):
    for name in names.split():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    assert [(file.person, file.camera) for file in list_files([tmp_path])] == labels


def test_a_csv_gives_the_labels(gallery, folder):
    (folder / "list.csv").write_text(
        "path,person,camera\np001/c1_001.jpg,ann,gate\np002/c1_001.jpg,bob,gate\n"
    )
    gallery.index(folder / "list.csv")
    assert [(entry.person, entry.camera) for entry in gallery.entries()] == [("ann", "gate"), ("bob", "gate")]


def test_market_s_junk_and_distractors_are_nobody(market):
    files = list_files([market / "bounding_box_test"])
    assert len(files) == 19_732
    assert all((file.person is None) == Path(file.path).name.startswith(("-1_", "0000_")) for file in files)
    assert len({file.person for file in files} - {None}) == 750


def test_a_named_entry_outlives_its_overwritten_file(gallery, folder, tmp_path):
    pictures, latest = sorted(folder.rglob("*.jpg")), tmp_path / "latest.jpg"
    gallery.index(shutil.copy(pictures[0], latest))
    gallery.label("ann", ids=1)
    assert gallery.index(shutil.copy(pictures[1], latest), "bob") == IndexReport(added=1)
    assert gallery.index(shutil.copy(pictures[2], latest), "cy") == IndexReport(added=1)
    assert gallery.index(shutil.copy(pictures[3], latest), "cy") == IndexReport(updated=1)
    assert [(entry.id, entry.person) for entry in gallery.entries()] == [(1, "ann"), (2, "bob"), (4, "cy")]
    assert gallery.picture(1) is None
