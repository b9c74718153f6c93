"""Runs somebody else's ONNX embedder on onnxruntime, once it is known to hold nothing but arithmetic."""

from collections.abc import Iterator
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reid_zoo.codes import Embeddings, normalize
from reid_zoo.data.images import Pixels
from reid_zoo.errors import ReidError, first_line

# The names of an imported model's arrays. The first holds the bytes of the ONNX file.
FILE, CENTRE, PROJECTION = "onnx/file", "hash/centre", "hash/projection"
_STANDARD_DOMAINS = ("", "ai.onnx")
_INPUT_TYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16, "tensor(double)": np.float64}


@dataclass(frozen=True)
class Preprocessing:
    """How uint8 RGB pixels become the embedder's input. `mean` and `std` are in RGB order."""

    layout: str  # "nchw" or "nhwc"
    channels: str  # "rgb" or "bgr"
    max_value: float  # what 255 is scaled to, before the mean is taken off
    mean: tuple[float, ...]
    std: tuple[float, ...]

    def apply(self, pixels: Pixels) -> NDArray[Any]:
        """Scale and arrange one image [height, width, 3] as the embedder expects it."""
        mean, std = np.array([self.mean, self.std], np.float32)
        values = (pixels * np.float32(self.max_value / 255) - mean) / std
        values = values[..., ::-1] if self.channels == "bgr" else values
        return values.transpose(2, 0, 1) if self.layout == "nchw" else values


def require_onnx() -> None:
    """Say how to install the `onnx` extra if it is missing."""
    if not (find_spec("onnx") and find_spec("onnxruntime")):
        raise ReidError("ONNX models need an extra; install it: pip install 'reid-zoo[onnx]'")


class OnnxEmbedder:
    """One image per call, on the calling thread, so no image's features depend on another image."""

    def __init__(self, content: bytes, origin: str) -> None:
        self._origin, self._session = origin, open_session(content, origin)
        inputs = self._session.get_inputs()
        if len(inputs) != 1 or len(inputs[0].shape) != 4 or inputs[0].type not in _INPUT_TYPES:
            found = ", ".join(f"{x.name} ({x.type}, {x.shape})" for x in inputs) or "nothing"
            raise ReidError(f"{origin} takes {found}; export it with one input, a batch of float images")
        self._input, self._dtype = inputs[0].name, _INPUT_TYPES[inputs[0].type]
        self.input_shape = [n if isinstance(n, int) and n > 0 else None for n in inputs[0].shape]
        self.output_names: list[str] = [output.name for output in self._session.get_outputs()]

    def features(self, image: NDArray[Any], output: str) -> Embeddings:
        """The named output for one preprocessed image, at unit length."""
        # A file that was exported for a fixed batch gets copies of the image.
        batch = np.repeat(image[None].astype(self._dtype), self.input_shape[0] or 1, axis=0)
        try:
            (result,) = self._session.run([output], {self._input: batch})
        except Exception as error:  # onnxruntime's errors have no common class
            raise ReidError(
                f"{self._origin} cannot run on an input of shape {list(batch.shape)}; check its size and "
                f"layout ({first_line(error)[-200:]})"
            ) from error
        shape = list(np.shape(result))
        if shape[:1] != [len(batch)] or sum(length > 1 for length in shape[1:]) != 1:
            raise ReidError(
                f"{self._origin} gives {output} the shape {shape}, which is not one vector for each image; "
                "choose another output, or export the embedder with its pooling"
            )
        return normalize(result[0].astype(np.float32).ravel())


def open_session(content: bytes, origin: str) -> Any:
    """A single-threaded session on the CPU, for a file that can neither read others nor run code."""
    require_onnx()
    import onnx
    import onnxruntime
    from google.protobuf.message import DecodeError

    try:
        model = onnx.ModelProto.FromString(content)
    except DecodeError as error:
        raise ReidError(f"{origin} is damaged or no ONNX file; export it with torch.onnx.export") from error
    for part in _parts(model):
        if isinstance(part, onnx.TensorProto) and (part.external_data or part.data_location):
            raise ReidError(
                f"{origin} keeps weights in other files, which a model may not read; if you trust it, "
                "make one file of it: onnx.save(onnx.load(FILE), 'whole.onnx')"
            )
        if isinstance(part, onnx.NodeProto) and part.domain not in _STANDARD_DOMAINS:
            raise ReidError(
                f"{origin} uses {part.domain}.{part.op_type}, which could run foreign code; export it with "
                "ONNX's standard operators only"
            )
    onnxruntime.disable_telemetry_events()  # for a program that loaded it before our switch was set
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.add_session_config_entry("session.load_model_format", "ONNX")
    try:
        return onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
    except Exception as error:
        raise ReidError(
            f"onnxruntime cannot load {origin}; export it again ({first_line(error)[-200:]})"
        ) from error


def _parts(message: Any) -> Iterator[Any]:
    """Every message within another, so that no subgraph, function or attribute is overlooked."""
    yield message
    for field in message.DESCRIPTOR.fields:
        if field.message_type is not None:
            value = getattr(message, field.name)
            single = hasattr(value, "DESCRIPTOR")
            for child in ([value] if message.HasField(field.name) else []) if single else value:
                yield from _parts(child)
