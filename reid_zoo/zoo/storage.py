"""The three files of a saved model, and the int8 form of its kernels."""

import hashlib
import json
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from reid_zoo.errors import ReidError
from reid_zoo.zoo.migration import from_format_1
from reid_zoo.zoo.site import OFFSETS, SCALES

Arrays = dict[str, NDArray[Any]]

FORMAT = 2
CONFIG, WEIGHTS, CARD = FILES = ("config.json", "model.safetensors", "card.json")
SCALE, INPUT_SCALE = ".scale", ".input_scale"  # after a kernel's name
SMALLEST_QUANTIZED = 16_384  # smaller kernels, such as the stem's, save little and suffer most
_SAFETENSORS_KINDS = {"f": "F", "i": "I", "u": "U"}


class DamagedModelError(ReidError):
    """A model's files are not whole."""


class StoredModel:
    """Files that are whole and of a known format. `origin` is what messages call them."""

    def __init__(self, files: Mapping[str, bytes], origin: str = "the model") -> None:
        self._stored_config, self.card = _read_header(files, origin)
        self.files = {name: files[name] for name in FILES}
        self.name, self.fingerprint = str(self.card.get("name", "model")), str(self.card["fingerprint"])
        self.bits = int(self._stored_config["bits"])
        height, width = self._stored_config["input_size"]
        self.input_size: tuple[int, int] = height, width
        self.cameras: tuple[str, ...] | None = None
        if "cameras" in self._stored_config:
            self.cameras = tuple(self._stored_config["cameras"])
        self.is_imported = "onnx" in self._stored_config

    @cached_property
    def config(self) -> dict[str, Any]:
        """In the current format, and without the format's number."""
        config = {key: value for key, value in self._stored_config.items() if key != "format"}
        return from_format_1(config) if self._stored_config["format"] == 1 else config

    def stored_arrays(self) -> Arrays:
        """All arrays, with int8 kernels and their scales as they are stored."""
        return safetensors.numpy.load(self.files[WEIGHTS])

    def network_arrays(self, rounded: bool = False) -> Arrays:
        """The network's weights in float32, and their input scales.

        `rounded` gives every large kernel the values of its int8 form, with which LiteRT computes.
        """
        stored = {name: x for name, x in self.stored_arrays().items() if name not in (OFFSETS, SCALES)}
        return dequantize(quantize(stored) if rounded else stored)


def fingerprint(files: Mapping[str, bytes]) -> str:
    """The SHA-256 of the config's bytes followed by the weights'."""
    digest = hashlib.sha256(files[CONFIG])
    digest.update(files[WEIGHTS])
    return digest.hexdigest()


def pack(config: dict[str, Any], arrays: Arrays, card: dict[str, Any]) -> dict[str, bytes]:
    """Make a saved model's three files, with the fingerprint of the first two on the card."""
    files = {
        CONFIG: json.dumps({"format": FORMAT, **config}, separators=(",", ":")).encode(),
        WEIGHTS: pack_arrays(arrays),
    }
    return {**files, CARD: pack_card({**card, "fingerprint": fingerprint(files)})}


def pack_arrays(arrays: Arrays) -> bytes:
    """A safetensors file. The library does not promise the same bytes in each version, as joining needs."""
    header, contents, end = {}, [], 0
    for name in sorted(arrays, key=lambda name: (-arrays[name].itemsize, name)):  # which aligns them all
        array = arrays[name]
        dtype = f"{_SAFETENSORS_KINDS[array.dtype.kind]}{8 * array.itemsize}"
        header[name] = {"dtype": dtype, "shape": array.shape, "data_offsets": (end, end + array.nbytes)}
        contents.append(array.tobytes())
        end += array.nbytes
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    return b"".join([len(text).to_bytes(8, "little"), text, *contents])


def pack_card(card: dict[str, Any]) -> bytes:
    """One entry a line, which keeps a card short despite its lists of people."""
    lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in card.items())
    return ("{\n" + ",\n".join(lines) + "\n}\n").encode()


def _read_header(files: Mapping[str, bytes], origin: str) -> tuple[dict[str, Any], dict[str, Any]]:
    try:
        config, card = json.loads(files[CONFIG]), json.loads(files[CARD])
        newer, recorded = config["format"] > FORMAT, card["fingerprint"]
    except (KeyError, TypeError, ValueError) as error:
        raise DamagedModelError(
            f"{origin} is damaged or no reid_zoo model: cannot read {CONFIG} and {CARD}"
        ) from error
    if newer:
        raise ReidError(
            f"{origin} has model format {config['format']}, newer than {FORMAT}; upgrade reid_zoo"
        )
    if recorded != fingerprint(files):
        raise DamagedModelError(
            f"{origin} is damaged: its config and weights do not match its fingerprint; copy it again"
        )
    return config, card


def quantize(arrays: Arrays) -> Arrays:
    """The arrays with every large kernel in int8. Those that already are stay as they are."""
    stored = dict(arrays)
    for name, array in arrays.items():
        if is_large_kernel(name, array) and array.dtype != np.int8:
            smoothed = array * arrays[name + INPUT_SCALE][:, None] if name + INPUT_SCALE in arrays else array
            stored[name], stored[name + SCALE] = to_int8(smoothed)
    return stored


def dequantize(stored: Arrays) -> Arrays:
    """Turn int8 kernels back into float32, and drop their output scales."""
    arrays = {name: array for name, array in stored.items() if not name.endswith(SCALE)}
    for name, array in arrays.items():
        if array.dtype == np.int8:
            arrays[name] = array * stored[name + SCALE]
            if name + INPUT_SCALE in stored:
                arrays[name] /= stored[name + INPUT_SCALE][:, None]
    return arrays


def is_large_kernel(name: str, array: Any) -> bool:
    """A depthwise kernel does not count: its last axis is not its channels, so they would share one scale."""
    return name.endswith(".kernel") and array.size >= SMALLEST_QUANTIZED and array.shape[-1] > 1


def to_int8(kernel: NDArray[Any]) -> tuple[NDArray[np.int8], NDArray[Any]]:
    """Values and a scale per output channel, the last axis. Folding in a batch norm changes no value."""
    scale = np.maximum(np.abs(kernel).reshape(-1, kernel.shape[-1]).max(axis=0), 1e-12) / 127
    return np.rint(kernel / scale).astype(np.int8), scale
