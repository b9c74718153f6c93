"""A served model, used like a local one. Imports no TensorFlow."""

import io
import os
import re
import time
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple
from urllib.parse import unquote

import httpx
import numpy as np
import orjson
from PIL import Image

from reid_zoo.codes import Embeddings
from reid_zoo.data.images import ImageSource, describe, read_image
from reid_zoo.errors import ImageError, ReidError, first_line
from reid_zoo.serving.guards import SERVER_VARIABLE, TOKEN_VARIABLE, check_token, is_loopback
from reid_zoo.serving.protocol import HttpError, b64
from reid_zoo.serving.signatures import shape_of
from reid_zoo.zoo.interface import ImageEncoder

_URL = re.compile(
    r"(?P<url>https?://[^?#]+/v1/models/(?P<name>[^/:?#]+))"
    r"(?P<choice>/versions/\d+|/labels/[^/:?#]+)?(:predict|/)?"
)
_BUSY = (429, 502, 503)
_FIRST_PAUSE = 0.25  # seconds, doubled at each retry
_IN_FLIGHT = 2  # the next batch is read and sent while the server works on this one


class _Served(NamedTuple):
    version: int
    fingerprint: str
    bits: int
    input_size: tuple[int, int]


class RemoteEncoder(ImageEncoder):
    """A served model, used like a local one. It has all the methods of `ImageEncoder`.

    It keeps to the model that it first found, and never mixes in another's codes. Images are read and
    resized here, as a local model does it, so a bad one never reaches the server. Threads may share it.

    Args:
        url: `http://HOST:PORT/v1/models/NAME`, with `/versions/N` or `/labels/L` to choose a version.
        token: The server's bearer token. By default it is read from `REID_ZOO_TOKEN`, but only for a server
            on this machine or the one that `REID_ZOO_TOKEN_SERVER` names.
        batch_size: How many images a request holds.
        timeout: How many seconds to wait for an answer.
        retries: How often to try again after a lost connection or a busy server.

    Raises:
        ReidError: If the URL is malformed, the server cannot be reached, or it has no such model.

    Example:
        >>> with reid_zoo.RemoteEncoder("http://localhost:8501/v1/models/fusion") as model:
        ...     codes = model.encode("crops")
    """

    def __init__(
        self,
        url: str,
        *,
        token: str | None = None,
        batch_size: int = 32,
        timeout: float = 30,
        retries: int = 3,
    ) -> None:
        try:
            address = httpx.URL(url)
        except httpx.InvalidURL as error:
            raise ReidError(f"the server's URL is malformed: {error}") from error
        public = str(address.copy_with(userinfo=b""))  # messages never show a password
        if not (parts := _URL.fullmatch(public)):
            raise ReidError(f"{public} names no served model; write it as http://HOST:PORT/v1/models/NAME")
        if batch_size < 1 or retries < 0:
            raise ReidError("batch_size must be at least 1, and retries at least 0")
        self.url, self._name, self._choice = parts["url"], unquote(parts["name"]), parts["choice"] or ""
        self._batch_size, self._timeout, self._retries = batch_size, timeout, retries
        token = token or _token_for(address)
        check_token(token)
        self._http = httpx.Client(
            auth=(address.username, address.password) if address.userinfo else None,
            headers={"Content-Type": "application/json"}
            | ({"Authorization": f"Bearer {token}"} if token else {}),
            timeout=timeout,
            trust_env=not is_loopback(address.host),  # pictures for this machine go through no proxy
        )
        self._served = self._look_up()

    @property
    def name(self) -> str:
        """The model's name in the URL."""
        return self._name

    @property
    def bits(self) -> int:
        """The length of the served model's full code."""
        return self._served.bits

    @property
    def fingerprint(self) -> str:
        """The fingerprint of the model that was exported."""
        return self._served.fingerprint

    @property
    def input_size(self) -> tuple[int, int]:
        """The height and width to which images are resized before they are sent."""
        return self._served.input_size

    @property
    def version(self) -> int:
        """The number of the served version that answers."""
        return self._served.version

    def embed_each(
        self, sources: Sequence[ImageSource], cameras: Sequence[str | None]
    ) -> Iterator[Embeddings | ImageError]:
        """Embed images on the server, a batch at a time, without stopping at an unreadable one.

        Args:
            sources: Paths, encoded bytes, PIL images or uint8 RGB arrays.
            cameras: The camera of each, or None.

        Yields:
            In order, each image's embedding as float32 [bits] of unit length, or the reason why it has none.

        Raises:
            ReidError: If the server cannot be reached, or now serves another model.
        """
        pending: deque[Future[list[Embeddings | ImageError]]] = deque()
        with ThreadPoolExecutor(_IN_FLIGHT) as pool:
            for start in range(0, len(sources), self._batch_size):
                rows = range(start, min(start + self._batch_size, len(sources)))
                pending.append(pool.submit(self._embed_batch, sources, cameras, rows))
                if len(pending) == _IN_FLIGHT:
                    yield from pending.popleft().result()
            while pending:
                yield from pending.popleft().result()

    def close(self) -> None:
        """Close the connections to the server, as leaving a `with` block does."""
        self._http.close()

    def __enter__(self) -> "RemoteEncoder":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"RemoteEncoder({self.url!r}, version={self.version}, fingerprint={self.fingerprint[:12]!r})"

    def _embed_batch(
        self, sources: Sequence[ImageSource], cameras: Sequence[str | None], rows: range
    ) -> list[Embeddings | ImageError]:
        results: dict[int, Embeddings | ImageError] = {}
        instances = {}
        for row in rows:
            try:
                pixels = read_image(sources[row], self.input_size, describe(sources[row], row))
            except ImageError as error:
                results[row] = error
                continue
            file = io.BytesIO()
            Image.fromarray(pixels).save(file, "BMP")  # lossless, and no work to compress
            instances[row] = {"image_bytes": b64(file.getvalue()), "camera": cameras[row] or ""}
        if instances:
            results.update(zip(instances, self._embed(list(instances.values())), strict=True))
        return [results[row] for row in rows]

    def _embed(self, instances: list[dict[str, Any]]) -> Embeddings:
        try:
            predictions = self._predict(self.version, "embed_by_camera", instances)
        except HttpError as error:
            if error.status != 404 or self._choice.startswith("/versions"):
                raise
            successor = self._look_up()
            self._require_same(successor.fingerprint)  # the same model, exported again, may take over
            self._served = successor
            predictions = self._predict(successor.version, "embed_by_camera", instances)
        try:
            fingerprints = {row["fingerprint"] for row in predictions}
            embeddings = np.array([row["embedding"] for row in predictions], np.float32)
            embeddings = embeddings.reshape(len(instances), -1)
        except (KeyError, TypeError, ValueError) as error:
            raise self._foreign() from error
        for fingerprint in fingerprints:  # a restarted server or another replica may reuse the number
            self._require_same(fingerprint)
        return embeddings

    def _require_same(self, fingerprint: str) -> None:
        if fingerprint != self.fingerprint:
            raise ReidError(
                f"{self.url} now serves another model than the version {self.version} first found, "
                "and their codes cannot be compared; serve that version again, or start over with the new one"
            )

    def _look_up(self) -> _Served:
        metadata = self._call("GET", f"{self._choice}/metadata")
        try:
            version = int(metadata["model_spec"]["version"])
            signatures = metadata["metadata"]["signature_def"]["signature_def"]
            [bits] = shape_of(signatures["embed_by_camera"]["outputs"]["embedding"])
            height, width, _ = shape_of(signatures["encode_pixels"]["inputs"]["pixels"])
        except (KeyError, TypeError, ValueError) as error:
            raise self._foreign() from error
        return _Served(version, str(self._predict(version, "fingerprint", [""])[0]), bits, (height, width))

    def _predict(self, version: int, signature: str, instances: list[Any]) -> list[Any]:
        reply = self._call(
            "POST", f"/versions/{version}:predict", {"signature_name": signature, "instances": instances}
        )
        predictions = reply.get("predictions")
        if not isinstance(predictions, list) or len(predictions) != len(instances):
            raise self._foreign()
        return predictions

    def _call(self, method: str, path: str, body: Any = None) -> dict[str, Any]:
        """Retries a lost connection and a busy server. After a timeout the server may still be at work."""
        for attempt in range(self._retries + 1):
            if attempt:
                time.sleep(_FIRST_PAUSE * 2 ** (attempt - 1))
            try:
                response = self._http.request(method, self.url + path, content=body and orjson.dumps(body))
            except httpx.TimeoutException as error:
                raise ReidError(f"{self.url} did not answer within {self._timeout:g} s") from error
            except httpx.HTTPError as error:
                failure = ReidError(f"cannot reach {self.url}: {error}; is the server running?")
                continue
            content = _json_object(response)
            if response.is_success:
                return content
            cause = first_line(content.get("error", response.reason_phrase))[:300]
            failure = HttpError(response.status_code, f"{self.url} answered {response.status_code}: {cause}")
            if response.status_code not in _BUSY:
                break
        raise failure

    def _foreign(self) -> ReidError:
        return ReidError(f"{self.url} does not answer as a model from reid-zoo export does")


def _token_for(address: httpx.URL) -> str | None:
    """The environment's token opens the user's own server, so no other server may see it."""
    try:
        own = httpx.URL(os.environ.get(SERVER_VARIABLE, ""))
    except httpx.InvalidURL as error:
        raise ReidError(f"{SERVER_VARIABLE} is malformed; write it as https://HOST:PORT") from error
    is_own = is_loopback(address.host) or (own.scheme, own.netloc) == (address.scheme, address.netloc)
    return (os.environ.get(TOKEN_VARIABLE) or None) if is_own else None


def _json_object(response: httpx.Response) -> dict[str, Any]:
    try:
        content = orjson.loads(response.content)
    except ValueError:  # such as a proxy's error page
        return {}
    return content if isinstance(content, dict) else {}
