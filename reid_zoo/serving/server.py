"""`reid-zoo serve`: exports behind TensorFlow Serving's REST API, and a gallery, with no Docker."""

import socket
from contextlib import suppress
from pathlib import Path

import uvicorn

from reid_zoo.errors import ReidError
from reid_zoo.files import StrPath
from reid_zoo.serving.app import create_app
from reid_zoo.serving.connections import MAX_CONNECTIONS, Connection
from reid_zoo.serving.guards import TOKEN_VARIABLE, check_token, is_loopback
from reid_zoo.serving.repository import Repository
from reid_zoo.serving.served_gallery import ServedGallery

STOP_SECONDS = 5


class LocalServer:
    """Has its port and its models once it is made, and answers during `run`.

    Args:
        base: The folder of exports, or one model's. With a gallery it need not exist.
        host: The address to listen on. Any but loopback needs a token.
        port: The port, or 0 for a free one.
        token: What callers must send as a bearer token.
        gallery: A gallery's file or `postgresql://` URL, to serve with its routes and page.
        writable: Whether requests may change the gallery.
        keep_crops: Whether the images that requests add are stored too.
        engine: "litert" or "tensorflow", for the exports.

    Raises:
        ReidError: If the settings do not fit, there is no such folder or gallery, or the port is taken.

    Example:
        >>> LocalServer(gallery="site.gallery", port=8501).run()
    """

    def __init__(
        self,
        base: StrPath = "savedmodels",
        *,
        host: str = "127.0.0.1",
        port: int = 8501,
        token: str | None = None,
        gallery: StrPath | None = None,
        writable: bool = False,
        keep_crops: bool = False,
        engine: str = "litert",
    ) -> None:
        check_token(token)
        if token is None and not is_loopback(host):
            raise ReidError(
                f"other machines could reach {host or 'every address'}; set {TOKEN_VARIABLE} first"
            )
        if writable and gallery is None:
            raise ReidError("--writable lets requests change a gallery; name it with --gallery")
        if keep_crops and not writable:
            raise ReidError("--keep-crops stores the images that requests add, so it needs --writable")
        if gallery is None and not Path(base).is_dir():
            raise ReidError(f"there is no folder {base}; make it: reid-zoo export MODEL --out {base}")
        if Path(base, "saved_model.pb").exists():
            raise ReidError(f"{base} is one version; serve the folder above it")
        self._repository = Repository(base, engine)
        self._repository.refresh()
        served = None if gallery is None else ServedGallery(gallery, self._repository, keep_crops)
        self.gallery_name = served and served.current().path.name  # a URL may hold a password
        self._socket = _listen(host, port)
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{self._socket.getsockname()[1]}"
        config = uvicorn.Config(
            create_app(self._repository, token, served, writable),
            http=Connection,
            ws="none",
            log_level="warning",
            access_log=False,
            proxy_headers=False,
            limit_concurrency=MAX_CONNECTIONS + 1,
            timeout_graceful_shutdown=STOP_SECONDS,
        )
        self._server = uvicorn.Server(config)

    @property
    def model_urls(self) -> list[str]:
        """The URL of each model being served, which `RemoteEncoder` takes."""
        return [f"{self.url}/v1/models/{name}" for name in self._repository.models]

    def run(self) -> None:
        """Answer until `stop`, Ctrl-C or SIGTERM, then give the requests in hand `STOP_SECONDS`."""
        with self._socket, suppress(KeyboardInterrupt):
            self._server.run([self._socket])

    def stop(self) -> None:
        """Make `run` return. It may be called from any thread, and does not wait."""
        self._server.should_exit = True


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
