"""Bad input and interruptions, through the real command and under caps on memory and time."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import reid_zoo
from reid_zoo.data.drawn import draw_people
from reid_zoo.data.images import MAX_PIXELS

TINY = Path(__file__).parents[1] / "fixtures/tiny_model"
# Two cores, as every thread's stack and buffers count against the cap.
CAPPED = """
import os, resource
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
import reid_zoo.__main__
"""
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the caps are Linux's")


@pytest.fixture(autouse=True)
def crop(tmp_path, monkeypatch, tiny_model):
    monkeypatch.chdir(tmp_path)
    (path,) = draw_people("crops", people=1, images=1)
    tiny_model.encode(path)  # preparing the engine takes TensorFlow, which the cap has no room for
    return path


def capped(*arguments, **environment):
    command = [sys.executable, "-c", CAPPED, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=90, env=os.environ | environment)


def assert_one_line(result, *words):
    assert result.returncode == 1
    (line,) = result.stderr.splitlines()
    assert all(word in line for word in ("error: ", *words)), line


def test_an_image_at_the_limit_is_encoded():
    Image.new("RGB", (4000, MAX_PIXELS // 4000), "red").save("large.png", compress_level=1)
    result = capped("encode", "large.png", "large.png", "--out", "codes.npz", "--model", TINY)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("kind", ["empty", "truncated", "enormous", "far too enormous"])
def test_a_bad_image_gets_one_line(kind, crop):
    if "enormous" in kind:
        Image.new("1", (9000 if kind == "enormous" else 40_000, 9000)).save("bad.jpg", "PNG")
    else:
        Path("bad.jpg").write_bytes(crop.read_bytes()[: 0 if kind == "empty" else 1000])
    cause = "limit" if "enormous" in kind else kind
    assert_one_line(capped("compare", crop, "bad.jpg", "--model", TINY), "bad.jpg", cause)


@pytest.mark.parametrize("file", ["model.safetensors", "config.json", "card.json"])
def test_a_damaged_model_gets_one_line(file, crop):
    os.truncate(shutil.copytree(TINY, Path("model")) / file, 100)
    assert_one_line(capped("compare", crop, crop, "--model", "model"), "model is damaged")


@pytest.mark.parametrize("kept", [0.001, 0.5, 0.9])
def test_a_damaged_gallery_gets_one_line_and_is_left_as_it_is(kept, crop, tiny_model):
    gallery = reid_zoo.Gallery("site.gallery", tiny_model)
    gallery.add_codes(np.zeros((5000, 32), np.uint8), gallery.fingerprint)
    os.truncate(gallery.path, int(kept * gallery.path.stat().st_size))
    before = gallery.path.read_bytes()
    assert_one_line(capped("search", crop, "--gallery", gallery.path), "site.gallery", "damaged")
    assert_one_line(capped("index", "crops", "--gallery", gallery.path), "site.gallery", "damaged")
    assert gallery.path.read_bytes() == before


def test_a_missing_network_gets_one_line(crop, tmp_path):
    with socket.socket() as silent:  # bound but not listening, so it refuses every connection
        silent.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        hub = {"HF_ENDPOINT": url, "HF_HOME": str(tmp_path), "NO_PROXY": "127.0.0.1"}
        assert_one_line(capped("compare", crop, crop, "--model", "hf://some/model", **hub), "HF_ENDPOINT")
        assert_one_line(capped("compare", crop, crop, "--model", f"{url}/v1/models/m"), "cannot reach")


def test_ctrl_c_stops_indexing_cleanly_and_the_next_run_does_the_rest(crop, tiny_model):
    for number in range(1, 6000):
        Path(f"crops/{number}.jpg").write_bytes(crop.read_bytes() + b"%d" % number)
    gallery = reid_zoo.Gallery("site.gallery", tiny_model)
    arguments = ["index", "crops", "--gallery", "site.gallery", "--no-labels", "--json"]
    program = (
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler); import reid_zoo.__main__"
    )
    with subprocess.Popen([sys.executable, "-c", program, *arguments], stderr=subprocess.PIPE) as child:
        while not len(gallery):
            assert child.poll() is None
            time.sleep(0.02)
        child.send_signal(signal.SIGINT)
        assert b"Traceback" not in child.stderr.read()
    assert child.returncode == 130
    done, report = len(gallery), json.loads(capped(*arguments).stdout)
    assert 0 < done < 6000
    assert (report["unchanged"], report["entries"]) == (done, 6000)


def test_a_request_for_far_more_results_than_entries_costs_nothing(crop, tiny_model):
    reid_zoo.Gallery("site.gallery", tiny_model).add(crop)
    result = capped("search", crop, "--gallery", "site.gallery", "-k", str(10**12), "--json")
    assert len(json.loads(result.stdout)[0]["results"]) == 1
