"""How well `link` and `cluster` find people, and how long they take.

    python benchmarks/grouping.py MODEL --pku FOLDER --pets VIDEO PEOPLE_CSV [--speed]

`--pku` is PKU-Reid, or any labelled data of two cameras. The PETS video needs its MOT file beside it, and the
CSV has the columns track and person. `--speed` adds a generated 1080p video and 100,000 generated codes.
"""

import argparse
import csv
import hashlib
import resource
import tempfile
import time
from collections import Counter
from pathlib import Path
from random import Random

import numpy as np
from PIL import Image
from timing import processor

import reid_zoo
from reid_zoo.data.drawn import draw_people
from reid_zoo.data.drawn_videos import write_video
from reid_zoo.data.images import read_image
from reid_zoo.data.records import by_person, cameras_of, people_of, sources_of
from reid_zoo.retrieval.clustering import cluster_codes
from reid_zoo.zoo.interface import ImageEncoder


class Remembering(ImageEncoder):
    """Encodes each picture once, however many rows of the table use it."""

    name = property(lambda self: self.model.name)
    bits = property(lambda self: self.model.bits)
    fingerprint = property(lambda self: self.model.fingerprint)

    def __init__(self, model):
        self.model, self.known = model, {}

    def embed_each(self, sources, cameras):
        keys = [hashlib.sha256(read_image(source).tobytes()).digest() for source in sources]
        new = [row for row, key in enumerate(keys) if key not in self.known]
        results = self.model.embed_each([sources[row] for row in new], [cameras[row] for row in new])
        self.known.update(zip((keys[row] for row in new), results, strict=True))
        return map(self.known.get, keys)


