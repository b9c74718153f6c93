import csv
import json
import shutil
from datetime import UTC, datetime, timedelta

import pytest
from sites import TINY
from typer.testing import CliRunner

import reid_zoo
from reid_zoo.cli.main import app
from reid_zoo.data.drawn_videos import draw_videos
from reid_zoo.gallery.store import Transaction


@pytest.fixture(scope="module")
def truth(tmp_path_factory):
    return draw_videos(tmp_path_factory.mktemp("videos"), people=5)


def ids_by_person(tracks, truth):
    people = {video.stem: own for video, own in truth.items()}
    ids = {}
    for track in tracks:
        ids.setdefault(people[track.sequence][track.track], set()).add(track.person)
    return ids


def test_the_command_writes_the_same_rows_with_one_id_for_each_person(truth, tmp_path):
    out, page = tmp_path / "linked", tmp_path / "page.html"
    arguments = ["link", *truth, "--out", out, "--html", page, "--model", TINY, "--json"]
    printed = json.loads(CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout)

    pairs = set()
    for video, people in truth.items():
        files = video.with_suffix(".txt"), out / f"{video.stem}.txt"
        for before, after in zip(*(csv.reader(file.read_text().split()) for file in files), strict=True):
            pairs.add((people[int(before.pop(1))], int(after.pop(1))))
            assert before == after
    assert sorted(id for _, id in pairs) == sorted(person for person, _ in pairs) == [1, 2, 3, 4, 5]
    table = (out / "people.csv").read_text().splitlines()
    assert table[:2] == [
        "person,name,sequence,track,first_frame,last_frame,start,end",
        "1,,cam1,1,1,24,0.0,2.3",
    ]
    assert len(table) - 1 == len(printed) == page.read_text().count('<img src="data:image/jpeg') == 20
    assert page.stat().st_mode & 0o077 == 0


def test_people_keep_their_ids_in_a_gallery(truth, tiny_model, tmp_path):
    first, second = truth
    path = tmp_path / "site.gallery"
    ids = ids_by_person(reid_zoo.link(first, gallery=path, model=tiny_model), truth)
    assert sorted(map(sorted, ids.values())) == [[1], [2], [3], [4], [5]]
    gallery = reid_zoo.Gallery(path)
    gallery.label("<ann>", people="linked-2")
    gallery.remove(person="linked-3")
    gallery.remove(ids=1)  # as expiry would

    tracks = reid_zoo.link(second, gallery=gallery, html=tmp_path / "page.html")

    later = ids_by_person(tracks, truth)
    (erased,) = (person for person in ids if ids[person] == {3})
    assert min(later.pop(erased)) > 5
    assert later.items() <= ids.items()
    assert {track.name for track in tracks if track.person == 2} == {"<ann>"}
    assert "&lt;ann&gt;" in (tmp_path / "page.html").read_text()
    size = len(gallery)
    assert reid_zoo.link(second, gallery=path) == tracks
    assert len(gallery) == size


def test_a_mistake_leaves_nothing_behind(truth, tiny_model, tmp_path):
    video = shutil.copy(next(iter(truth)), tmp_path / "door.mp4")
    with pytest.raises(reid_zoo.ReidError, match="has no tracks"):
        reid_zoo.link(video, model=tiny_model)
    (tmp_path / "door.txt").write_text("1,1,5,5,50,90\n1,2,900,5,50,90\n")
    with pytest.raises(reid_zoo.ReidError, match=r"line 2: no box of track 2 .* 480 x 270"):
        reid_zoo.link(video, tmp_path / "out", model=tiny_model, gallery=tmp_path / "gallery")
    with pytest.raises(reid_zoo.ReidError, match="already exists"):
        reid_zoo.link(video, tmp_path, model=tiny_model)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["door.mp4", "door.txt"]


@pytest.mark.parametrize("gallery", [None, "gallery"])
def test_a_video_in_which_nobody_was_tracked_gives_an_empty_file(gallery, truth, tiny_model, tmp_path):
    video = shutil.copy(next(iter(truth)), tmp_path / "night.mp4")
    (tmp_path / "night.txt").touch()
    assert (
        reid_zoo.link(video, tmp_path / "out", model=tiny_model, gallery=gallery and tmp_path / gallery) == []
    )
    assert (tmp_path / "out/night.txt").read_text() == ""


def test_linking_again_does_not_bring_back_what_was_erased(truth, tiny_model, place, tmp_path):
    video, gallery = next(iter(truth)), reid_zoo.Gallery(place, tiny_model)
    tracks, size = reid_zoo.link(video, gallery=gallery), len(gallery)
    gallery.remove(person="linked-3")
    gallery.remove(ids=1)
    entries = gallery.entries()

    again = reid_zoo.link(video, tmp_path / "out", gallery=gallery)

    assert again == [track for track in tracks if track.person != 3]
    assert gallery.entries() == entries
    rows = csv.reader((tmp_path / f"out/{video.stem}.txt").read_text().split())
    assert {int(row[1]) for row in rows} == {-1, 1, 2, 4, 5}
    assert len(reid_zoo.link(video, gallery=gallery, restore=True)) == len(tracks)
    assert len(gallery) == size
    gallery.remove(person=gallery.people())
    assert reid_zoo.link(video, gallery=gallery) == []


def test_a_gallery_gets_times_and_crops_on_request(truth, tiny_model, tmp_path):
    (first, second), start = truth, datetime(2026, 5, 31, 14, 30, tzinfo=UTC)
    gallery = reid_zoo.Gallery(tmp_path / "g", tiny_model)
    arguments = [
        "link",
        first,
        "--out",
        tmp_path / "out",
        "-g",
        gallery.path,
        "--keep-crops",
        "--time",
        start,
    ]
    CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    entry = gallery.entries()[-1]
    assert entry.time == start + timedelta(seconds=(int(entry.source.rpartition("#")[2]) - 1) / 10)
    assert gallery.reencode(tiny_model) == []

    reid_zoo.link(second, gallery=gallery)
    entry = gallery.entries()[-1]
    assert (entry.time, gallery.picture(entry.id)) == (None, None)
    with pytest.raises(reid_zoo.ReidError, match="2 times for 1 sequences"):
        reid_zoo.link(first, gallery=gallery, time=[start, start])


def test_a_failure_while_storing_leaves_the_gallery_as_it_was(truth, tiny_model, tmp_path, monkeypatch):
    def insert_until_full(transaction, records, codes):
        if (ids := insert(transaction, records, codes))[-1] > 10:
            raise KeyboardInterrupt
        return ids

    gallery, insert = reid_zoo.Gallery(tmp_path / "g", tiny_model), Transaction.insert
    monkeypatch.setattr(Transaction, "insert", insert_until_full)
    with pytest.raises(KeyboardInterrupt):
        reid_zoo.link(list(truth), gallery=gallery)
    assert len(gallery) == 0
