"""Who may call the local server."""

import base64
import ipaddress
import re
import secrets
from collections.abc import Mapping
from functools import lru_cache

from reid_zoo.errors import ReidError
from reid_zoo.serving.protocol import HttpError

TOKEN_VARIABLE = "REID_ZOO_TOKEN"
SERVER_VARIABLE = "REID_ZOO_TOKEN_SERVER"
_TOKEN = re.compile(r"[!-~]{16,}")
_PORT = re.compile(r":\d*$")


@lru_cache(maxsize=16)
def is_loopback(host: str) -> bool:
    """Judged by the text alone: any name but localhost may resolve to anything."""
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def check_token(token: str | None) -> None:
    """Refuse a token that is easy to guess, or that a header cannot carry."""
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
            401,
            f"the token is missing or wrong; send it as a bearer token, or set {TOKEN_VARIABLE} and, on "
            f"another machine, {SERVER_VARIABLE} to this server's URL",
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
