import json
import shutil
import socket
import subprocess

import httpx
import numpy as np
import pytest
from PIL import Image
from served import COMMAND_WITHOUT_TENSORFLOW, saved, serving, states, wait_for

import reid_zoo
from reid_zoo import ImageError, ReidError
from reid_zoo.serving import client, repository
from reid_zoo.serving.client import RemoteEncoder


@pytest.fixture
def remote(server):
    with RemoteEncoder(f"{server}/v1/models/site", batch_size=5, retries=2) as remote:
        yield remote


@pytest.fixture
def network(remote, monkeypatch):
    """Notes each request from now on, and answers the next ones with what a test puts in `faults`."""
    send = httpx.HTTPTransport.handle_request

    def handle(transport, request):
        handle.requests.append(json.loads(request.content))
        fault = handle.faults.pop(0) if handle.faults else send(transport, request)
        if isinstance(fault, Exception):
            raise fault
        return fault

    handle.requests, handle.faults = [], []
    monkeypatch.setattr(httpx.HTTPTransport, "handle_request", handle)
    monkeypatch.setattr(client, "_FIRST_PAUSE", 0)
    return handle


def test_it_answers_as_the_local_model_for_every_kind_of_image(remote, site_model, crops):
    with Image.open(crops[0]) as image:
        images = [
            *crops[:4],
            image.copy(),
            np.asarray(image),
            saved(image, "TIFF"),
            saved(image.convert("P"), "BMP"),
        ]
    cameras = [1, "front door", None, "c9"] * 2
    np.testing.assert_array_equal(remote.embed(images, cameras), site_model.embed(images, cameras))
    np.testing.assert_array_equal(remote.encode(images, 64, "cam1"), site_model.encode(images, 64, "c1"))
    assert remote.encode([]).shape == (0, 32)


def test_it_sends_batches_and_keeps_bad_images_at_home(remote, network, crops):
    results = list(remote.embed_each([*crops[:11], b"junk"], [None] * 12))
    assert sorted(len(request["instances"]) for request in network.requests) == [1, 5, 5]
    assert [isinstance(result, ImageError) for result in results] == [False] * 11 + [True]
    assert "image 11" in str(results[-1])


@pytest.mark.parametrize(
    "fault", [httpx.ConnectError("refused"), httpx.ReadError("reset"), httpx.Response(503)]
)
def test_a_lost_connection_or_a_busy_server_is_retried(remote, network, crops, fault):
    network.faults += [fault] * 2
    assert remote.encode(crops[0]).shape == (1, 32)
    network.faults += [fault] * 3
    with pytest.raises(ReidError, match=r"cannot reach|answered 503"):
        remote.encode(crops[0])
    assert len(network.requests) == 6


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (httpx.ReadTimeout(""), "within 30 s"),
        (httpx.Response(400, json={"error": "no good\n[[node]]"}), "400: no good$"),
        (httpx.Response(500, text="<html>"), "500: Internal Server Error"),
        (httpx.Response(200, text="<html>"), "does not answer as"),
        (httpx.Response(200, json={"predictions": [1]}), "does not answer as"),
    ],
)
def test_nothing_else_is_retried(remote, network, crops, fault, message):
    network.faults.append(fault)
    with pytest.raises(ReidError, match=message):
        remote.encode(crops[0])
    assert len(network.requests) == 1


def test_a_silent_server_times_out():
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(ReidError, match=r"within 0\.1 s"):
        RemoteEncoder(f"http://127.0.0.1:{silent.getsockname()[1]}/v1/models/m", timeout=0.1)


def test_another_model_under_the_same_version_is_noticed(remote, network, crops):
    network.faults.append(
        httpx.Response(200, json={"predictions": [{"embedding": [1] * 256, "fingerprint": "x"}]})
    )
    with pytest.raises(ReidError, match="another model"):
        remote.encode(crops[0])


