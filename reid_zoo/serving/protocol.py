"""TensorFlow Serving's JSON, for the inputs that exports have: strings and uint8 pixels."""

import base64
import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import orjson
from numpy.typing import NDArray

from reid_zoo.errors import ReidError
from reid_zoo.serving.signatures import DEFAULT, SIGNATURES, Tensors, shape_of

MAX_BATCH = 256


class HttpError(ReidError):
    """A refusal with a status of its own. Any other `ReidError` is a 400."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Prediction(NamedTuple):
    signature: str
    inputs: Tensors
    by_row: bool  # `instances` rather than `inputs`; the reply takes the same form


def read_request(body: bytes, signature_defs: Mapping[str, Any]) -> Prediction:
    try:
        request = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise ReidError(f"JSON Parse error: {error}") from error
    if not isinstance(request, dict) or ("instances" in request) == ("inputs" in request):
        raise ReidError("the request must be a JSON object with exactly one of 'instances' and 'inputs'")
    signature = request.get("signature_name", "")
    if not isinstance(signature, str) or (signature := signature or DEFAULT) not in SIGNATURES:
        raise ReidError(f'Serving signature name: "{signature!s:.100}" not found in signature def')
    specs = signature_defs[signature]["inputs"]
    by_row = "instances" in request
    columns = _from_rows(request["instances"], specs) if by_row else _from_columns(request["inputs"], specs)
    inputs = {name: _tensor(name, columns[name], spec) for name, spec in specs.items()}
    if len({len(tensor) for tensor in inputs.values()}) > 1:
        raise ReidError(f"{' and '.join(specs)} must have the same number of values")
    return Prediction(signature, inputs, by_row)


def write_reply(outputs: Tensors, by_row: bool) -> bytes:
    """A lone output goes without its name."""
    columns = {name: _values(name, tensor) for name, tensor in outputs.items()}
    content: Any = columns
    if len(columns) == 1:
        [content] = columns.values()
    elif by_row:
        content = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    return orjson.dumps({"predictions" if by_row else "outputs": content}, option=orjson.OPT_SERIALIZE_NUMPY)


def b64(content: bytes) -> dict[str, str]:
    return {"b64": base64.b64encode(content).decode()}


def _is_named(value: Any) -> bool:
    return isinstance(value, dict) and value.keys() != {"b64"}


def _from_rows(rows: Any, specs: Mapping[str, Any]) -> dict[str, Any]:
    if not isinstance(rows, list) or not rows:
        raise ReidError("'instances' must be a list with at least one element")
    if len(specs) == 1 and not _is_named(rows[0]):
        return dict.fromkeys(specs, rows)
    if not all(isinstance(row, dict) and row.keys() == specs.keys() for row in rows):
        raise ReidError(f"each instance must be an object with exactly the keys {', '.join(specs)}")
    return {name: [row[name] for row in rows] for name in specs}


def _from_columns(columns: Any, specs: Mapping[str, Any]) -> dict[str, Any]:
    if len(specs) == 1 and not _is_named(columns):
        return dict.fromkeys(specs, columns)
    if not isinstance(columns, dict) or specs.keys() - columns.keys():
        raise ReidError(f"'inputs' must be an object with the keys {', '.join(specs)}")
    return columns


def _tensor(name: str, values: Any, spec: Mapping[str, Any]) -> NDArray[Any]:
    if not isinstance(values, list):
        raise ReidError(f"{name} must be a list with one value per image")
    if len(values) > MAX_BATCH:
        raise ReidError(f"the request has {len(values):,} images; send at most {MAX_BATCH} at once")
    if spec["dtype"] == "DT_STRING":
        return np.array([_string(name, value) for value in values], object)
    wrong = ReidError(f"each value of {name} must be whole numbers from 0 to 255, of shape {shape_of(spec)}")
    array = np.array(values, object)  # without a type, one string would widen every element to its length
    if array.shape[1:] != shape_of(spec) or set(map(type, array.flat)) != {int}:
        raise wrong
    try:
        return np.array(values, np.uint8)
    except OverflowError as error:
        raise wrong from error


def _string(name: str, value: Any) -> bytes:
    try:
        if isinstance(value, str):
            return value.encode()
        if not _is_named(value):
            text = "".join(value["b64"].split())  # the server allows line breaks and missing padding too
            return base64.b64decode(text + "=" * (-len(text) % 4), validate=True)
    except (AttributeError, TypeError, ValueError):
        pass
    raise ReidError(f'each value of {name} must be a string or {{"b64": "..."}} in standard base64')


def _values(name: str, tensor: NDArray[Any]) -> list[Any]:
    if tensor.dtype != object:
        return list(np.ascontiguousarray(tensor))
    return [b64(value) if name.endswith("_bytes") else value.decode() for value in tensor]
