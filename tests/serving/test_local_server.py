"""What `reid-zoo serve` adds to the contract: new versions, guards and limits."""

import gzip
import json
import shutil
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from served import COMMAND_WITHOUT_TENSORFLOW, b64, codes_of, http, serving, states, wait_for

from reid_zoo import Gallery, ReidError
from reid_zoo.serving import bodies, repository
from reid_zoo.serving.client import RemoteEncoder
from reid_zoo.serving.protocol import MAX_BATCH
from reid_zoo.serving.repository import Repository
from reid_zoo.serving.server import LocalServer

TOKEN = "0123456789abcdef"
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(), max_size=4),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["b64", "image_bytes", "camera", "pixels"]), inner)
    ),
    max_leaves=6,
)


@pytest.fixture
def tiny(server):
    return f"{server}/v1/models/tiny"


@pytest.fixture
def publish(exports, tmp_path):
    def publish(model, number):
        shutil.copytree(exports / model / "1", tmp_path / "m/.partial")
        return (tmp_path / "m/.partial").rename(tmp_path / f"m/{number}")

    return publish


def post(url, *images, **options):
    return http.post(f"{url}:predict", json={"instances": [b64(image) for image in images]}, **options)


def available(models):
    models.refresh()
    return [version.number for version in models.versions("m") if version.runner]


def test_codes_are_exactly_encodes(tiny, tiny_model, crops):
    np.testing.assert_array_equal(
        codes_of(post(tiny, *crops).json()["predictions"]), tiny_model.encode(crops)
    )


def test_a_bad_image_fails_only_its_own_request(tiny, crops):
    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda image: post(tiny, crops[0], image), [crops[1], b"junk"] * 24))
    assert [reply.status_code for reply in replies] == [200, 400] * 24
    assert replies[1].json()["error"].startswith("cannot read image 1")


def test_no_request_is_lost_across_a_version_change(
    publish, tmp_path, tiny_model, site_model, crops, monkeypatch
):
    monkeypatch.setattr(repository, "POLL_SECONDS", 0.05)
    old, new = (model.encode(crops[0].read_bytes()).tobytes() for model in (tiny_model, site_model))

    def call_until_new(url):
        answers = []
        wait_for(
            lambda: (
                answers.append(codes_of(post(url, crops[0]).json()["predictions"]).tobytes())
                or new in answers
            )
        )
        return answers

    publish("tiny", 1)
    with serving(tmp_path) as server, ThreadPoolExecutor(4) as pool:
        url = f"{server}/v1/models/m"
        assert codes_of(post(url, crops[0]).json()["predictions"]).tobytes() == old
        callers = [pool.submit(call_until_new, url) for _ in range(4)]
        publish("site", 2)
        assert {answer for caller in callers for answer in caller.result()} <= {old, new}
        assert states(url) == {2: "AVAILABLE", 1: "AVAILABLE"}


def test_the_newest_two_are_kept_and_deleting_rolls_back(publish, tmp_path):
    versions = [publish("tiny", number) for number in (2, 9, 10)]
    models = Repository(tmp_path)
    assert available(models) == [10, 9]
    shutil.rmtree(versions[2])
    assert available(models) == [9, 2]
    shutil.rmtree(tmp_path / "m")
    models.refresh()
    assert models.models == {}


def test_a_half_copied_version_waits_until_it_is_whole(publish, tmp_path):
    publish("tiny", 1)
    weights = publish("site", 2) / "variables"
    weights.rename(tmp_path / "aside")
    models = Repository(tmp_path)
    assert available(models) == [1]
    status = models.versions("m", 2)[0].status()
    assert status["state"] == "END" and "incomplete" in status["status"]["error_message"]
    (tmp_path / "aside").rename(weights)
    assert available(models) == [2, 1]


def test_an_export_from_a_later_release_is_named_as_such(publish, tmp_path):
    (publish("tiny", 1) / "assets.extra/manifest.json").write_text('{"format": 99}')
    models = Repository(tmp_path)
    assert available(models) == []
    assert "upgrade reid_zoo" in models.versions("m")[0].error


@pytest.mark.parametrize(
    ("host", "status"),
    [("localhost:80", 200), ("[::1]:80", 200), ("site.example", 403), ("127.0.0.1.site.example", 403)],
)
def test_the_host_header(tiny, host, status):
    assert http.get(tiny, headers={"Host": host}).status_code == status


def test_cross_site_writes(server, tiny, crops):
    for headers in ({"Origin": "http://site.example"}, {"Origin": "null"}, {"Origin": "http://127.0.0.1:1"}):
        assert post(tiny, crops[0], headers=headers).status_code == 403
    assert post(tiny, crops[0], headers={"Sec-Fetch-Site": "cross-site"}).status_code == 403
    assert (
        post(tiny, crops[0], headers={"Origin": server, "Sec-Fetch-Site": "same-origin"}).status_code == 200
    )


