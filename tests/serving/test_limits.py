"""Clients that stall or send too much cost the others nothing."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import httpx
import pytest
from PIL import Image
from served import http, saved, serving

from reid_zoo.serving import bodies, connections, large_images, server, workers

HEAD = b"POST /search HTTP/1.1\r\nHost: localhost\r\n"
STALLS = [b"", HEAD, HEAD + b"Content-Length: 100\r\n\r\nabc"]


def connect(url, start=b""):
    connection = socket.create_connection(("127.0.0.1", httpx.URL(url).port), timeout=60)
    connection.sendall(start)
    return connection


def read_until_closed(connection):
    """Raises if the server keeps the connection open."""
    received = b""
    with connection, suppress(ConnectionResetError):
        while chunk := connection.recv(2**16):
            received += chunk
    return received


def test_stalled_connections_are_closed(site, monkeypatch):
    monkeypatch.setattr(connections, "PATIENCE_SECONDS", 0.5)
    assert list(map(read_until_closed, [connect(site, start) for start in STALLS])) == [b""] * 3


def test_the_servers_own_time_is_not_held_against_a_client(site, crops, monkeypatch):
    monkeypatch.setattr(connections, "PATIENCE_SECONDS", 1.5)
    monkeypatch.setattr(large_images, "LARGE_PIXELS", 0)
    release = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        large_images.large_image_thread.submit(release.wait)
        reply = pool.submit(http.post, f"{site}/search", content=crops[0].read_bytes())
        try:
            for _ in range(2):  # twice its patience passes
                read_until_closed(connect(site))
            assert not reply.done()
        finally:
            release.set()
    assert reply.result().is_success


def test_stalled_connections_make_room_and_do_not_keep_the_server_running(gallery, tmp_path, monkeypatch):
    monkeypatch.setattr(connections, "PATIENCE_SECONDS", 1000)
    monkeypatch.setattr(server, "STOP_SECONDS", 1000)
    for module in (connections, server):
        monkeypatch.setattr(module, "MAX_CONNECTIONS", 8)
    with ExitStack() as sockets, serving(tmp_path, gallery=gallery.path) as url:
        for start in STALLS * 10:
            with suppress(ConnectionError):
                sockets.enter_context(connect(url, start))
        assert http.get(f"{url}/healthz").is_success


def test_endless_headers_and_pipelines_are_cut_off(site):
    assert b"headers are over" in read_until_closed(connect(site, HEAD + b"A: " + b"b" * 2**16))
    request = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n"
    assert read_until_closed(connect(site, request * 500)).count(b"200 OK") < 500


def test_large_bodies_take_turns_and_small_ones_pass(gallery, crops, tmp_path, monkeypatch):
    monkeypatch.setattr("reid_zoo.serving.app.LARGE_BODIES_AT_ONCE", 1)
    large = crops[0].read_bytes() + bytes(2 * bodies.LARGE_BODY)
    with serving(tmp_path, gallery=gallery.path) as url, ThreadPoolExecutor(4) as pool:
        assert all(pool.map(lambda _: http.post(f"{url}/search", content=large).is_success, range(4)))
        monkeypatch.setattr(bodies, "WAIT_SECONDS", 0.01)
        # More than the system's buffers hold, so it has its turn once this is sent.
        with connect(url, HEAD + b"Content-Length: 30000000\r\n\r\n" + bytes(25_000_000)):
            assert http.post(f"{url}/search", content=large).status_code == 503
            assert http.post(f"{url}/search", content=crops[0].read_bytes()).is_success


def test_large_images_are_decoded_by_one_thread(site, monkeypatch):
    threads, read_image = set(), workers.read_image

    def spy(source, *arguments):
        if isinstance(source, bytes):
            threads.add(threading.current_thread())
        return read_image(source, *arguments)

    monkeypatch.setattr(workers, "read_image", spy)
    image = saved(Image.new("L", (1500, 3000)), "PNG")
    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(lambda _: http.post(f"{site}/search", content=image).is_success, range(6)))
    assert len(threads) == 1


@pytest.mark.parametrize(
    ("mode", "size", "format"),
    [("I;16", (4001, 4000), "PNG"), ("1", (9000, 8000), "PNG"), ("RGB", (4001, 4000), "WEBP")],
)
def test_an_image_over_the_limit_is_refused(site, mode, size, format):
    reply = http.post(f"{site}/search", content=saved(Image.new(mode, size), format, lossless=True, method=0))
    assert reply.status_code == 400 and "limit of" in reply.json()["error"]
