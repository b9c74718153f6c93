"""Times each route of a writable gallery server, for interfaces.py. The gallery is from workloads.py."""

import json
import time
from collections import defaultdict
from contextlib import closing
from http.client import HTTPConnection
from statistics import median
from urllib.parse import urlsplit

TURNS = 5


def requests(turn):
    """Each request's name, method and path. Every turn changes another person."""
    id, person = 100 * turn + 1, f"p{turn}"
    yield "POST /search", "POST", "/search"
    yield "POST /search with filters", "POST", "/search?in_camera=c1&since=2027-01-01&per_person=true"
    yield "GET /entries/{id}/similar", "GET", f"/entries/{id}/similar"
    yield "POST /identify", "POST", "/identify?camera=c1"
    yield "GET /gallery", "GET", "/gallery"
    yield "GET /entries", "GET", f"/entries?after={id}"
    yield "GET /entries of one person", "GET", f"/entries?person={person}"
    yield "GET /people", "GET", "/people"
    yield "GET /people/{name}", "GET", f"/people/{person}"
    changes = {
        "POST /entries": "/entries?person=new&camera=c1",
        "PATCH /entries/{id}": f"/entries/{id}",
        "PATCH /people/{name}": f"/people/{person}",
        "DELETE /entries/{id}": f"/entries/{id}",
        "DELETE /people/{name}": f"/people/renamed{turn}",
    }
    for name, path in changes.items():
        yield name, (method := name.split()[0]), path
        yield f"POST /search after a {method}", "POST", "/search"
        if method == "DELETE":  # the first search streams the file, and the second loads it
            yield "the second search after a DELETE", "POST", "/search"


def time_routes(url, images):
    """The median seconds of each route, one request after another on one connection."""
    times = defaultdict(list)
    with closing(HTTPConnection(urlsplit(url).netloc)) as connection:
        for turn in range(TURNS):
            bodies = {"POST": images[turn], "PATCH": json.dumps({"person": f"renamed{turn}"}).encode()}
            for name, method, path in requests(turn):
                start = time.perf_counter()
                connection.request(method, path, bodies.get(method))
                reply = connection.getresponse()
                content = reply.read()
                times[name].append(time.perf_counter() - start)
                if reply.status != 200:
                    raise SystemExit(f"{method} {path} failed: {content.decode()}")
    return {name: median(seconds) for name, seconds in times.items()}