def test_a_token_guards_every_path(exports):
    with serving(exports / "tiny", token=TOKEN) as server:
        url = f"{server}/v1/models/tiny"
        for authorization in ("", "Bearer", f"Bearer {TOKEN}0", "Basic é", "Basic a", TOKEN):
            assert http.get(url, headers={"Authorization": authorization.encode()}).status_code == 401
        assert http.get(server).headers["www-authenticate"].startswith("Basic")
        assert http.get(url, headers={"Authorization": f"Bearer {TOKEN}", "Host": "site.example"}).is_success
        assert http.get(url, auth=("anyone", TOKEN)).is_success


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"host": "0.0.0.0"}, "set REID_ZOO_TOKEN"),
        ({"host": ""}, "set REID_ZOO_TOKEN"),
        ({"token": "short"}, "16 or more"),
        ({"writable": True}, "name it with --gallery"),
        ({"keep_crops": True}, "needs --writable"),
        ({"engine": "litrt"}, "did you mean litert"),
        ({"gallery": "no.gallery"}, "there is no gallery"),
    ],
)
def test_bad_settings_are_refused_before_listening(tmp_path, options, message):
    with pytest.raises(ReidError, match=message):
        LocalServer(tmp_path, port=0, **options)


def test_a_wrong_folder_or_a_busy_port(exports, tmp_path):
    with pytest.raises(ReidError, match="reid-zoo export"):
        LocalServer(tmp_path / "missing", port=0)
    with pytest.raises(ReidError, match="one version"):
        LocalServer(exports / "tiny/1", port=0)
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(ReidError, match="another --port"):
        LocalServer(tmp_path, port=taken.getsockname()[1])


def test_the_body_limit_holds_however_the_body_comes(tiny, monkeypatch):
    monkeypatch.setattr(bodies, "MAX_BODY", 1000)
    url, body = f"{tiny}:predict", b" " * 1001
    assert http.post(url, content=body[1:]).status_code == 400
    assert http.post(url, content=body).status_code == 413
    assert http.post(url, content=iter([body[:600], body[600:]])).status_code == 413
    assert (
        http.post(url, content=gzip.compress(body), headers={"Content-Encoding": "gzip"}).status_code == 413
    )
    assert http.post(url, content=b"{}", headers={"Content-Encoding": "gzip"}).status_code == 400


def test_the_batch_limit(tiny, crops):
    assert len(post(tiny, *[crops[0]] * MAX_BATCH).json()["predictions"]) == MAX_BATCH
    assert f"at most {MAX_BATCH}" in post(tiny, *[crops[0]] * (MAX_BATCH + 1)).json()["error"]


@pytest.mark.parametrize("value", [256, -1, 1.0, True, "1", None, [1]])
def test_pixels_must_be_bytes(tiny, value):
    pixels = np.zeros((1, 128, 64, 3), int).tolist()
    pixels[0][5][5][0] = value
    reply = http.post(f"{tiny}:predict", json={"signature_name": "encode_pixels", "instances": pixels})
    assert reply.status_code == 400


@pytest.mark.parametrize("indent", [None, 1])
def test_pixels_arrive_exactly_however_they_are_spaced(tiny, tiny_model, indent):
    pixels = np.random.default_rng(0).integers(256, size=(3, 128, 64, 3), dtype=np.uint8)
    body = json.dumps({"signature_name": "encode_pixels", "instances": pixels.tolist()}, indent=indent)
    reply = http.post(f"{tiny}:predict", content=body).json()
    np.testing.assert_array_equal(codes_of(reply["predictions"]), tiny_model.encode(pixels))


@pytest.mark.parametrize("value", [b"[],", b"{},", b"1.5,", b'"ab",'])
def test_a_flood_of_values_is_refused_unparsed(tiny, value):
    body = gzip.compress(b'{"instances": [' + value * 100_000 + b"1]}")
    reply = http.post(f"{tiny}:predict", content=body, headers={"Content-Encoding": "gzip"})
    assert reply.status_code == 400 and "too many values" in reply.json()["error"]


def test_health_needs_a_model_where_there_is_no_gallery(server, tmp_path):
    assert http.get(f"{server}/healthz").json() == {"status": "ok"}
    with serving(tmp_path) as empty:
        assert http.get(f"{empty}/healthz").status_code == 503


def test_a_gallery_filled_through_a_server_uses_the_exports_model(server, exports, crops, tmp_path):
    Gallery(tmp_path / "g", RemoteEncoder(f"{server}/v1/models/tiny")).add(crops[:3])
    with serving(exports, gallery=tmp_path / "g") as url:
        assert http.post(f"{url}/search", content=crops[1].read_bytes()).json()["matches"][0]["distance"] == 0


@given(
    signature=st.sampled_from(["", "encode_pixels", "embed_by_camera", "fingerprint", "\ud800"]),
    form=st.sampled_from(["instances", "inputs"]),
    content=JSON,
)
def test_no_json_breaks_the_server(server, signature, form, content):
    body = json.dumps({"signature_name": signature, form: content})
    assert http.post(f"{server}/v1/models/tiny:predict", content=body).status_code in (200, 400)


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not on PATH")
def test_the_command_answers_the_curl_example_without_tensorflow(exports, tiny_model, crops):
    command = [*COMMAND_WITHOUT_TENSORFLOW, "serve", exports / "tiny", "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as child:
        try:
            url = next(line for line in child.stderr if line.startswith("Serving ")).split()[1]
            reply = subprocess.check_output([Path(__file__).parents[2] / "serving/request.sh", crops[0], url])
        finally:
            child.send_signal(signal.SIGINT)
    assert url.startswith("http://127.0.0.1:") and child.returncode == 0
    np.testing.assert_array_equal(codes_of(json.loads(reply)["predictions"]), tiny_model.encode(crops[0]))
