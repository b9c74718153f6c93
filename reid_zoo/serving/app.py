"""The server's application: its routes, and what every request passes through."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import Depends, FastAPI, Response
from fastapi.exceptions import RequestValidationError
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

import reid_zoo
from reid_zoo.errors import ReidError, unknown_name
from reid_zoo.serving import gallery_routes, model_routes, schemas
from reid_zoo.serving.bodies import LARGE_BODIES_AT_ONCE
from reid_zoo.serving.guards import check_caller
from reid_zoo.serving.metrics import Metrics
from reid_zoo.serving.protocol import HttpError
from reid_zoo.serving.replies import Reply, refusal
from reid_zoo.serving.repository import Repository
from reid_zoo.serving.served_gallery import ServedGallery

_MODELS = "/v1/"
# Replies show people, so no cache keeps them and no other site's page may embed them.
_PRIVATE = [
    (b"cache-control", b"no-store"),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"x-content-type-options", b"nosniff"),
    (b"x-frame-options", b"DENY"),
]


def create_app(
    repository: Repository,
    token: str | None = None,
    gallery: ServedGallery | None = None,
    writable: bool = False,
) -> ASGIApp:
    """Build the ASGI application, with the gallery's routes if there is a gallery."""

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        with repository.watching():
            yield

    async def refuse(_: object, error: Exception) -> Response:
        return refusal(error)

    app = FastAPI(
        title="reid_zoo",
        version=reid_zoo.__version__,
        description="Exports are served under /v1/models, by TensorFlow Serving's REST API.",
        lifespan=lifespan,
        docs_url=None,  # these two pages would load scripts from afar
        redoc_url=None,
        # FastAPI would otherwise export each URL, with its names, wherever OTEL_* variables point.
        telemetry={"auto_configure": False, "tracing": False, "metrics": False, "logs": False},
        redirect_slashes=False,
        dependencies=[Depends(_check_parameters)],
        responses={status: {"model": schemas.Error, "description": "A refusal."} for status in ("4XX", 503)},
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.repository, app.state.gallery, app.state.writable = repository, gallery, writable
    app.state.large_bodies, metrics = asyncio.Semaphore(LARGE_BODIES_AT_ONCE), Metrics()

    @app.get("/healthz", response_model=schemas.Health)
    def check_health() -> Reply:
        """Whether the gallery can be read or, without one, whether a model is loaded."""
        try:
            if gallery is not None:
                len(gallery.current())
            elif not any(version.runner for versions in repository.models.values() for version in versions):
                raise ReidError("no model is loaded")
        except ReidError as error:
            raise HttpError(503, str(error)) from error
        return Reply({"status": "ok"})

    @app.get("/metrics", response_class=PlainTextResponse)
    def get_metrics() -> Response:
        """Requests, their durations, memory and the gallery's size, for Prometheus."""
        return Response(metrics.text(), media_type=CONTENT_TYPE_LATEST)

    if gallery is not None:
        app.include_router(gallery_routes.router)
        metrics.watch_gallery(lambda: len(gallery.current()))
    for kind in (ReidError, RequestValidationError, ClientDisconnect, HTTPException):
        app.add_exception_handler(kind, refuse)
    if token is not None:
        description = app.openapi()
        description["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        description["security"] = [{"token": []}]
    return _Guarded(app, token, metrics)


async def _check_parameters(request: Request) -> None:
    """Refuse query parameters that FastAPI would silently ignore: unknown, repeated and empty ones."""
    method = "get" if request.method == "HEAD" else request.method.lower()
    operation = request.app.openapi()["paths"][request.scope["route"].path_format][method]
    known = {
        each["name"]: each["schema"] for each in operation.get("parameters", ()) if each["in"] == "query"
    }
    seen = set()
    for name, value in request.query_params.multi_items():
        if not known:
            raise ReidError(f"there is no parameter {name[:100]!r}; this route takes none")
        if name not in known:
            raise unknown_name("parameter", name[:100], known)
        if name in seen and known[name].get("type") != "array":
            raise ReidError(f"{name}: give it only once")
        if not value.strip() and name != "camera":  # an unknown camera is no mistake
            raise ReidError(f"{name}: it is empty; give it a value or leave it out")
        seen.add(name)


class _Guarded:
    """Checks the caller ahead of every route and before any of the body is read, and counts the reply."""

    def __init__(self, app: FastAPI, token: str | None, metrics: Metrics) -> None:
        self._app, self._token, self._metrics = app, token, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        status, start, is_for_model = 500, time.perf_counter(), scope["path"].startswith(_MODELS)

        async def send_private(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status, message["headers"] = message["status"], [*message["headers"], *_PRIVATE]
            await send(message)

        try:
            request = Request({**scope, "app": self._app}, receive)
            check_caller(request.method, request.headers, self._token)
            # Predictions go round FastAPI, whose layers they do not use and would pay for with every image.
            app: ASGIApp = await model_routes.answer(request) if is_for_model else self._app
            await app(scope, receive, send_private)
        except (ReidError, ClientDisconnect) as error:
            await refusal(error)(scope, receive, send_private)
        finally:
            route = "/v1/models" if is_for_model else getattr(scope.get("route"), "path_format", "other")
            self._metrics.observe(scope["method"], route, status, time.perf_counter() - start)
