"""TensorFlow Serving's REST API, asked of every server at hand.

Both engines of `reid-zoo serve` always run. So does `tensorflow_model_server` where it is on PATH, and the
model at REID_ZOO_TEST_URL, which is compared with the zoo name or folder in REID_ZOO_TEST_MODEL.
"""

import gzip
import json
import os
import shutil
import socket
import subprocess
from contextlib import contextmanager, suppress

import httpx
import numpy as np
import pytest
from PIL import Image
from served import b64, codes_of, equal_bits, http, saved, serving, states, wait_for

import reid_zoo
from reid_zoo.data.images import read_image
from reid_zoo.serving.client import RemoteEncoder
from reid_zoo.serving.signatures import SIGNATURES


@contextmanager
def real_server(model_folder, scratch):
    """It listens on every interface while it runs; no flag changes that."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url = f"http://127.0.0.1:{port}/v1/models/site"

    def is_up():
        with suppress(httpx.ConnectError):
            return "AVAILABLE" in states(url).values()

    flags = ["--port=0", f"--grpc_socket_path={scratch}/grpc", f"--rest_api_port={port}", "--model_name=site"]
    with subprocess.Popen(["tensorflow_model_server", *flags, f"--model_base_path={model_folder}"]) as child:
        try:
            wait_for(is_up)
            yield url
        finally:
            child.terminate()


@pytest.fixture(
    scope="module", params=["litert", "tensorflow", "tensorflow_model_server", "REID_ZOO_TEST_URL"]
)
def target(request, exports, site_model, tmp_path_factory):
    if request.param == "REID_ZOO_TEST_URL":
        url = os.environ.get(request.param) or pytest.skip("REID_ZOO_TEST_URL is not set")
        yield url, reid_zoo.load(os.environ.get("REID_ZOO_TEST_MODEL") or url.rpartition("/")[2])
    elif request.param == "tensorflow_model_server":
        if not shutil.which(request.param):
            pytest.skip("tensorflow_model_server is not on PATH")
        with real_server(exports / "site", tmp_path_factory.mktemp("tfs")) as url:
            yield url, site_model
    else:
        with serving(exports / "site", engine=request.param) as url:
            yield f"{url}/v1/models/site", site_model


@pytest.fixture
def url(target):
    return target[0]


@pytest.fixture
def model(target):
    return target[1]


def predict(url, **request):
    response = http.post(f"{url}:predict", json=request)
    assert response.status_code == 200, response.text
    assert response.headers["content-type"] == "application/json"
    return response.json()


def refusal(response):
    assert response.json().keys() == {"error"}
    return response.status_code


def test_codes_are_encodes(url, model, crops):
    reply = predict(url, instances=[b64(path) for path in crops])
    assert reply.keys() == {"predictions"}
    assert equal_bits(codes_of(reply["predictions"]), model.encode(crops, camera="")) >= 0.98


def test_every_form_of_request_means_the_same(url, crops):
    images = [b64(path) for path in crops[:2]]
    codes = predict(url, instances=images)["predictions"]
    assert predict(url, instances=[{"image_bytes": image} for image in images]) == {"predictions": codes}
    assert predict(url, inputs=images, signature_name="serving_default", other=1) == {"outputs": codes}
    assert predict(url, inputs={"image_bytes": images, "other": [1]}) == {"outputs": codes}
    assert predict(f"{url}/versions/{max(states(url))}", instances=images) == {"predictions": codes}
    body = gzip.compress(json.dumps({"instances": images}).encode())
    headers = {"Content-Encoding": "gzip", "Content-Type": "text/plain"}
    assert http.post(f"{url}:predict", content=body, headers=headers).json() == {"predictions": codes}


def test_pixels(url, model, crops):
    pixels = np.stack([read_image(path, model.input_size) for path in crops[:4]])
    reply = predict(url, signature_name="encode_pixels", instances=pixels.tolist())
    assert equal_bits(codes_of(reply["predictions"]), model.encode(pixels)) >= 0.98


def test_embeddings(url, model, crops):
    embeddings = np.array(
        predict(url, signature_name="embed", instances=list(map(b64, crops[:4])))["predictions"]
    )
    assert np.linalg.norm(embeddings, axis=1) == pytest.approx(1, abs=1e-4)
    assert (embeddings * model.embed(crops[:4], camera="")).sum(axis=1).min() > 0.99


def test_each_image_gets_its_cameras_correction(url, model, crops):
    cameras = ["c1", "Cam_01", "front door", "", "elsewhere"]
    rows = [{"image_bytes": b64(crops[0]), "camera": camera} for camera in cameras]
    codes = codes_of(predict(url, signature_name="encode_by_camera", instances=rows)["predictions"])
    for code, expected in zip(codes, model.encode([crops[0]] * len(rows), camera=cameras), strict=True):
        assert equal_bits(code, expected) >= 0.96


def test_several_outputs_are_named(url, model, crops):
    columns = {"image_bytes": [b64(crops[0])], "camera": [""]}
    outputs = predict(url, signature_name="embed_by_camera", inputs=columns)["outputs"]
    row = {name: values[0] for name, values in columns.items()}
    [prediction] = predict(url, signature_name="embed_by_camera", instances=[row])["predictions"]
    assert prediction == {"embedding": outputs["embedding"][0], "fingerprint": model.fingerprint}
    assert outputs["fingerprint"] == [model.fingerprint]


def test_fingerprint(url, model):
    assert predict(url, signature_name="fingerprint", instances=["", ""]) == {
        "predictions": [model.fingerprint] * 2
    }


def test_status(url):
    version = max(states(url))
    status = {
        "version": str(version),
        "state": "AVAILABLE",
        "status": {"error_code": "OK", "error_message": ""},
    }
    assert http.get(f"{url}/versions/{version}").json() == {"model_version_status": [status]}


def test_metadata(url):
    reply = http.get(f"{url}/metadata").json()
    version = str(max(states(url)))
    assert reply["model_spec"] == {"name": url.rpartition("/")[2], "signature_name": "", "version": version}
    signatures = reply["metadata"]["signature_def"]["signature_def"]
    assert signatures.keys() == {*SIGNATURES, "__saved_model_init_op"}
    assert signatures["serving_default"].keys() == {"inputs", "outputs", "method_name", "defaults"}
    assert signatures["serving_default"]["inputs"] == {
        "image_bytes": {
            "dtype": "DT_STRING",
            "tensor_shape": {"dim": [{"size": "-1", "name": ""}], "unknown_rank": False},
            "name": "serving_default_image_bytes:0",
        }
    }


def test_bad_requests_are_400(url, crops):
    image = b64(crops[0])
    requests = [
        [],
        {},
        {"instances": []},
        {"instances": image},
        {"instances": [image], "inputs": [image]},
        {"instances": [image], "signature_name": "nothing"},
        {"instances": [image], "signature_name": 1},
        {"instances": [image], "signature_name": "embed_by_camera"},
        {"instances": [image, [image]]},
        {"instances": [{"picture": image}]},
        {"instances": [{"b64": "*"}]},
        {"instances": [1]},
        {"instances": [str(crops[0])]},  # a string is content, never a path
        {"instances": [image, b64(b"")]},
        {"instances": [b64(crops[0].read_bytes()[:900])]},
        {"instances": [[[[0, 0, 0]]]], "signature_name": "encode_pixels"},
        {"inputs": {"image_bytes": [image]}, "signature_name": "embed_by_camera"},
    ]
    for request in requests:
        assert refusal(http.post(f"{url}:predict", json=request)) == 400, request
    assert refusal(http.post(f"{url}:predict", content=b'{"instances": [')) == 400


def test_bad_paths_and_verbs_are_400(url, crops):
    for path in (":predict/", ":predict?a=1", ":guess", "", "/labels/stable:predict"):
        assert refusal(http.post(url + path, json={"instances": [b64(crops[0])]})) == 400, path
    assert refusal(http.get(f"{url}:predict")) == 400
    assert refusal(http.put(url)) == 400


@pytest.mark.parametrize("missing", ["-other", "/versions/0", "/versions/999999"])
def test_what_is_not_loaded_is_404(url, crops, missing):
    response = http.post(f"{url}{missing}:predict", json={"instances": [b64(crops[0])]})
    assert refusal(response) == 404
    assert response.json()["error"].startswith("Servable not found")
    assert refusal(http.get(url + missing)) == refusal(http.get(f"{url}{missing}/metadata")) == 404


def test_awkward_images_are_read_rightly_or_refused(url, model, crops):
    exif = Image.Exif()
    exif[0x0112] = 6
    with Image.open(crops[0]) as image:
        turned = saved(image.rotate(90, expand=True), "JPEG", exif=exif)
        files = [turned, saved(image.convert("P"), "BMP"), saved(image, "TIFF"), saved(image, "GIF")]
    for file in files:
        response = http.post(f"{url}:predict", json={"instances": [b64(file)]})
        if file is turned or response.is_success:
            assert equal_bits(codes_of(response.json()["predictions"]), model.encode(file)) >= 0.96
        else:
            assert refusal(response) == 400
    huge = http.post(f"{url}:predict", json={"instances": [b64(saved(Image.new("1", (9000, 8000)), "PNG"))]})
    assert refusal(huge) == 400 and "over the limit" in huge.text


def test_the_client(url, model, crops):
    with RemoteEncoder(url, batch_size=10) as remote:
        assert (remote.fingerprint, remote.bits) == (model.fingerprint, model.bits)
        assert equal_bits(remote.encode(crops, camera=1), model.encode(crops, camera=1)) >= 0.98
