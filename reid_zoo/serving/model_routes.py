"""TensorFlow Serving's predict, status and metadata API."""

import asyncio
import re
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from fastapi import Request, Response

from reid_zoo.errors import ReidError
from reid_zoo.serving.bodies import read_body
from reid_zoo.serving.protocol import read_request, write_reply
from reid_zoo.serving.replies import Reply
from reid_zoo.serving.repository import Repository

_MODEL = r"/v1/models/(?P<name>[^/:]+)(?:/versions/(?P<version>[0-9]{1,18})|/labels/(?P<label>[^/:]+))?"
_PATHS = {
    "POST": re.compile(_MODEL + ":predict", re.IGNORECASE),
    "GET": re.compile(_MODEL + "(?P<metadata>/metadata)?", re.IGNORECASE),
}
# These threads mostly wait for the workers. They are apart from FastAPI's, which the gallery uses.
_threads = ThreadPoolExecutor(64, "reid-zoo-predict")


async def answer(request: Request) -> Response:
    repository: Repository = request.app.state.repository
    name, number, wants_metadata = _read_path(request)
    if request.method == "POST":
        async with read_body(request) as body:
            reply = await asyncio.wrap_future(_threads.submit(_predict, repository, name, number, body))
        return Response(reply, media_type="application/json")
    if wants_metadata:
        return Reply(_metadata(repository, name, number))
    return Reply(
        {"model_version_status": [version.status() for version in repository.versions(name, number)]}
    )


def _predict(repository: Repository, name: str, number: int | None, body: bytes) -> bytes:
    version, runner = repository.loaded(name, number)
    signature, inputs, by_row = read_request(body, version.manifest["signature_def"])
    return write_reply(runner.run(signature, inputs), by_row)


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
