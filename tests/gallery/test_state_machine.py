"""Random sequences of calls, on a gallery and on a plain model of it in memory."""

import random
from dataclasses import dataclass

import numpy as np
import pytest
from sites import Mirror, bit_distances

from reid_zoo import Gallery
from reid_zoo.data.drawn import draw_people
from reid_zoo.gallery import indexing
from reid_zoo.gallery.sqlite import chunks

FOLDERS, NAMES = ("ann", "bob", "cy"), ("Di", "Ed", None)


@dataclass
class Expected:
    picture: int
    source: str
    person: str | None
    camera: str | None
    indexed: bool = False
    named_by: str = "hand"  # or "argument" or "path"


class Machine:
    def __init__(self, place, root, pictures, model, seed):
        self.root, self.pictures, self.chance = root, pictures, random.Random(seed)
        self.models = [model, Mirror(model)]
        self.gallery = Gallery(place, model, keep_crops=True)
        self.files, self.entries, self.erased, self.last_id = {}, {}, set(), 0
        for folder in FOLDERS:  # each keeps one file, so that the layout stays a folder per person
            (root / "crops" / folder).mkdir(parents=True)
            self.put(root / "crops" / folder / "c1_first.jpg", self.unused_picture())

    def put(self, path, picture):
        path.write_bytes(self.pictures[picture])
        self.files[path] = picture

    def any_path(self):
        camera, number = self.chance.choices((1, 2), k=2)
        return self.root / "crops" / self.chance.choice(FOLDERS) / f"c{camera}_{number}.jpg"

    def unused_picture(self):
        return self.chance.choice(sorted(set(range(len(self.pictures))) - set(self.files.values())))

    def some_ids(self):
        return self.chance.sample(sorted(self.entries), min(2, len(self.entries)))

    def enter(self, entry):
        self.last_id += 1
        self.entries[self.last_id] = entry

    def write(self):
        self.put(self.any_path(), self.unused_picture())

    def move(self):
        old, new = self.chance.choice(sorted(self.files)), self.any_path()
        if "first" not in old.name:
            old.replace(new)
            self.files[new] = self.files.pop(old)

    def add(self):
        path, person = self.chance.choice(sorted(self.files)), self.chance.choice(NAMES)
        self.enter(Expected(self.files[path], str(path), person, path.name[:2]))
        assert self.gallery.add(path, person) == [self.last_id]

    def index(self):
        given, restore = self.chance.choice([None] * 5 + ["Flo", ""]), self.chance.random() < 0.2
        self.gallery.index(
            self.root / "crops", given or None, labels=False if given == "" else None, restore=restore
        )
        on_disk, before = {picture: path for path, picture in self.files.items()}, dict(self.entries)
        for path, picture in sorted(self.files.items()):
            if not any(entry.picture == picture for entry in before.values()):
                if restore:
                    self.erased.discard(picture)
                if picture not in self.erased:
                    self.enter(Expected(picture, str(path), None, None, True, "path"))
        for id, entry in list(self.entries.items()):
            if entry.indexed and (path := on_disk.get(entry.picture)):
                entry.source, entry.camera = str(path), path.name[:2]
                if given is not None and entry.named_by != "hand":
                    entry.person, entry.named_by = given or None, "argument"
                elif entry.named_by == "path":
                    entry.person = path.parent.name
            elif entry.indexed and entry.source in map(str, self.files):  # overwritten
                named_again = entry.named_by == "argument" and entry.person == given
                if entry.person is None or entry.named_by == "path" or named_again:
                    del self.entries[id]

    def relabel(self):
        ids, person = self.some_ids(), self.chance.choice(NAMES)
        assert self.gallery.label(person, ids) == len(ids)
        for id in ids:
            self.entries[id].person, self.entries[id].named_by = person, "hand"

    def remove(self):
        person = self.chance.choice([*FOLDERS, "Di", "Flo", None])
        ids = (
            [id for id, entry in self.entries.items() if entry.person == person]
            if person
            else self.some_ids()
        )
        assert (self.gallery.remove(person=person) if person else self.gallery.remove(ids)) == len(ids)
        self.erased |= {self.entries.pop(id).picture for id in ids}

    def reencode(self):
        self.models.reverse()
        assert self.gallery.reencode(self.models[0]) == []

    def reopen(self):
        self.gallery = Gallery(self.gallery.path, self.models[0], keep_crops=True)
        self.gallery.preload()

    def check(self, codes):
        assert [(e.id, e.source, e.person, e.camera) for e in self.gallery.entries()] == [
            (id, e.source, e.person, e.camera) for id, e in self.entries.items()
        ]
        assert self.gallery.people() == sorted({entry.person for entry in self.entries.values()} - {None})
        assert len(self.gallery) == self.gallery.info()["crops"] == len(self.entries)
        for id in self.some_ids():
            assert self.gallery.picture(id) == self.pictures[self.entries[id].picture]
        query, held = codes[:1], codes[np.array([entry.picture for entry in self.entries.values()], int)]
        ranking = sorted(zip(bit_distances(query, held)[0], self.entries, strict=True))
        assert [
            (m.distance, m.id, m.person) for m in self.gallery.search_codes(query, 999, fair=False)[0]
        ] == [(distance, id, self.entries[id].person) for distance, id in ranking]


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    return [path.read_bytes() for path in draw_people(tmp_path_factory.mktemp("drawn"), people=6, images=4)]


@pytest.mark.parametrize("seed", range(6))
def test_a_gallery_behaves_as_its_plain_model(place, tmp_path, tiny_model, pictures, seed, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK", 3)
    monkeypatch.setattr(indexing, "STEP", 4)
    machine = Machine(place, tmp_path, pictures, tiny_model, seed)
    codes = {model: model.encode(pictures) for model in machine.models}
    weights = {
        "write": 4,
        "move": 3,
        "index": 4,
        "add": 1,
        "relabel": 1,
        "remove": 2,
        "reencode": 1,
        "reopen": 1,
    }
    for step in machine.chance.choices(list(weights), list(weights.values()), k=100):
        getattr(machine, step)()
        machine.check(codes[machine.models[0]])
