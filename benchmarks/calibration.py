"""Fair ranking and `identify` through a real gallery, on people whom the calibration has not seen.

python benchmarks/calibration.py fusion MARKET PKU_REID [--cache FOLDER]
"""

import argparse
import itertools
import time
from collections import defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import reid_zoo
from reid_zoo.adaptation.adapt import adapt
from reid_zoo.errors import ImageError
from reid_zoo.retrieval.calibration import calibrate
from reid_zoo.zoo.interface import ImageEncoder

RATES = (0.05, 0.01)
TRACK_LENGTH = 5  # of Market's, to bound the encoding


class Site(ImageEncoder):
    """Tracks by (person, camera), and an encoder that embeds each of their images once."""

    name, bits, fingerprint = "", 0, ""

    def __init__(self, model, tracks, options):
        self.name, self.bits, self.fingerprint = model.name, model.bits, model.fingerprint
        self.tracks, self.people, self.folder = tracks, sorted({key[0] for key in tracks}), options.scratch
        file = Path(options.cache or options.scratch, f"{model.fingerprint[:16]}.npz")
        self.known = {}
        if file.exists():
            with np.load(file) as stored:
                self.known = dict(zip(stored["paths"].tolist(), stored["embeddings"], strict=True))
        if new := [(path, key[1]) for key in tracks for path in tracks[key] if path not in self.known]:
            paths, cameras = map(list, zip(*new, strict=True))
            self.known.update(zip(paths, model.embed(paths, cameras), strict=True))
            np.savez(file, paths=list(self.known), embeddings=list(self.known.values()))

    def embed_each(self, sources, cameras):
        return (self.known.get(str(source), ImageError("it is not of this site")) for source in sources)

    def of(self, people):
        return [key for key in self.tracks if key[0] in people]

    def images(self, keys):
        """Paths, people and cameras."""
        return list(map(list, zip(*((path, *key) for key in keys for path in self.tracks[key]), strict=True)))

    def gallery(self, keys=(), numbers=itertools.count()):  # noqa: B008
        gallery = reid_zoo.Gallery(Path(self.folder, f"{next(numbers)}.gallery"), self)
        if keys:
            gallery.add(*self.images(keys))
        return gallery

    def calibrations(self, people):
        paths, names, cameras = self.images(self.of(people))
        return {rate: calibrate(self.encode(paths), names, cameras, rate) for rate in RATES}


def market_tracks(folder, people):
    tracks = defaultdict(list)
    for path in sorted((folder / "bounding_box_test").glob("*.jpg")):
        person, camera, *_ = path.name.split("_")
        if int(person) > 0 and len(tracks[person, camera[:2]]) < TRACK_LENGTH:
            tracks[person, camera[:2]].append(str(path))
    chosen = set(np.random.default_rng(0).permutation(sorted({key[0] for key in tracks}))[:people])
    return {key: paths for key, paths in tracks.items() if key[0] in chosen}


def folder_tracks(folder):
    tracks = defaultdict(list)
    for path in sorted(folder.glob("*/c*_*")):
        tracks[path.parent.name, path.name.split("_")[0]].append(str(path))
    return dict(tracks)


def rank1(site):
    """Every image queries all the others; its own person under its own camera does not count."""
    gallery, (paths, people, cameras) = site.gallery(site.tracks), site.images(site.tracks)
    depth, scores = max(map(len, site.tracks.values())) + 1, []
    for fair in (False, True):
        hits = [
            next(m for m in found if (m.person, m.camera) != (person, camera)).person == person
            for found, person, camera in zip(
                gallery.search(paths, depth, fair=fair), people, cameras, strict=True
            )
        ]
        scores.append(np.mean(hits))
    return "{:.1%}, {:.1%}".format(*scores)


def time_ratio(site, size, queries):
    """Fair over plain, in CPU time. Each entry takes every bit from one of two codes of its camera."""
    chance, gallery, (paths, _, cameras) = np.random.default_rng(0), site.gallery(), site.images(site.tracks)
    codes, cameras = site.encode(paths), np.array(cameras)
    first = chance.integers(len(codes), size=size)
    second = first.copy()
    for camera in set(cameras):
        here = cameras[first] == camera
        second[here] = chance.choice(np.flatnonzero(cameras == camera), here.sum())
    mask = chance.integers(0, 256, (size, codes.shape[1]), np.uint8)
    gallery.add_codes(codes[first] & mask | codes[second] & ~mask, site.fingerprint, camera=cameras[first])
    gallery.preload()
    ratios = []
    for count in queries:
        seconds = defaultdict(list)
        for _ in range(9 if count > 1 else 61):
            batch = chance.choice(codes, count)
            for fair in chance.permutation([False, True]).tolist():
                start = time.process_time()
                gallery.search_codes(batch, fair=fair)
                seconds[fair].append(time.process_time() - start)
        ratios.append(f"{np.median(seconds[True]) / np.median(seconds[False]):.2f}x")
    return ", ".join(ratios)


