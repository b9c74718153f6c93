"""Each feature through Python, the command line and REST, from process start, beside its peer.

    python benchmarks/interfaces.py FOLDER [--model M] [--osnet OSNET.xml] [--only encode search ...]

FOLDER keeps the inputs, for one model; ten million entries take 7 GB of it. A row of one image is the
start-up time. REST rows show the server's memory. This process stays small, as a child's peak starts at it.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from servers import CLI, serve
from timing import report

HERE = Path(__file__).resolve().parent
MOST_OF_OTHER_KINDS = 100  # 20,000 phone photos would fill 60 GB
POST_EACH = """
import pathlib, httpx
with httpx.Client(timeout=None) as http:
    for path in pathlib.Path(a[1]).iterdir():
        http.post(a[0] + "/search", content=path.read_bytes()).raise_for_status()
"""


def python(code, *arguments):
    return [sys.executable, "-c", f"import sys, reid_zoo as rz; a = sys.argv[1:]\n{code}", *arguments]


def run(command):
    """Seconds and peak megabytes, in an empty folder."""
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as log:
        environment = {**os.environ, "PYTHONPATH": os.pathsep.join([str(HERE), *sys.path[1:]])}
        start = time.perf_counter()
        child = subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.DEVNULL, stderr=log)
        _, status, usage = os.wait4(child.pid, 0)
        if status:
            log.seek(0)
            sys.exit(f"{command} failed:\n{log.read()}")
        return time.perf_counter() - start, usage.ru_maxrss / 1000


@contextmanager
def served(*arguments):
    """Yields the URL, the seconds until it answered, and a function that reads its peak megabytes."""
    start = time.perf_counter()
    with serve(*arguments) as (process, url):
        ready, status = time.perf_counter() - start, Path(f"/proc/{process}/status")
        yield url, ready, lambda: int(re.search(r"VmHWM:\s*(\d+)", status.read_text())[1]) / 1000


class Bench:
    """A method for each feature. It yields the input's name, its count and each interface's measurement."""

    def __init__(self, options):
        self.options = options
        self.model = str(Path(options.model).resolve()) if Path(options.model).exists() else options.model

    def input(self, name):
        folder = self.options.folder.resolve()
        if not (folder / name).exists():
            subprocess.run([sys.executable, HERE / "workloads.py", folder, name, self.model], check=True)
        return folder / name

    def image_sets(self, kinds):
        for kind in kinds:
            for count in self.options.counts:
                if kind == "crops" or 1 < count <= MOST_OF_OTHER_KINDS:
                    yield f"{count:,} {kind}", count, self.input(f"{kind}_{count}")

    def help(self):
        yield "", 1, {"Python": run(python("")), "CLI": run([*CLI, "--help"])}

    def encode(self):
        peer = "import encoding as e; e.openvino_osnet(a[0])(e.find_images(a[1]))"
        code, command = "rz.load(a[0]).encode(a[1])", ("encode", "--out", "codes.npz")
        for name, count, results, images in self.on_images(("crops", "mixed", "photos"), code, *command):
            if self.options.osnet:
                results["peer"] = run(python(peer, self.options.osnet.resolve(), images))
            yield name, count, results

    def index(self):
        code, command = "rz.Gallery('new.gallery', a[0]).index(a[1])", ("index", "--gallery", "new.gallery")
        for name, count, results, _ in self.on_images(("crops",), code, *command):
            yield name, count, results

    def search(self):
        peer = "import faiss; faiss.read_index_binary(a[0]).search(rz.load(a[1]).encode(a[2]), 10)"
        for size in self.options.sizes:
            gallery = self.input(f"gallery_{size}") / "site.gallery"
            with served(gallery.parent, "--gallery", gallery) as (url, ready, peak):
                yield f"{size:,} entries, server start", 1, {"REST": (ready, peak())}
                for count in (1, 100):
                    queries = self.input(f"crops_{count}")
                    results = {
                        "Python": run(python("rz.Gallery(a[0]).search(a[1])", gallery, queries)),
                        "CLI": run([*CLI, "search", queries, "--gallery", gallery]),
                        "REST": (run(python(POST_EACH, url, queries))[0], peak()),
                        "peer": run(python(peer, gallery.with_suffix(".faiss"), self.model, queries)),
                    }
                    yield f"{count} in {size:,} entries", count, results

    def identify(self):
        gallery, images = (
            self.input(f"gallery_{self.options.sizes[0]}") / "site.gallery",
            self.input("crops_100"),
        )
        results = {
            "Python": run(python("rz.Gallery(a[0]).identify(a[1])", gallery, images)),
            "CLI": run([*CLI, "identify", images, "--gallery", gallery]),
        }
        yield f"100 in {self.options.sizes[0]:,} entries", 100, results

    def evaluate(self):
        yield self.on_people("evaluate", "rz.evaluate(a[0], a[1])")

    def calibrate(self):
        code = "from reid_zoo.retrieval.identity import calibrate_on; calibrate_on(rz.load(a[0]), a[1])"
        yield self.on_people("calibrate", code, "--out", "new")

    def adapt(self):
        yield self.on_people("adapt", "rz.adapt(a[0], a[1], 'new')", "--out", "new")

    def finetune(self):
        yield self.on_people("finetune", "rz.finetune(a[0], a[1], 'new')", "--out", "new")

    def export(self):
        results = {
            "Python": run(python("rz.export(a[0])", self.model)),
            "CLI": run([*CLI, "export", self.model]),
        }
        yield "", 1, results

    def on_images(self, kinds, code, *command):
        with served(self.input("export")) as (url, _, peak):
            for name, count, images in self.image_sets(kinds):
                results = {
                    "Python": run(python(code, self.model, images)),
                    "CLI": run([*CLI, *command, images, "--model", self.model]),
                    "REST": (run([*CLI, *command, images, "--model", f"{url}/v1/models/model"])[0], peak()),
                }
                yield name, count, results, images

    def on_people(self, command, code, *options):
        count = self.options.labelled
        given = self.model, self.input(f"people_{count}")
        results = {"Python": run(python(code, *given)), "CLI": run([*CLI, command, *given, *options])}
        return f"{count:,} labelled crops", count, results


FEATURES = (
    "help",
    "encode",
    "index",
    "search",
    "identify",
    "evaluate",
    "calibrate",
    "adapt",
    "finetune",
    "export",
)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default="fusion")
    parser.add_argument("--osnet", type=Path, help="a file from export_osnet.py, as encode's peer")
    parser.add_argument("--only", nargs="+", choices=FEATURES, default=FEATURES)
    parser.add_argument("--counts", type=int, nargs="+", default=(1, 100, 20_000))
    parser.add_argument("--sizes", type=int, nargs="+", default=(1000, 1_000_000, 10_000_000))
    parser.add_argument("--labelled", type=int, default=2000)
    options = parser.parse_args()
    bench, rows = Bench(options), []
    run(python("rz.load(a[0]).encode(a[1])", bench.model, bench.input("crops_1")))  # the one-off preparation
    for feature in options.only:
        for name, count, results in getattr(bench, feature)():
            for interface, (seconds, megabytes) in results.items():
                ratio = f"{results['peer'][0] / seconds:.1f}x" if "peer" in results else ""
                rate = f"{count / seconds:.0f}" if count > 1 else ""
                rows.append((feature, name, interface, f"{seconds:.2f}", rate, f"{megabytes:.0f}", ratio))
                print(*rows[-1], file=sys.stderr)
    report(("feature", "input", "through", "seconds", "images/s", "peak MB", "vs peer"), rows)


if __name__ == "__main__":
    main()
