"""`reid-zoo serve`: exports behind TensorFlow Serving's REST API, with no Docker."""

import socket
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import uvicorn

from reid_zoo.errors import ReidError
from reid_zoo.files import StrPath
from reid_zoo.serving.app import create_app
from reid_zoo.serving.guards import TOKEN_VARIABLE, check_token, is_loopback
from reid_zoo.serving.layout import MODEL
from reid_zoo.serving.repository import Repository
from reid_zoo.zoo.registry import load

if TYPE_CHECKING:
    from reid_zoo.gallery.gallery import Gallery

MAX_CONNECTIONS = 256


class LocalServer:
    """Has its port and its models once it is made, and answers during `run`. Port 0 picks a free one."""

    def __init__(
        self,
        base: StrPath = "savedmodels",
        *,
        host: str = "127.0.0.1",
        port: int = 8501,
        token: str | None = None,
        gallery: StrPath | None = None,
        engine: str = "litert",
    ) -> None:
        check_token(token)
        if token is None and not is_loopback(host):
            raise ReidError(
                f"other machines could reach {host or 'every address'}; set {TOKEN_VARIABLE} first"
            )
        if gallery is None and not Path(base).is_dir():
            raise ReidError(f"there is no folder {base}; make it: reid-zoo export MODEL --out {base}")
        if Path(base, "saved_model.pb").exists():
            raise ReidError(f"{base} is one version; serve the folder above it")
        self._repository = Repository(base, engine)
        self._repository.refresh()
        app = create_app(self._repository, token)
        if gallery is not None:
            from reid_zoo.serving.search import search_routes

            app.include_router(search_routes(self._open_gallery(gallery)))
        self._socket = _listen(host, port)
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{self._socket.getsockname()[1]}"
        self._server = uvicorn.Server(
            uvicorn.Config(app, log_level="warning", limit_concurrency=MAX_CONNECTIONS, ws="none")
        )

    @property
    def model_urls(self) -> list[str]:
        return [f"{self.url}/v1/models/{name}" for name in self._repository.models]

    def run(self) -> None:
        """Answer until `stop`, Ctrl-C or SIGTERM, then finish the requests in hand."""
        with self._socket, suppress(KeyboardInterrupt):
            self._server.run([self._socket])

    def stop(self) -> None:
        self._server.should_exit = True

    def _open_gallery(self, path: StrPath) -> "Gallery":
        from reid_zoo.gallery.gallery import Gallery

        gallery = Gallery(path, create=False)
        # A gallery filled through a server has no copy of its model, but the export has.
        for versions in self._repository.models.values():
            for version in versions:
                if version.manifest.get("fingerprint") == gallery.fingerprint:
                    gallery = Gallery(path, load(version.folder / MODEL), create=False)
        gallery.preload()
        # So that the first search is as quick as the rest.
        gallery.model.encode(np.zeros((1, 1, 3), np.uint8))
        return gallery


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError as error:
        raise ReidError(
            f"cannot listen on {host}:{port}: {error.strerror}; try another --port or --host"
        ) from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each reply waits 40 ms for an ACK
    return listener
