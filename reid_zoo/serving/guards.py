"""Who may call the local server, and how much they may send."""

import base64
import ipaddress
import re
import secrets
import zlib
from collections.abc import Mapping

from starlette.requests import Request

from reid_zoo.errors import ReidError
from reid_zoo.serving.protocol import HttpError

TOKEN_VARIABLE = "REID_ZOO_TOKEN"
MAX_BODY = 32 * 2**20
_TOKEN = re.compile(r"[!-~]{16,}")
_PORT = re.compile(r":\d*$")


def is_loopback(host: str) -> bool:
    """Judged by the text alone: any name but localhost may resolve to anything."""
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def check_token(token: str | None) -> None:
    if token is not None and not _TOKEN.fullmatch(token):
        raise ReidError("a token needs 16 or more ASCII characters and no spaces; try `openssl rand -hex 16`")


def check_caller(method: str, headers: Mapping[str, str], token: str | None) -> None:
    """Keep out other machines, and web pages that a browser on this one is showing."""
    host = headers.get("host", "")
    if token is None:
        # A page can make its own name resolve to this machine, but it cannot change the Host header.
        if not is_loopback(_PORT.sub("", host)):
            raise HttpError(403, "without a token, this server answers only as localhost or 127.0.0.1")
    elif not secrets.compare_digest(_offered(headers.get("authorization", "")), token.encode()):
        raise HttpError(
            401, f"the token is missing or wrong; send it as a bearer token, or set {TOKEN_VARIABLE}"
        )
    origin, site = headers.get("origin"), headers.get("sec-fetch-site", "none")
    is_foreign = site not in ("none", "same-origin") or (origin and origin.partition("://")[2] != host)
    if is_foreign and method != "GET":
        raise HttpError(403, "requests from other sites' pages are refused")


def _offered(authorization: str) -> bytes:
    """A bearer token, or the password that a browser asked its user for."""
    scheme, _, credentials = authorization.partition(" ")
    try:
        if scheme.lower() == "basic":
            return base64.b64decode(credentials).partition(b":")[2]
    except ValueError:
        return b""
    return credentials.encode() if scheme.lower() == "bearer" else b""


async def read_body(request: Request) -> bytes:
    """The body, inflated if it is gzip. The limit holds both before and after that."""
    too_large = HttpError(
        413, f"the request is over the limit of {MAX_BODY >> 20} MiB; send fewer or smaller images"
    )
    if int(request.headers.get("content-length", 0)) > MAX_BODY:
        raise too_large
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_BODY:
            raise too_large
    if request.headers.get("content-encoding", "").lower() != "gzip":
        return bytes(body)
    try:
        inflated = zlib.decompressobj(zlib.MAX_WBITS | 16).decompress(body, MAX_BODY + 1)
    except zlib.error as error:
        raise ReidError("the request says that it is gzip, but it is not") from error
    if len(inflated) > MAX_BODY:
        raise too_large
    return inflated
