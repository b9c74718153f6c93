"""TensorFlow Serving's predict, status and metadata API."""

import re
import threading
from typing import Any

from fastapi import Request, Response
from fastapi.concurrency import run_in_threadpool

from reid_zoo.errors import ReidError
from reid_zoo.serving.bodies import read_body
from reid_zoo.serving.litert import LiteRtRunner
from reid_zoo.serving.protocol import read_request, write_reply
from reid_zoo.serving.replies import Reply
from reid_zoo.serving.repository import Repository

_MODEL = r"/v1/models/(?P<name>[^/:]+)(?:/versions/(?P<version>[0-9]{1,18})|/labels/(?P<label>[^/:]+))?"
_PATHS = {
    "POST": re.compile(_MODEL + ":predict", re.IGNORECASE),
    "GET": re.compile(_MODEL + "(?P<metadata>/metadata)?", re.IGNORECASE),
}
_FEW_IMAGES = 2**16  # bytes, which are parsed sooner than a thread is reached
_parsing = threading.Lock()  # text can take eight times its size while it is parsed


async def answer(request: Request) -> Response:
    """Reply to a request below /v1/ with a prediction, a model's status or its metadata."""
    repository: Repository = request.app.state.repository
    name, number, wants_metadata = _read_path(request)
    if request.method == "POST":
        async with read_body(request) as body:
            return Response(await _predict(repository, name, number, body), media_type="application/json")
    if wants_metadata:
        return Reply(_metadata(repository, name, number))
    return Reply(
        {"model_version_status": [version.status() for version in repository.versions(name, number)]}
    )


async def _predict(repository: Repository, name: str, number: int | None, body: bytes) -> bytes:
    version, runner = repository.loaded(name, number)
    if isinstance(runner, LiteRtRunner) and len(body) <= _FEW_IMAGES:
        signature, inputs, by_row = read_request(body, version.manifest["signature_def"])
        return write_reply(await runner.run_async(signature, inputs), by_row)

    def predict() -> bytes:
        with _parsing:
            signature, inputs, by_row = read_request(body, version.manifest["signature_def"])
        return write_reply(runner.run(signature, inputs), by_row)

    return await run_in_threadpool(predict)


def _read_path(request: Request) -> tuple[str, int | None, bool]:
    path, pattern = request.scope["path"], _PATHS.get(request.method)
    match = pattern and pattern.fullmatch(path)
    if not match or (request.method == "POST" and request.scope["query_string"]):
        raise ReidError(f"Malformed request: {request.method} {path}")
    if match["label"]:
        raise ReidError(f"Unrecognized servable version label: {match['label']}")
    number = int(match["version"]) if match["version"] else None
    return match["name"], number, bool(match.groupdict().get("metadata"))


def _metadata(repository: Repository, name: str, number: int | None) -> dict[str, Any]:
    version, _ = repository.loaded(name, number)
    return {
        "model_spec": {"name": name, "signature_name": "", "version": str(version.number)},
        "metadata": {"signature_def": {"signature_def": version.manifest["signature_def"]}},
    }
