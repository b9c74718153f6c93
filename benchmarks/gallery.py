"""How a gallery's costs grow with its size. Ten million entries need 4 GB of free disk.

python benchmarks/gallery.py FOLDER [--model M] [--sizes 1000 1000000 10000000]

The galleries stay in FOLDER for the next run. Their codes are random, which no exact search can exploit.
"""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from timing import median_seconds, report

from reid_zoo import Gallery
from reid_zoo.data.drawn import draw_people

IN_MEMORY = """
import json, re, sys, time, pathlib, reid_zoo
from reid_zoo.hamming import index
gallery = reid_zoo.Gallery(sys.argv[1])
start = time.perf_counter()
gallery.preload()
seconds = time.perf_counter() - start
gallery.search(sys.argv[2], cameras="c1")
peak = re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1]
print(json.dumps([seconds, int(peak)]))
"""


def grow(gallery, size):
    chance = np.random.default_rng(len(gallery))
    for start in range(len(gallery), size, 100_000):
        numbers = range(start, min(start + 100_000, size))
        gallery.add_codes(
            chance.integers(0, 256, (len(numbers), gallery.model.bits // 8), dtype=np.uint8),
            gallery.fingerprint,
            person=[f"p{number // 100}" for number in numbers],
            camera=[f"c{number % 6}" for number in numbers],
            time=[1.8e9 + number for number in numbers],
            source=[f"site/clip{number // 1000:05}.mp4#{number % 1000}" for number in numbers],
        )


def measure(gallery, query):
    """One column of the table."""
    size, code = len(gallery), gallery.model.encode(query)
    command = [Path(sys.executable).with_name("reid-zoo"), "search", query, "--gallery", gallery.path]
    cold = median_seconds(lambda: subprocess.run(command, check=True, capture_output=True), 3)
    child = subprocess.run(
        [sys.executable, "-c", IN_MEMORY, gallery.path, query], check=True, capture_output=True
    )
    load, kilobytes = json.loads(child.stdout)
    gallery.preload()
    warm = median_seconds(lambda: gallery.search_codes(code), 11)
    filtered = median_seconds(lambda: gallery.search_codes(code, cameras="c1", since=1.8e9), 11)
    added = []
    add = median_seconds(lambda: added.extend(gallery.add_codes(code, gallery.fingerprint, "new", "c1")), 21)
    gallery.remove(added)
    # One person's entries, in 100 places spread over the whole file.
    ids = [entry.id for entry in gallery.entries(np.linspace(1, size, 100).astype(int))]
    gallery.label("to erase", ids)
    start = time.perf_counter()
    gallery.remove(person="to erase")
    return {
        "reid-zoo search, from process start, s": f"{cold:.2f}",
        "loading into memory, s": f"{load:.2f}",
        "search once loaded, ms": f"{warm * 1e3:.1f}",
        "the same with camera and time filters, ms": f"{filtered * 1e3:.1f}",
        "adding one code, ms": f"{add * 1e3:.1f}",
        "erasing one person, s": f"{time.perf_counter() - start:.2f}",
        "codes, MB": f"{size * code.size / 1e6:,.0f}",
        "peak memory of the whole process, MB": f"{kilobytes * 1024 / 1e6:,.0f}",
        "file, MB": f"{gallery.path.stat().st_size / 1e6:,.0f}",
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model")
    parser.add_argument("--sizes", type=int, nargs="+", default=(1000, 1_000_000, 10_000_000))
    options = parser.parse_args()
    (query,) = draw_people(options.folder / "query", people=1, images=1)
    columns = []
    for size in options.sizes:
        gallery = Gallery(options.folder / f"{size}.gallery", options.model)
        grow(gallery, size)
        columns.append(measure(gallery, query))
    rows = [(name, *(column[name] for column in columns)) for name in columns[0]]
    report(("entries", *(f"{size:,}" for size in options.sizes)), rows)


if __name__ == "__main__":
    main()
