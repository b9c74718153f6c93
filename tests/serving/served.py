"""What the serving tests share."""

import base64
import io
import sys
import threading
import time
from contextlib import contextmanager

import httpx
import numpy as np

from reid_zoo.serving.server import LocalServer

MARKUP = "<img src=x onerror=\"document.title='run'\"> 100%/#?&"
START = 1_780_000_000  # 2026-05-28T20:26:40Z
http = httpx.Client(trust_env=False, timeout=60)
COMMAND_WITHOUT_TENSORFLOW = [
    sys.executable,
    "-c",
    "import sys; sys.modules['tensorflow'] = None; from reid_zoo.cli.main import main; main()",
]


@contextmanager
def serving(base, **options):
    server = LocalServer(base, port=0, **options)
    thread = threading.Thread(target=server.run)
    thread.start()
    try:
        yield server.url
    finally:
        server.stop()
        thread.join()


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)


def states(model_url):
    statuses = http.get(model_url).json().get("model_version_status", ())
    return {int(status["version"]): status["state"] for status in statuses}


def saved(image, format, **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def b64(source):
    return {"b64": base64.b64encode(source if isinstance(source, bytes) else source.read_bytes()).decode()}


def codes_of(values):
    return np.array([list(base64.b64decode(value["b64"])) for value in values], np.uint8)


def equal_bits(ours, theirs):
    assert ours.shape == theirs.shape
    return 1 - np.unpackbits(ours ^ theirs).mean()
