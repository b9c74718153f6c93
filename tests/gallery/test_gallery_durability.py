"""Real processes, really killed."""

import sqlite3
import time
from collections import Counter
from contextlib import closing

import pytest
from sites import TINY, random_codes, run_python, start_python

from reid_zoo import Gallery, ReidError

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
    with closing(sqlite3.connect(gallery.path)) as db:
        assert db.execute("PRAGMA integrity_check").fetchone() == ("ok",)
    counts = Counter(entry.person for entry in gallery.entries())
    assert set(counts.values()) == {size}
    assert len(gallery) == counts.total()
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


def test_processes_create_write_and_search_at_once(tmp_path):
    writers = [start_python(WRITER, tmp_path / "g", TINY, name, 25, 7) for name in "abc"]
    promised = {batch for writer in writers for batch in writer.communicate(timeout=200)[0].split()}
    assert [writer.returncode for writer in writers] == [0, 0, 0]
    assert promised == assert_whole(Gallery(tmp_path / "g"), 7)
    assert len(promised) == 75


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


def test_a_child_forked_during_another_thread_s_search_can_search_and_add(tmp_path, tiny_model):
    gallery = Gallery(tmp_path / "g", tiny_model)
    gallery.add_codes(random_codes(500), gallery.fingerprint)
    script = """
import os, signal, sys, threading, numpy as np, reid_zoo
gallery, code = reid_zoo.Gallery(sys.argv[1], timeout=20), np.zeros(32, np.uint8)
inside, forking = threading.Event(), threading.Event()
os.register_at_fork(before=forking.set)

def hold():
    with gallery._transaction():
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
    assert run_python(script, gallery.path) == "501\n"


def test_one_search_loads_neither_numba_nor_tensorflow(tmp_path, tiny_model):
    gallery = Gallery(tmp_path / "g", tiny_model)
    gallery.add_codes(random_codes(20_000), gallery.fingerprint)
    script = """
import sys, numpy as np, reid_zoo
matches = reid_zoo.Gallery(sys.argv[1]).search(np.zeros((128, 64, 3), np.uint8))[0]
print(len(matches), {"numba", "tensorflow"} & sys.modules.keys())
"""
    assert run_python(script, gallery.path) == "10 set()\n"
