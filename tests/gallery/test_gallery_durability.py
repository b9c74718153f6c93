"""Real processes, really killed."""

import sqlite3
import subprocess
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

import pytest
from sites import TINY, random_codes, run_python, start_python

from reid_zoo import Gallery, ReidError
from reid_zoo.data.drawn import draw_people
from reid_zoo.gallery.store import StoreError

WRITER = """
import sys, numpy as np, reid_zoo
path, model, name, batches, size = sys.argv[1:]
gallery = reid_zoo.Gallery(path, model)
for batch in range(int(batches)):
    codes = np.random.default_rng([batch, *name.encode()]).integers(0, 256, (int(size), 32), dtype=np.uint8)
    ids = gallery.add_codes(codes, gallery.fingerprint, f"{name}-{batch}")
    print(f"{name}-{batch}", flush=True)
    if int(size) < 10:
        assert gallery.search_codes(codes[0], 1)[0][0].id == ids[0]
"""


def assert_whole(gallery, size):
    """Returns the batches, having checked that each is there in full."""
    if isinstance(gallery.path, Path):
        with closing(sqlite3.connect(gallery.path)) as db:
            assert db.execute("PRAGMA integrity_check").fetchone() == ("ok",)
    counts = Counter(entry.person for entry in gallery.entries())
    assert set(counts.values()) == {size}
    assert (len(gallery), gallery.entry_counts()) == (counts.total(), counts)
    return set(counts)


def test_a_kill_loses_no_add_that_returned_and_leaves_no_half(tmp_path):
    path, promised = tmp_path / "g", set()
    for attempt in range(4):
        with start_python(WRITER, path, TINY, attempt, 10_000, 1500) as writer:
            promised.add(writer.stdout.readline().strip())
            while not (tmp_path / "g-journal").exists() and writer.poll() is None:
                time.sleep(0)
            time.sleep(attempt * 0.001)
            writer.kill()
            promised.update(writer.stdout.read().split())
        assert promised <= assert_whole(Gallery(path), 1500)


def test_a_full_disk_is_named_and_leaves_the_gallery_whole(tmp_path, tiny_model):
    gallery = Gallery(tmp_path / "g", tiny_model)
    gallery.add_codes(random_codes(5), gallery.fingerprint, "ann")
    script = """
import resource, sys, numpy as np, reid_zoo
gallery = reid_zoo.Gallery(sys.argv[1])
resource.setrlimit(resource.RLIMIT_FSIZE, (gallery.path.stat().st_size + 50_000,) * 2)
try:
    gallery.add_codes(np.ones((20_000, 32), np.uint8), gallery.fingerprint, "bob")
except reid_zoo.ReidError as error:
    print(error)
"""
    assert "the disk is full" in run_python(script, gallery.path)
    assert assert_whole(gallery, 5) == {"ann"}
    assert gallery.add_codes(random_codes(1), gallery.fingerprint) == [6]


def test_a_lock_held_too_long_is_named(tmp_path, tiny_model):
    gallery = Gallery(tmp_path / "g", tiny_model, timeout=0.05)
    with closing(sqlite3.connect(gallery.path)) as db:
        db.execute("BEGIN EXCLUSIVE")
        with pytest.raises(ReidError, match="keeps it locked"):
            len(gallery)


def test_a_server_killed_during_writes_loses_no_add_that_returned_and_leaves_no_half(postgresql, tiny_model):
    url, promised = postgresql.url(), set()
    gallery = Gallery(url, tiny_model)
    writing = "SELECT FROM pg_stat_activity WHERE application_name = 'reid_zoo' AND query LIKE 'COPY%'"
    for attempt in range(2):
        with start_python(WRITER, url, TINY, attempt, 10_000, 1500, stderr=subprocess.PIPE) as writer:
            promised.add(writer.stdout.readline().strip())
            with postgresql.connect() as db:
                while not db.execute(writing).rowcount:
                    assert writer.poll() is None
            postgresql.kill()
            try:
                printed, errors = writer.communicate()
                with pytest.raises(StoreError, match="check the server"):
                    len(gallery)
            finally:
                postgresql.start()
        assert "StoreError" in errors.splitlines()[-1]
        assert "hunter2" not in errors
        assert promised | set(printed.split()) <= assert_whole(gallery, 1500)


def test_two_processes_that_meet_the_same_strangers_at_once_enrol_each_once(place, tmp_path):
    draw_people(tmp_path / "strangers", people=20, images=1)
    script = """
import pathlib, sys, reid_zoo
gallery = reid_zoo.Gallery(*sys.argv[1:3])
for image in sorted(pathlib.Path(sys.argv[3]).rglob("*.jpg")):
    input()
    (answer,) = gallery.identify(image, enrol=True, threshold=0)
    print(answer.status, answer.person, flush=True)
"""
    hosts = [start_python(script, place, TINY, tmp_path / "strangers", stdin=subprocess.PIPE) for _ in "12"]
    for _ in range(20):
        for host in hosts:
            print(file=host.stdin, flush=True)
        first, second = sorted(host.stdout.readline().split() for host in hosts)
        assert (first[0], second) == ("enrolled", ["match", first[1]])
    assert [host.communicate() and host.returncode for host in hosts] == [0, 0]
    assert len(assert_whole(Gallery(place), 1)) == 20


def test_processes_create_write_and_search_at_once(place):
    writers = [start_python(WRITER, place, TINY, name, 25, 7) for name in "abc"]
    promised = {batch for writer in writers for batch in writer.communicate(timeout=200)[0].split()}
    assert [writer.returncode for writer in writers] == [0, 0, 0]
    assert promised == assert_whole(Gallery(place), 7)
    assert len(promised) == 75


def test_a_child_forked_during_another_thread_s_search_can_search_and_add(place, tiny_model):
    gallery = Gallery(place, tiny_model)
    gallery.add_codes(random_codes(500), gallery.fingerprint)
    script = """
import os, signal, sys, threading, numpy as np, reid_zoo
gallery, code = reid_zoo.Gallery(sys.argv[1], timeout=20), np.zeros(32, np.uint8)
inside, forking = threading.Event(), threading.Event()
os.register_at_fork(before=forking.set)

def hold():
    with gallery._session.transaction():
        inside.set()
        forking.wait()

threading.Thread(target=hold).start()
inside.wait()
if not os.fork():
    signal.alarm(60)
    gallery.add_codes(code, gallery.fingerprint)
    print(gallery.search_codes(code, 1)[0][0].id, flush=True)
    os._exit(0)
os.wait()
"""
    assert run_python(script, place) == "501\n"


def test_one_search_loads_neither_numba_nor_tensorflow(place, tiny_model):
    gallery = Gallery(place, tiny_model)
    gallery.add_codes(random_codes(20_000), gallery.fingerprint)
    script = """
import sys, numpy as np, reid_zoo
matches = reid_zoo.Gallery(sys.argv[1]).search(np.zeros((128, 64, 3), np.uint8))[0]
print(len(matches), {"numba", "tensorflow"} & sys.modules.keys())
"""
    assert run_python(script, place) == "10 set()\n"
