"""Whether a calibration keeps its promise on people, and on cameras, that it was not fitted on.

reid-zoo index MARKET/bounding_box_test --gallery market.gallery
reid-zoo gallery export market.gallery --out market.npz
python benchmarks/calibration.py market.npz [pku.npz]
"""

import argparse
from pathlib import Path

import numpy as np

from reid_zoo.cli.common import print_table
from reid_zoo.hamming.distances import hamming_distances
from reid_zoo.retrieval.calibration import calibrate

RATE, TRIALS, QUERIES = 0.01, 20, 1000
HEADER = (
    "data",
    "fitted on",
    "false pairs",
    "entries",
    "strangers matched",
    "trials over 1%",
    "with the pair's threshold",
    "returning missed",
    "at best",
)


def labelled(path):
    with np.load(path) as arrays:
        named = arrays["people"] != ""
        return tuple(arrays[key][named] for key in ("codes", "people", "cameras"))


def outcome(calibration, data, chance):
    """Each query meets the other people as a stranger, and its own other cameras as somebody who returns."""
    codes, people, cameras = data
    asked = chance.permutation(len(codes))[:QUERIES]
    distances, same = hamming_distances(codes[asked], codes), people[asked, None] == people
    stranger = distances.min(axis=1, where=~same, initial=calibration.bits)
    returning = same & (cameras[asked, None] != cameras)
    own = distances.min(axis=1, where=returning, initial=calibration.bits)[returning.any(axis=1)]
    pair, sized = calibration.threshold(), calibration.threshold(len(codes))
    rates = (
        distances[~same] <= pair,
        stranger <= sized,
        stranger <= pair,
        own > sized,
        own >= np.quantile(stranger, RATE),
    )
    return [len(codes), *map(np.mean, rates)]


def summary(outcomes):
    entries, pairs, strangers, naive, missed, least = np.array(outcomes).T
    over = f"{np.sum(pairs > RATE)} and {np.sum(strangers > RATE)} of {len(outcomes)}"
    return (
        f"{pairs.mean():.2%}",
        f"{entries.mean():,.0f}",
        f"{strangers.mean():.2%}",
        over,
        f"{naive.mean():.0%}",
        f"{missed.mean():.0%}",
        f"{least.mean():.0%}",
    )


def on_other_people(data, count, chance):
    outcomes = []
    for _ in range(TRIALS):
        fitted = np.isin(data[1], chance.permutation(np.unique(data[1]))[:count])
        calibration = calibrate(*(array[fitted] for array in data), RATE)
        outcomes.append(outcome(calibration, [array[~fitted] for array in data], chance))
    return summary(outcomes)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("exports", type=Path, nargs="+")
    sites = {path.stem: labelled(path) for path in parser.parse_args().exports}
    chance, rows, (first, *others) = np.random.default_rng(0), [], sites
    for name, data in sites.items():
        half = len(np.unique(data[1])) // 2
        for count in (*(count for count in (10, 30, 100) if 1.5 * count < half), half):
            rows.append((name, f"{count} other people", *on_other_people(data, count, chance)))
    for name in others:
        rows.append((name, first, *summary([outcome(calibrate(*sites[first], RATE), sites[name], chance)])))
    print_table(HEADER, rows)


if __name__ == "__main__":
    main()
