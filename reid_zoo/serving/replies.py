"""JSON replies, and refusals in plain words."""

import json
import re
from collections.abc import Mapping
from typing import Any

from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from reid_zoo.gallery.adding import KeyReusedError
from reid_zoo.gallery.searching import NoSuchEntryError
from reid_zoo.gallery.store import StoreError
from reid_zoo.serving.protocol import HttpError

_SURROGATE = re.compile("[\ud800-\udfff]")
_STATUSES = {NoSuchEntryError: 404, KeyReusedError: 409, StoreError: 503}
_HEADERS = {
    401: {"WWW-Authenticate": 'Basic realm="reid-zoo: any name, and the token as password"'},
    503: {"Retry-After": "1"},
}
_PROBLEMS = {
    "int_parsing": "must be a whole number",
    "bool_parsing": "must be true or false",
    "greater_than_equal": "must be {ge} or more",
    "less_than_equal": "must be {le} or less",
}


class Reply(JSONResponse):
    """Always valid UTF-8: what is not, as in some files' names, becomes the replacement character."""

    def render(self, content: Any) -> bytes:
        return _SURROGATE.sub(
            "\ufffd", json.dumps(content, ensure_ascii=False, separators=(",", ":"))
        ).encode()


def refusal(error: Exception) -> Reply:
    """Turn an error into a JSON reply with the status that suits it."""
    status = next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), 400)
    message, headers = str(error), None
    if isinstance(error, HttpError):
        status = error.status
    elif isinstance(error, RequestValidationError):
        message = "; ".join(map(_explain, error.errors()))
    elif isinstance(error, HTTPException):
        status, headers = error.status_code, error.headers
        message = "this server has no such route; /openapi.json lists those that it has"
    return Reply({"error": message}, status, _HEADERS.get(status, headers))


def _explain(problem: Mapping[str, Any]) -> str:
    rule = _PROBLEMS.get(problem["type"], "is not valid").format(**problem.get("ctx", {}))
    return f"{problem['loc'][1]}: {problem['input']!r:.100} {rule}"
