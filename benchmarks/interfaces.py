"""Each feature through Python, the command line and REST, from process start, beside its peer.

    python benchmarks/interfaces.py FOLDER [--model M] [--osnet OSNET.xml] [--onnx EMBEDDER.onnx] [--only ...]

FOLDER keeps the inputs, for one model; a million entries take 0.7 GB of it. A row of one image is the
start-up time. REST rows show the server's memory. This process stays small, as a child's peak starts at it.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import median

from routes import time_routes
from servers import CLI, serve
from timing import report

HERE = Path(__file__).resolve().parent
FEATURES = (
    "help encode index search identify routes cluster link import evaluate calibrate adapt finetune export"
)
INTERFACES = "Python", "CLI", "REST", "peer"
MOST_OF_OTHER_KINDS = 100  # 20,000 phone photos would fill 60 GB

POST_EACH = """
import pathlib, httpx
with httpx.Client(timeout=None) as http:
    for path in pathlib.Path(a[1]).iterdir():
        http.post(a[0], content=path.read_bytes()).raise_for_status()
"""
OSNET = "import encoding as e; e.openvino_osnet(a[0])(e.find_images(a[1]))"
FAISS = "import faiss; faiss.read_index_binary(a[0]).search(rz.load(a[1]).encode(a[2]), 10)"
SCIPY = """
from scipy.cluster.hierarchy import fcluster, linkage
fcluster(linkage(rz.load(a[0]).embed(a[1]), "average", "cosine"), 0.5, "distance")
"""
ONNX_RUNTIME = """
import numpy as np, onnxruntime
from reid_zoo.data.images import find_images, read_image
session, paths = onnxruntime.InferenceSession(a[0]), find_images(a[1])
for start in range(0, len(paths), 16):
    batch = np.stack([read_image(path, (256, 128)) for path in paths[start : start + 16]])
    session.run(None, {session.get_inputs()[0].name: batch.transpose(0, 3, 1, 2) / np.float32(255)})
"""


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


def python(code, *arguments):
    return partial(
        run, [sys.executable, "-c", f"import sys, reid_zoo as rz; a = sys.argv[1:]\n{code}", *arguments]
    )


def cli(*arguments):
    return partial(run, [*CLI, *arguments])


class Server:
    """A running `reid-zoo serve`, and the seconds that it took to answer."""

    def __init__(self, process, url, ready):
        self.url, self.ready, self._status = url, ready, Path(f"/proc/{process}/status")

    def with_peak(self, seconds):
        return seconds, int(re.search(r"VmHWM:\s*(\d+)", self._status.read_text())[1]) / 1000

    def client(self, job):
        return lambda: self.with_peak(job()[0])


@contextmanager
def served(*arguments):
    start = time.perf_counter()
    with serve(*arguments) as (process, url):
        yield Server(process, url, time.perf_counter() - start)


class Bench:
    """A method for each feature. It yields the input's name, and for each interface a job that times it."""

    def __init__(self, options):
        self.options = options
        self.model = str(Path(options.model).resolve()) if Path(options.model).exists() else options.model

    def input(self, name):
        folder = self.options.folder.resolve()
        if not (folder / name).exists():
            subprocess.run([sys.executable, HERE / "workloads.py", folder, name, self.model], check=True)
        return folder / name

    def time_help(self):
        yield "", {"Python": python(""), "CLI": cli("--help")}

    def time_encode(self):
        code, command = "rz.load(a[0]).encode(a[1])", ("encode", "--out", "codes.npz")
        for name, jobs, images in self.on_images(("crops", "mixed", "photos"), code, *command):
            if self.options.osnet:
                jobs["peer"] = python(OSNET, self.options.osnet.resolve(), images)
            yield name, jobs

    def time_index(self):
        code, command = "rz.Gallery('new.gallery', a[0]).index(a[1])", ("index", "--gallery", "new.gallery")
        for name, jobs, _ in self.on_images(("crops",), code, *command):
            yield name, jobs

    def time_search(self):
        return self.on_galleries("search")

    def time_identify(self):
        return self.on_galleries("identify")

    def time_routes(self):
        images = [path.read_bytes() for path in sorted(self.input("crops_100").iterdir())]
        for size in self.options.sizes:
            with tempfile.TemporaryDirectory(dir=self.options.folder) as folder:
                gallery = shutil.copy(self.input(f"gallery_{size}") / "site.gallery", folder)
                with served(folder, "--gallery", gallery, "--writable") as server:
                    for name, seconds in {"start": server.ready, **time_routes(server.url, images)}.items():
                        yield f"{name}, {size:,} entries", {"REST": partial(server.with_peak, seconds)}

    def time_cluster(self):
        for name, people in self.people():
            jobs = {
                "Python": python("rz.cluster(a[1], 'people.csv', model=a[0])", self.model, people),
                "CLI": cli("cluster", people, "--out", "people.csv", "--model", self.model),
                "peer": python(SCIPY, self.model, people),
            }
            yield name, jobs

    def time_link(self):
        for kind in ("videos", "frames"):
            for people in self.options.walkers:
                found = sorted(
                    path for path in self.input(f"{kind}_{people}").iterdir() if path.suffix != ".txt"
                )
                jobs = {
                    "Python": python("rz.link(a[1:], 'linked', model=a[0])", self.model, *found),
                    "CLI": cli("link", *found, "--out", "linked", "--model", self.model),
                }
                yield f"{4 * people:,} tracks in {kind}", jobs

    def time_import(self):
        for name, people in self.people() if self.options.onnx else ():
            file = self.options.onnx.resolve()
            jobs = {
                "Python": python("rz.import_onnx(a[0], a[1], 'new')", file, people),
                "CLI": cli("import", file, "--fit", people, "--out", "new"),
                "peer": python(ONNX_RUNTIME, file, people),
            }
            yield name, jobs

    def time_evaluate(self):
        return self.on_people("evaluate", "rz.evaluate(a[0], a[1])")

    def time_calibrate(self):
        code = "from reid_zoo.retrieval.identity import calibrate_on; calibrate_on(rz.load(a[0]), a[1])"
        return self.on_people("calibrate", code, "--out", "new")

    def time_adapt(self):
        return self.on_people("adapt", "rz.adapt(a[0], a[1], 'new')", "--out", "new")

    def time_finetune(self):
        code = "rz.finetune(a[0], a[1], 'new', epochs=1)"
        return self.on_people("finetune", code, "--out", "new", "--epochs", "1")

    def time_export(self):
        yield "", {"Python": python("rz.export(a[0])", self.model), "CLI": cli("export", self.model)}

    def people(self):
        return ((f"{count:,} crops", self.input(f"people_{count}")) for count in self.options.labelled)

    def on_people(self, command, code, *options):
        for name, people in self.people():
            yield (
                name,
                {
                    "Python": python(code, self.model, people),
                    "CLI": cli(command, self.model, people, *options),
                },
            )

    def on_images(self, kinds, code, *command):
        with served(self.input("export")) as server:
            for kind in kinds:
                for count in self.options.counts:
                    if kind == "crops" or 1 < count <= MOST_OF_OTHER_KINDS:
                        images = self.input(f"{kind}_{count}")
                        jobs = {
                            "Python": python(code, self.model, images),
                            "CLI": cli(*command, images, "--model", self.model),
                            "REST": server.client(
                                cli(*command, images, "--model", f"{server.url}/v1/models/model")
                            ),
                        }
                        yield f"{count:,} {kind}", jobs, images

    def on_galleries(self, command):
        for size in self.options.sizes:
            gallery = self.input(f"gallery_{size}") / "site.gallery"
            with served(gallery.parent, "--gallery", gallery) as server:
                for count in (1, 100):
                    queries = self.input(f"crops_{count}")
                    jobs = {
                        "Python": python(f"rz.Gallery(a[0]).{command}(a[1])", gallery, queries),
                        "CLI": cli(command, queries, "--gallery", gallery),
                        "REST": server.client(python(POST_EACH, f"{server.url}/{command}", queries)),
                        "peer": python(FAISS, gallery.with_suffix(".faiss"), self.model, queries),
                    }
                    yield f"{count} in {size:,} entries", jobs


