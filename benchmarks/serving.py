"""`reid-zoo serve` under load, and the exported graph's codes beside `encode`'s.

python benchmarks/serving.py rate savedmodels/fusion/1
python benchmarks/serving.py speed savedmodels/fusion/1
python benchmarks/serving.py rollover savedmodels/fusion/1
python benchmarks/serving.py agreement savedmodels/fusion/1 Market-1501-v15.09.15
"""

import http.client
import json
import re
import selectors
import shutil
import socket
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from itertools import cycle, islice
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import psutil
import typer
from servers import serve
from timing import report

import reid_zoo
from reid_zoo.data.drawn import draw_people
from reid_zoo.data.layouts import open_dataset
from reid_zoo.data.records import cameras_of, people_of, sources_of
from reid_zoo.evaluation.metrics import score
from reid_zoo.progress import track
from reid_zoo.serving.layout import MODEL
from reid_zoo.serving.protocol import b64

CLIENTS = 8
ENGINES = {"tensorflow": "the SavedModel, once per request", "litert": "reid-zoo serve"}

app = typer.Typer(add_completion=False, help=__doc__, pretty_exceptions_enable=False, rich_markup_mode=None)


def publish(version, base, number):
    shutil.copytree(version, base / "model/.partial").rename(base / f"model/{number}")


@contextmanager
def served(version, engine, *options):
    """A server of its own for a copy of the export: its process, URL and base folder."""
    with tempfile.TemporaryDirectory() as base:
        publish(version, Path(base), 1)
        with serve(base, f"--engine={engine}", *options) as (process, url):
            yield psutil.Process(process), urlsplit(f"{url}/v1/models/model"), Path(base)


def drawn_jpegs():
    with tempfile.TemporaryDirectory() as folder:
        return [path.read_bytes() for path in draw_people(folder, people=16, images=4)]


def request_bodies(jpegs, size=1):
    batches = (jpegs[start : start + size] for start in range(0, len(jpegs), size))
    return [json.dumps({"instances": list(map(b64, batch))}).encode() for batch in batches]


def post_all(port, path, bodies):
    """Each client sends one body and waits. They are bare sockets, which leave the cores to the server."""
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n".encode()
    requests, waiting = [head % len(body) + body for body in bodies], len(bodies)
    with selectors.DefaultSelector() as selector, ExitStack() as stack:
        for _ in range(CLIENTS):
            client = stack.enter_context(socket.create_connection(("127.0.0.1", port)))
            selector.register(client, selectors.EVENT_READ, bytearray())
            client.sendall(requests.pop())
        while waiting:
            for (client, _, _, reply), _ in selector.select():
                reply += client.recv(2**16) or sys.exit("the server closed a connection")
                headers, _, content = reply.partition(b"\r\n\r\n")
                if content and len(content) == int(re.search(rb"content-length: (\d+)", headers)[1]):
                    if not headers.startswith(b"HTTP/1.1 200"):
                        sys.exit(content.decode())
                    reply.clear()
                    waiting -= 1
                    if requests:
                        client.sendall(requests.pop())


def load(url, bodies, count):
    """Each client sends one JPEG and waits. Gives the seconds in all, and of each request that got a code."""

    def client(first):
        latencies = []
        with closing(http.client.HTTPConnection(url.netloc, timeout=60)) as connection:
            for number in range(first, count, CLIENTS):
                start = time.perf_counter()
                connection.request("POST", f"{url.path}:predict", bodies[number % len(bodies)])
                if "predictions" in json.load(connection.getresponse()):
                    latencies.append(time.perf_counter() - start)
        return latencies

    start = time.perf_counter()
    with ThreadPoolExecutor(CLIENTS) as pool:
        latencies = [seconds for each in pool.map(client, range(CLIENTS)) for seconds in each]
    return time.perf_counter() - start, latencies


def newest_version(url):
    with closing(http.client.HTTPConnection(url.netloc)) as connection:
        connection.request("GET", f"{url.path}/metadata")
        return json.load(connection.getresponse())["model_spec"]["version"]


def saved_codes(file, images, model):
    """These images' codes, from the output of `reid-zoo encode`."""
    with np.load(file) as saved:
        if saved["fingerprint"] != model.fingerprint:
            sys.exit(f"{file} holds another model's codes")
        rows = {Path(path).name: row for row, path in enumerate(saved["paths"])}
        return saved["codes"][[rows[Path(image).name] for image in images]]