def test_it_keeps_to_its_model_as_versions_come_and_go(exports, tmp_path, tiny_model, crops, monkeypatch):
    monkeypatch.setattr(repository, "POLL_SECONDS", 0.05)
    shutil.copytree(exports / "tiny", tmp_path / "m")
    with serving(tmp_path) as server, RemoteEncoder(url := f"{server}/v1/models/m") as remote:

        def publish(model, number):
            shutil.copytree(exports / model / "1", tmp_path / f"m/{number}")
            wait_for(lambda: states(url).get(number) == "AVAILABLE")

        for model, number, pinned in (("site", 2, 1), ("tiny", 3, 3), ("site", 4, 3)):
            publish(model, number)
            np.testing.assert_array_equal(remote.encode(crops[:2]), tiny_model.encode(crops[:2]))
            assert remote.version == pinned
        assert RemoteEncoder(f"{url}/versions/3").fingerprint == tiny_model.fingerprint
        publish("site", 5)
        with pytest.raises(ReidError, match="another model than the version 3"):
            remote.encode(crops[0])


def test_urls(server):
    for ending in ("/", ":predict", "/versions/1", "/versions/1:predict"):
        assert RemoteEncoder(f"{server}/v1/models/tiny{ending}").name == "tiny"
    with pytest.raises(ReidError, match="write it as"):
        RemoteEncoder(server)
    with pytest.raises(ReidError, match="404: Servable not found"):
        RemoteEncoder(f"{server}/v1/models/other")


def test_tokens_are_sent_and_never_shown(exports, monkeypatch):
    token = "0123456789abcdef"
    with serving(exports / "tiny", token=token) as server:
        url = f"{server}/v1/models/tiny"
        with pytest.raises(ReidError, match=r"401.*REID_ZOO_TOKEN"):
            RemoteEncoder(url)
        assert token not in repr(RemoteEncoder(url.replace("//", f"//me:{token}@")))
        assert RemoteEncoder(url, token=token).bits == 256
        monkeypatch.setenv("REID_ZOO_TOKEN", token)
        assert RemoteEncoder(url).bits == 256


def test_a_gallery_filled_through_a_server_is_searched_locally(remote, site_model, crops, tmp_path):
    ids = reid_zoo.Gallery(tmp_path / "g", remote).add(crops)
    [[match]] = reid_zoo.Gallery(tmp_path / "g", site_model).search(crops[3], k=1)
    assert (match.id, match.distance) == (ids[3], 0)


def test_the_command_line_takes_a_url_and_needs_no_tensorflow(server, tiny_model, crops, tmp_path):
    arguments = ["encode", crops[0], "--model", f"{server}/v1/models/tiny", "--out", tmp_path / "codes.npz"]
    subprocess.run([*COMMAND_WITHOUT_TENSORFLOW, *arguments], check=True)
    np.testing.assert_array_equal(np.load(tmp_path / "codes.npz")["codes"], tiny_model.encode(crops[0]))


def test_the_environment_s_token_goes_only_to_the_user_s_own_server(monkeypatch):
    def sent_to(server, **options):
        with pytest.raises(ReidError, match="401"):
            RemoteEncoder(f"{server}/v1/models/tiny", **options)
        return "authorization" in requests.pop().headers

    requests = []
    refuse = staticmethod(lambda request: requests.append(request) or httpx.Response(401))
    monkeypatch.setattr(httpx.HTTPTransport, "handle_request", refuse)  # so nothing is connected to
    monkeypatch.setenv("REID_ZOO_TOKEN", "0123456789abcdef")
    assert not sent_to("https://own.invalid")
    monkeypatch.setenv("REID_ZOO_TOKEN_SERVER", "https://own.invalid:443/")
    assert sent_to("https://own.invalid")
    assert not any(map(sent_to, ["http://own.invalid", "https://own.invalid:8", "https://other.invalid"]))
    assert sent_to("http://other.invalid", token="fedcba9876543210")
