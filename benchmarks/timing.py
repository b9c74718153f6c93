"""What the benchmarks share: the clock, the machine's name and the table."""

import os
import platform
import statistics
import time
from pathlib import Path

from reid_zoo.cli.common import print_table


def median_seconds(job, repeats=5):
    """The median wall time of `job()`, after one call to warm it up."""
    job()
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def processor():
    cpuinfo = Path("/proc/cpuinfo")
    if not cpuinfo.exists():
        return f"{platform.processor()}, {os.cpu_count()} cores"
    pairs = (line.partition(":") for line in cpuinfo.read_text().splitlines())
    info = {key.strip(): value.strip() for key, _, value in pairs}
    flags = info.get("flags", "").split()
    vectors = [name for name in ("avx2", "avx512_vnni", "avx512_vpopcntdq", "avx512_bf16") if name in flags]
    name = info.get("model name", platform.machine())
    return f"{name} (family {info.get('cpu family')}; {', '.join(vectors)}), {os.cpu_count()} cores"


def report(header, rows):
    print(processor())
    print_table(header, rows)