def scores(found, truth):
    """The table's cells. Whatever has no person counts as a group of its own."""
    groups = [(row,) if person is None else person for row, person in enumerate(found)]
    linked, same, right = (
        sum(count * (count - 1) // 2 for count in Counter(labels).values())
        for labels in (groups, truth, zip(groups, truth, strict=True))
    )
    f1 = f"{2 * right / (linked + same):.2f}" if same else "-"
    return f"{len(truth):,}", f"{len(set(truth)):,}", f"{len(set(found) - {None}):,}", f1


def write_sequence(folder, tracks, at_once):
    """A MOTChallenge folder in which these lists of records pass side by side, so many at a time."""
    (folder / "img1").mkdir(parents=True)
    (folder / "gt").mkdir()
    rows, frame = [], 0
    for first in range(0, len(tracks), at_once):
        batch = [
            [read_image(source) for source in sources_of(own)] for own in tracks[first : first + at_once]
        ]
        high, wide = np.max([crop.shape[:2] for own in batch for crop in own], axis=0).tolist()
        for step in range(max(map(len, batch))):
            picture, frame = Image.new("RGB", (wide * at_once, high)), frame + 1
            for place, own in enumerate(batch):
                for crop in own[step : step + 1]:
                    picture.paste(Image.fromarray(crop), (place * wide, 0))
                    rows.append(f"{frame},{first + place},{place * wide},0,{crop.shape[1]},{crop.shape[0]}\n")
            picture.save(folder / f"img1/{frame:06}.bmp")
    (folder / "gt/gt.txt").write_text("".join(rows))


def link_cameras(model, records, at_once, in_turn=False):
    """Each person under each camera is one track. `in_turn` links a camera a run, through a gallery."""
    with tempfile.TemporaryDirectory() as scratch:
        truth, folders = {}, []
        for camera in sorted(set(cameras_of(records))):
            tracks = list(by_person(record for record in records if record.camera == camera).values())
            Random(camera).shuffle(tracks)
            folders.append(Path(scratch) / camera)
            write_sequence(folders[-1], tracks, at_once)
            truth |= {(camera, id): own[0].person for id, own in enumerate(tracks)}
        if in_turn:
            gallery = reid_zoo.Gallery(Path(scratch) / "gallery", model)
            linked = [track for folder in folders for track in reid_zoo.link(folder, gallery=gallery)]
        else:
            linked = reid_zoo.link(folders, model=model)
    return scores(
        [track.person for track in linked], [truth[track.sequence, track.track] for track in linked]
    )


def pku_rows(model, folder):
    records = reid_zoo.open_dataset(folder).records
    cameras, people = sorted(set(cameras_of(records))), sorted(set(people_of(records)))
    once = [
        record for record in records if record.camera == cameras[people.index(record.person) % len(cameras)]
    ]
    yield "`link`, PKU-Reid, four people in view at once", *link_cameras(model, records, 4)
    yield "The same, one person at a time", *link_cameras(model, records, 1)
    yield "The same, one camera a run with `--gallery`", *link_cameras(model, records, 4, in_turn=True)
    yield "The same, when nobody returns", *link_cameras(model, once, 4)
    for name, camera in ("`cluster`, PKU-Reid", cameras_of(records)), ("The same, with no cameras given", ""):
        found = reid_zoo.cluster(sources_of(records), model=model, camera=camera)
        yield name, *scores([image.person for image in found], people_of(records))


def pets_row(model, video, people):
    truth = {int(row["track"]): row["person"] for row in csv.DictReader(people.read_text().splitlines())}
    linked = reid_zoo.link(video, model=model)
    return "`link`, PETS 2009", *scores([track.person for track in linked], [truth[t.track] for t in linked])


def time_video(model, seconds=20, rate=30, in_view=10, stay=10):
    """Each of the people in view is replaced by a new track after `stay` seconds."""
    with tempfile.TemporaryDirectory() as scratch:
        video, rows = Path(scratch) / "street.mp4", []
        paths = draw_people(Path(scratch) / "people", in_view, images=1)
        crops = [Image.open(path).resize((128, 256)) for path in paths]
        grain = np.random.default_rng(0).integers(90, 160, (272, 482, 3), np.uint8)
        scene = Image.fromarray(grain).resize((1928, 1088))

        def frames():
            for frame in range(seconds * rate):
                picture = scene.crop((frame % 3, 0, frame % 3 + 1920, 1080))  # the camera shakes
                for place, crop in enumerate(crops):
                    visit, step = divmod(frame, stay * rate)
                    left, top = 40 + 185 * place, (2 * step + 80 * place) % 820
                    picture.paste(crop, (left, top))
                    rows.append(f"{frame + 1},{visit * in_view + place + 1},{left},{top},128,256\n")
                yield picture

        write_video(video, frames(), rate)
        video.with_suffix(".txt").write_text("".join(rows))
        model.encode(crops[:1])  # loading the model happens once, however long the video
        start = time.process_time()
        reid_zoo.link(video, Path(scratch) / "linked", model=model)
        spent, megabits = time.process_time() - start, video.stat().st_size * 8e-6 / seconds
    print(
        f"link: {seconds} s of 1080p at {megabits:.0f} Mbit/s took {spent:.1f} s of processor time, "
        f"which extrapolates to {spent * 10 / seconds:.1f} minutes for ten"
    )


def time_codes(count=100_000, people=5000, cameras=6, bits=2048, features=128):
    """A code is the signs of a projection of its person, its camera and as much noise as person."""
    chance = np.random.default_rng(0)
    person, camera = chance.integers(people, size=count), chance.integers(cameras, size=count)
    looks, biases, noise, projection = (
        chance.standard_normal((rows, features), np.float32) for rows in (people, cameras, count, bits)
    )
    parts = np.array_split(looks[person] + 0.7 * biases[camera] + noise, 100)
    codes = np.concatenate([np.packbits(part @ projection.T > 0, axis=1) for part in parts])
    start = time.process_time()
    groups = cluster_codes(codes, camera.tolist())
    spent, peak = time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    _, _, found, f1 = scores([None if group < 0 else group for group in groups.tolist()], person.tolist())
    print(
        f"cluster: {count:,} codes of {people:,} people took {spent:.0f} s of processor time and "
        f"{peak:,.0f} MB, and gave {found} groups with an F1 of {f1}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("--pku", type=Path)
    parser.add_argument("--pets", type=Path, nargs=2, metavar=("VIDEO", "PEOPLE_CSV"))
    parser.add_argument("--speed", action="store_true")
    options = parser.parse_args()
    model = reid_zoo.load(options.model)
    if options.speed:
        print(processor())
        time_codes()  # first, so that the peak of memory is its own
        time_video(model)
    rows = [("Case", "Tracks or crops", "People", "People found", "Pairwise F1"), ("---",) * 5]
    if options.pets:
        rows.append(pets_row(model, *options.pets))
    if options.pku:
        rows += pku_rows(Remembering(model), options.pku)
    if rows[2:]:
        print(*(f"| {' | '.join(row)} |" for row in rows), sep="\n")


if __name__ == "__main__":
    main()
