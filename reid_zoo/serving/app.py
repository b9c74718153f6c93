"""TensorFlow Serving's predict, status and metadata API, as a FastAPI application."""

import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from fastapi import FastAPI, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, Response
from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send

from reid_zoo.errors import ReidError
from reid_zoo.serving.guards import check_caller, read_body
from reid_zoo.serving.protocol import HttpError, read_request, write_reply
from reid_zoo.serving.repository import Repository

_MODEL = r"/v1/models/(?P<name>[^/:]+)(?:/versions/(?P<version>[0-9]{1,18})|/labels/(?P<label>[^/:]+))?"
_PATHS = {
    "POST": re.compile(_MODEL + ":predict", re.IGNORECASE),
    "GET": re.compile(_MODEL + "(?P<metadata>/metadata)?", re.IGNORECASE),
}


def create_app(repository: Repository, token: str | None = None) -> FastAPI:
    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        with repository.watching():
            yield

    def predict(name: str, number: int | None, body: bytes) -> Response:
        version, runner = repository.loaded(name, number)
        signature, inputs, by_row = read_request(body, version.manifest["signature_def"])
        return Response(write_reply(runner.run(signature, inputs), by_row), media_type="application/json")

    async def answer(request: Request) -> Response:
        name, number, wants_metadata = _read_path(request)
        if request.method == "POST":
            return await run_in_threadpool(predict, name, number, await read_body(request))
        if wants_metadata:
            return JSONResponse(_metadata(repository, name, number))
        statuses = [version.status() for version in repository.versions(name, number)]
        return JSONResponse({"model_version_status": statuses})

    app = FastAPI(lifespan=lifespan, openapi_url=None)  # its documentation pages would load scripts from afar
    app.add_route("/v1/{path:path}", answer, ["GET", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"])
    for kind in (ReidError, RequestValidationError, ClientDisconnect):
        app.add_exception_handler(kind, lambda _, error: _refusal(error))
    app.add_middleware(_Guarded, token=token)
    return app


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


def _refusal(error: Exception) -> Response:
    status, message = error.status if isinstance(error, HttpError) else 400, str(error)
    if isinstance(error, RequestValidationError):
        message = "; ".join(f"{problem['loc'][-1]}: {problem['msg']}" for problem in error.errors())
    challenge = {"WWW-Authenticate": 'Basic realm="reid-zoo: any name, and the token as password"'}
    message = message.encode(errors="replace").decode()  # JSON can name lone surrogates
    return JSONResponse({"error": message}, status, challenge if status == 401 else None)


class _Guarded:
    """Checks the caller ahead of every route, and before any of the body is read."""

    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app, self._token = app, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        try:
            if scope["type"] == "http":
                check_caller(scope["method"], Headers(scope=scope), self._token)
        except HttpError as error:
            app = _refusal(error)
        await app(scope, receive, send)
