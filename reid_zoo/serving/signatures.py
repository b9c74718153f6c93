"""What an export offers, for those who write it and those who call it. Imports no TensorFlow."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

from numpy.typing import NDArray

DEFAULT = "serving_default"


class Signature(NamedTuple):
    """The names of the tensors that one endpoint takes and gives."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]


# Every tensor has one row per image, even the fingerprint: server-side batching accepts nothing else.
# TensorFlow Serving writes an output as base64 only if its name ends in `_bytes`.
SIGNATURES = {
    DEFAULT: Signature(("image_bytes",), ("code_bytes",)),
    "encode_pixels": Signature(("pixels",), ("code_bytes",)),
    "encode_by_camera": Signature(("image_bytes", "camera"), ("code_bytes",)),
    "embed": Signature(("image_bytes",), ("embedding",)),
    "embed_by_camera": Signature(("image_bytes", "camera"), ("embedding", "fingerprint")),
    "fingerprint": Signature(("probe",), ("fingerprint",)),
}

# Strings are arrays of `bytes` objects. NumPy's own string type would drop a code's trailing zeros.
Tensors = Mapping[str, NDArray[Any]]


class Runner(Protocol):
    """Answers the signatures of one loaded version."""

    def run(self, signature: str, inputs: Tensors) -> Tensors:
        """All outputs of a signature. Inputs that it cannot use raise a `ReidError`."""


def shape_of(tensor_info: Mapping[str, Any]) -> tuple[int, ...]:
    """The shape of one row, from a tensor as the metadata API describes it."""
    return tuple(int(dimension["size"]) for dimension in tensor_info["tensor_shape"]["dim"][1:])