def returning(site, calibrations, people, enrolled, chance, outcomes):
    """Enrol some people from one camera each. All other tracks, and one image of each, are queries."""
    keys = site.of(people)
    keys = [keys[i] for i in chance.permutation(len(keys))]
    chosen = set(chance.permutation(sorted(people))[:enrolled])
    held = list({key[0]: key for key in keys if key[0] in chosen}.values())
    gallery = site.gallery(held)
    gallery.preload()
    for rate, calibration in calibrations.items():
        gallery.calibration = calibration
        for key in sorted(set(keys) - set(held)):
            for query, images in (("tracks", site.tracks[key]), ("single images", site.tracks[key][:1])):
                person = gallery.identify(images, key[1], track=True)[0].person
                if key[0] in chosen:
                    outcomes[query, rate, "found"].append(person == key[0])
                else:
                    outcomes[query, rate, "matched"].append(person is not None)


def in_turn(site, calibration, people, chance):
    """Enrol the tracks in a random order: how many people result, and how many tracks join a stranger."""
    gallery, keys, first, wrong = site.gallery(), site.of(people), {}, 0
    gallery.calibration = calibration
    for key in (keys[i] for i in chance.permutation(len(keys))):
        (answer,) = gallery.identify(site.tracks[key], key[1], track=True, enrol=True)
        wrong += first.setdefault(answer.person, key[0]) != key[0]
    return len(first), wrong


def decisions(site, splits, enrolled, draws=1, enrol_in_turn=False):
    """Rows of figures. Each split is the people who calibrate; all the others are tested."""
    chance, outcomes, turns = np.random.default_rng(0), defaultdict(list), []
    for fitted in splits:
        calibrations, others = site.calibrations(fitted), set(site.people) - fitted
        for _ in range(draws):
            returning(site, calibrations, others, enrolled, chance, outcomes)
            if enrol_in_turn:
                turns.append(in_turn(site, calibrations[RATES[0]], others, chance))
    rows = {
        f"{query.capitalize()} at {rate:.0%}: found, false matches": (
            f"{np.mean(outcomes[query, rate, 'found']):.0%}, {np.mean(outcomes[query, rate, 'matched']):.1%}"
        )
        for query in ("tracks", "single images")
        for rate in RATES
    }
    if turns:
        label = f"{len(site.of(others))} tracks enrolled in turn at {RATES[0]:.0%}: people, wrong merges"
        rows[label] = "{:.1f}, {:.1f}".format(*np.mean(turns, axis=0))
    return rows


def random_splits(site, size, count):
    return [set(np.random.default_rng(seed).permutation(site.people)[:size]) for seed in range(count)]


def measure(options):
    model, ranking = reid_zoo.load(options.model), "Rank-1 of `search`: plain, fair"
    market = Site(model, market_tracks(options.market, options.people), options)
    pku = Site(model, folder_tracks(options.pku), options)
    halves = random_splits(pku, len(pku.people) // 2, options.splits)
    columns = {
        "Market": {
            ranking: rank1(market),
            **decisions(market, random_splits(market, options.people - 140, options.splits), 100),
            "Time of fair over plain, 200,000 entries: 1 query, 200": time_ratio(market, 200_000, (1, 200)),
        },
        "PKU-Reid": {
            ranking: rank1(pku),
            **decisions(pku, halves, 18, enrol_in_turn=True),
            "Time of fair over plain, 200,000 entries: 1 query, 200": time_ratio(pku, 200_000, (1, 200)),
        },
    }
    folder = Path(options.cache or options.scratch, f"{model.fingerprint[:16]}-adapted")
    if not folder.exists():
        paths, _, cameras = pku.images(pku.of(halves[0]))
        adapt(model, paths, folder, camera=cameras)
    adapted = Site(reid_zoo.load(folder), pku.tracks, options)
    columns["PKU-Reid, adapted"] = decisions(adapted, halves[:1], 18, options.splits, enrol_in_turn=True)
    return columns


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("market", type=Path)
    parser.add_argument("pku", type=Path, help="a folder per person, with names such as c1_3.png")
    parser.add_argument("--people", type=int, default=240, help="of Market's; all but 140 calibrate")
    parser.add_argument("--splits", type=int, default=4)
    parser.add_argument("--cache", type=Path, help="a folder that keeps embeddings for the next run")
    options = parser.parse_args()
    with TemporaryDirectory() as options.scratch:
        columns = measure(options)
    print("|", " | ".join(("Figure", *columns)), "|\n|", "--- | " * len(columns) + "--- |")
    for row in dict.fromkeys(row for column in columns.values() for row in column):
        print("|", " | ".join((row, *(column.get(row, "") for column in columns.values()))), "|")


if __name__ == "__main__":
    main()