@app.command()
def rate(version: Path, images: int = 384, rounds: int = 3):
    """REST beside Python's `encode`, taking turns. CPU time is that of the process that encodes."""
    model = reid_zoo.load(version / MODEL).on_cpu()
    jpegs = list(islice(cycle(drawn_jpegs()), images))
    singles, batches = request_bodies(jpegs), request_bodies(jpegs, 8)
    with tempfile.TemporaryDirectory() as folder:
        gallery = reid_zoo.Gallery(Path(folder, "site.gallery"), model)
        gallery.add(jpegs[:64])
        with served(version, "litert", f"--gallery={gallery.path}") as (server, url, _):
            predict = f"{url.path}:predict"
            jobs = {
                "Python's encode": (psutil.Process(), lambda: model.encode(jpegs)),
                "REST predict, 1 a request": (server, lambda: post_all(url.port, predict, singles)),
                "REST predict, 8 a request": (server, lambda: post_all(url.port, predict, batches)),
                "REST search": (server, lambda: post_all(url.port, "/search", jpegs)),
            }
            runs = {name: [] for name in jobs}
            for _ in range(1 + rounds):  # the first warms up
                for name, (process, job) in jobs.items():
                    start, used = time.perf_counter(), sum(process.cpu_times()[:2])
                    job()
                    runs[name].append((time.perf_counter() - start, sum(process.cpu_times()[:2]) - used))
    medians = {name: np.median(times[1:], axis=0) / images for name, times in runs.items()}
    base_wall, base_cpu = medians["Python's encode"]
    rows = [
        (name, round(1 / wall), f"{base_wall / wall:.0%}", f"{cpu * 1000:.2f}", f"{base_cpu / cpu:.0%}")
        for name, (wall, cpu) in medians.items()
    ]
    report(("", "images/s", "of Python's", "CPU ms an image", "rate by CPU time"), rows)


@app.command()
def speed(version: Path, requests: int = 320, rounds: int = 3):
    """Both engines behind the same HTTP server, taking turns."""
    bodies, runs = request_bodies(drawn_jpegs()), {engine: [] for engine in ENGINES}
    with ExitStack() as stack:
        servers = {engine: stack.enter_context(served(version, engine)) for engine in ENGINES}
        for _, url, _ in servers.values():
            load(url, bodies, 4 * CLIENTS)
        for _ in range(rounds):
            for engine, (_, url, _) in servers.items():
                runs[engine].append(load(url, bodies, requests))
        memory = {engine: process.memory_info().rss for engine, (process, _, _) in servers.items()}
    rates = {
        engine: statistics.median(len(done) / total for total, done in runs[engine]) for engine in ENGINES
    }
    rows = []
    for engine, name in ENGINES.items():
        median, tail = np.percentile(np.concatenate([done for _, done in runs[engine]]) * 1000, (50, 99))
        ratio = f"{rates[engine] / rates['tensorflow']:.2f}x"
        rows.append((name, round(rates[engine]), ratio, round(median), round(tail), memory[engine] >> 20))
    report(("", "images/s", "ratio", "median ms", "99% ms", "MiB"), rows)


@app.command()
def rollover(version: Path, requests: int = 10_000, engine: str = "litert"):
    """Ten stretches of load. A new version appears during the second, fourth, sixth and eighth."""
    bodies, rows, stretch = request_bodies(drawn_jpegs()), [], requests // 10
    with served(version, engine) as (process, url, base), ThreadPoolExecutor(1) as clients:
        for step in range(1, 11):
            running = clients.submit(load, url, bodies, stretch)
            if step in (2, 4, 6, 8):
                publish(version, base, step // 2 + 1)
            _, done = running.result()
            memory = process.memory_info().rss >> 20
            rows.append(
                (step * stretch, newest_version(url), stretch - len(done), round(max(done) * 1000), memory)
            )
    report(("requests", "version", "lost", "slowest ms", "MiB"), rows)


@app.command()
def agreement(version: Path, data: Path, gallery_codes: Path | None = None):
    """A benchmark's queries from the SavedModel, against its gallery from `encode` or its .npz."""
    from reid_zoo.serving.session import SessionRunner

    model, runner, dataset = reid_zoo.load(version / MODEL), SessionRunner(version), open_dataset(data)
    queries, exported = sources_of(dataset.query), []
    for start in track(range(0, len(queries), 32), "serving"):
        files = np.array([Path(path).read_bytes() for path in queries[start : start + 32]], object)
        exported += map(list, runner.run("serving_default", {"image_bytes": files})["code_bytes"])
    codes = {"encode": model.encode(queries), "SavedModel": np.array(exported, np.uint8)}
    images = sources_of(dataset.gallery)
    gallery = saved_codes(gallery_codes, images, model) if gallery_codes else model.encode(images)
    people, cameras = ((of(dataset.query), of(dataset.gallery)) for of in (people_of, cameras_of))
    rows = []
    for source, found in codes.items():
        equal = 100 * (1 - np.unpackbits(found ^ codes["encode"], axis=1).mean(axis=1))
        scores = score(found, gallery, *people, *cameras).to_dict()
        rows.append(
            (source, *(f"{x:.2f}" for x in (equal.mean(), equal.min(), scores["rank1"], scores["map"])))
        )
    report(("queries from", "equal bits %", "worst image %", "rank-1", "mAP"), rows)


if __name__ == "__main__":
    app()
