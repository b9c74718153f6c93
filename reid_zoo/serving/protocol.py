"""TensorFlow Serving's JSON, for the inputs that exports have: strings and uint8 pixels."""

import base64
import json
import re
from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import orjson
from numpy.typing import NDArray

from reid_zoo.errors import ReidError
from reid_zoo.serving.signatures import DEFAULT, SIGNATURES, Tensors, shape_of

MAX_BATCH = 256
# A parsed value takes up to a hundred times its text. An image's pixels count as one, and are not parsed so.
MAX_VALUES = 64 * MAX_BATCH
_SPACE = b" \t\n\r"


class HttpError(ReidError):
    """A refusal with a status of its own. Any other `ReidError` is a 400."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class _Prediction(NamedTuple):
    signature: str
    inputs: Tensors
    by_row: bool  # `instances` rather than `inputs`; the reply takes the same form


def read_request(body: bytes, signature_defs: Mapping[str, Any]) -> _Prediction:
    """Parse a predict request's body, and check its inputs against their signature."""
    request = _parse(body, signature_defs["encode_pixels"]["inputs"]["pixels"])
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
    return _Prediction(signature, inputs, by_row)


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
    """Wrap bytes as TensorFlow Serving's JSON carries them."""
    return {"b64": base64.b64encode(content).decode()}


def _parse(body: bytes, pixels: Mapping[str, Any]) -> Any:
    """The JSON, with an array in place of each image's pixels."""
    shape = shape_of(pixels)
    images: list[NDArray[np.uint8]] = []

    def set_aside(image: re.Match[bytes]) -> bytes:
        values = np.fromstring(image[0].translate(None, b"[]" + _SPACE), np.uint16, sep=",")
        if values.max() > 255:
            raise _wrong_pixels(shape)
        images.append(values.astype(np.uint8).reshape(shape))
        return b"NaN"  # which `parse_constant` gets to replace

    body = _array_pattern(shape).sub(set_aside, body)
    if sum(map(body.count, (b",", b"[", b"{"))) > MAX_VALUES:
        raise ReidError(
            f"the request has too many values; send at most {MAX_BATCH} images, and {_wrong_pixels(shape)}"
        )
    arrays = iter(images)
    try:
        return json.loads(body, parse_constant=lambda _: next(arrays, None))
    except (ValueError, RecursionError) as error:
        raise ReidError(f"JSON Parse error: {error}") from error


@cache
def _array_pattern(shape: tuple[int, ...]) -> re.Pattern[bytes]:
    """Nested lists of this shape, of numbers with up to three digits."""
    pattern = r"[0-9]{1,3}+"
    for length in reversed(shape):
        pattern = rf"\[\s*+{pattern}\s*+(?:,\s*+{pattern}\s*+){{{length - 1}}}+\]"
    return re.compile(pattern.encode())


def _wrong_pixels(shape: tuple[int, ...]) -> ReidError:
    return ReidError(f"each value of pixels must be whole numbers from 0 to 255, of shape {shape}")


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
    if not values or not all(isinstance(value, np.ndarray) for value in values):
        raise _wrong_pixels(shape_of(spec))
    return np.stack(values)


def _string(name: str, value: Any) -> bytes:
    try:
        if isinstance(value, str):
            return value.encode()
        if isinstance(value, dict) and not _is_named(value):
            # TensorFlow Serving allows line breaks and missing padding too.
            text = value["b64"].encode().translate(None, _SPACE)
            return base64.b64decode(text + b"=" * (-len(text) % 4), validate=True)
    except (AttributeError, ValueError):
        pass
    raise ReidError(f'each value of {name} must be a string or {{"b64": "..."}} in standard base64')


def _values(name: str, tensor: NDArray[Any]) -> list[Any]:
    if tensor.dtype != object:
        return list(np.ascontiguousarray(tensor))
    return [b64(value) if name.endswith("_bytes") else value.decode() for value in tensor]
