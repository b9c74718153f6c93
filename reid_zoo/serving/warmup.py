"""The requests that TensorFlow Serving runs before it takes traffic."""

from collections.abc import Iterable
from pathlib import Path

import tensorflow as tf

from reid_zoo.serving.signatures import Tensors


def write_warmup(path: Path, calls: Iterable[tuple[str, Tensors, Tensors]]) -> None:
    """Write (signature, inputs, outputs) as PredictionLog records. The outputs let any runtime be checked."""
    with tf.io.TFRecordWriter(str(path)) as writer:
        for signature, inputs, outputs in calls:
            request = _field(1, _field(3, signature.encode())) + _tensor_map(2, inputs)
            writer.write(_field(6, _field(1, request) + _field(2, _tensor_map(1, outputs))))


def _tensor_map(number: int, tensors: Tensors) -> bytes:
    return b"".join(
        _field(number, _field(1, name.encode()) + _field(2, tf.make_tensor_proto(array).SerializeToString()))
        for name, array in tensors.items()
    )


def _field(number: int, content: bytes) -> bytes:
    """A length-delimited protobuf field. Writing these few spares users tensorflow-serving-api."""
    encoded, length = [number << 3 | 2], len(content)
    while length > 127:
        encoded.append(length & 127 | 128)
        length >>= 7
    return bytes([*encoded, length]) + content