def prepare(bench):
    """What is done once on a machine: translating the model, and compiling the kernels."""
    gallery = bench.input(f"gallery_{max(bench.options.sizes)}") / "site.gallery"
    code = "g = rz.Gallery(a[0]); g.search_codes(g.model.encode(a[1]).repeat(100, 0)); g.preload()"
    python(code, gallery, bench.input("crops_1"))()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default="fusion")
    parser.add_argument("--osnet", type=Path, help="a file from export_osnet.py, as encode's peer")
    parser.add_argument("--onnx", type=Path, help="an embedder for 256 x 128 pixels, to time import on")
    parser.add_argument("--only", nargs="+", choices=FEATURES.split(), default=FEATURES.split())
    parser.add_argument("--through", nargs="+", choices=INTERFACES, default=INTERFACES)
    parser.add_argument("--repeats", type=int, default=1, help="turns of all interfaces, to take medians of")
    parser.add_argument("--counts", type=int, nargs="+", default=(1, 100, 2000), help="of images")
    parser.add_argument("--sizes", type=int, nargs="+", default=(1000, 1_000_000), help="of galleries")
    parser.add_argument("--labelled", type=int, nargs="+", default=(200, 2000), help="numbers of crops")
    parser.add_argument(
        "--walkers", type=int, nargs="+", default=(2, 24), help="people to link, 4 tracks each"
    )
    options = parser.parse_args()
    bench, rows = Bench(options), []
    prepare(bench)
    for feature in options.only:
        for name, jobs in getattr(bench, f"time_{feature}")():
            chosen = [interface for interface in jobs if interface in options.through]
            turns = [{interface: jobs[interface]() for interface in chosen} for _ in range(options.repeats)]
            seconds = {interface: median(turn[interface][0] for turn in turns) for interface in chosen}
            for interface in chosen:
                ratio = f"{seconds['peer'] / seconds[interface]:.1f}x" if "peer" in seconds else ""
                megabytes = max(turn[interface][1] for turn in turns)
                rows.append(
                    (feature, name, interface, f"{seconds[interface]:.3g}", f"{megabytes:.0f}", ratio)
                )
                print(*rows[-1], file=sys.stderr)
    report(("feature", "input", "through", "seconds", "peak MB", "vs peer"), rows)


if __name__ == "__main__":
    main()
