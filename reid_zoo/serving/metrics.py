"""What the server tells Prometheus. Labels hold routes' patterns, and never a name or a path as it came."""

import math
from collections.abc import Callable

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, generate_latest

from reid_zoo.errors import ReidError


class Metrics:
    """One server's counters, in a registry of their own, so that a process can have several servers."""

    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self._requests = Counter(
            "reid_zoo_requests", "Requests answered.", ("method", "route", "status"), registry=registry
        )
        self._seconds = Histogram(
            "reid_zoo_request_duration_seconds", "Time to answer.", ("method", "route"), registry=registry
        )

    def observe(self, method: str, route: str, status: int, seconds: float) -> None:
        """Count one answered request and the time that it took."""
        self._requests.labels(method, route, status).inc()
        self._seconds.labels(method, route).observe(seconds)

    def watch_gallery(self, count_entries: Callable[[], int]) -> None:
        """Add a gauge that counts the entries whenever the metrics are read."""

        def entries() -> float:
            try:
                return count_entries()
            except ReidError:  # the other metrics matter most while the database is down
                return math.nan

        Gauge("reid_zoo_gallery_entries", "Entries held.", registry=self._registry).set_function(entries)

    def text(self) -> bytes:
        """Write all metrics in Prometheus's text format."""
        return generate_latest(self._registry)
