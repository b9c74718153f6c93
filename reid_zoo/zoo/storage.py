"""The three files of a saved model, and the int8 form of its kernels."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from reid_zoo.errors import ReidError

FORMAT = 1
CONFIG, WEIGHTS, CARD = FILES = ("config.json", "model.safetensors", "card.json")
_SCALE = ".scale"
SMALLEST_QUANTIZED = 16_384  # smaller kernels, such as the stem's, save little and suffer most


def fingerprint(files: Mapping[str, bytes]) -> str:
    """The SHA-256 of the config's bytes followed by the weights'."""
    digest = hashlib.sha256(files[CONFIG])
    digest.update(files[WEIGHTS])
    return digest.hexdigest()


def pack(config: dict[str, Any], arrays: dict[str, NDArray[Any]], card: dict[str, Any]) -> dict[str, bytes]:
    files = {
        CONFIG: json.dumps({"format": FORMAT, **config}, separators=(",", ":")).encode(),
        WEIGHTS: safetensors.numpy.save({name: np.ascontiguousarray(x) for name, x in arrays.items()}),
    }
    return {**files, CARD: pack_card({**card, "fingerprint": fingerprint(files)})}


def pack_card(card: dict[str, Any]) -> bytes:
    """One entry a line, which keeps a card short despite its lists of people."""
    lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in card.items())
    return ("{\n" + ",\n".join(lines) + "\n}\n").encode()


def read_header(files: Mapping[str, bytes], origin: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """The config and card of files that are whole and of a known format."""
    try:
        config, card = json.loads(files[CONFIG]), json.loads(files[CARD])
        newer, recorded = config["format"] > FORMAT, card["fingerprint"]
    except (KeyError, TypeError, ValueError) as error:
        raise ReidError(
            f"{origin} is damaged or no reid_zoo model: cannot read {CONFIG} and {CARD}"
        ) from error
    if newer:
        raise ReidError(
            f"{origin} has model format {config['format']}, newer than {FORMAT}; upgrade reid_zoo"
        )
    if recorded != fingerprint(files):
        raise ReidError(
            f"{origin} is damaged: its config and weights do not match its fingerprint; copy it again"
        )
    return config, card


def read_arrays(files: Mapping[str, bytes]) -> dict[str, NDArray[Any]]:
    """All weights, with int8 kernels back in float32."""
    stored = safetensors.numpy.load(files[WEIGHTS])
    return {
        name: array * stored[name + _SCALE] if array.dtype == np.int8 else array
        for name, array in stored.items()
        if not name.endswith(_SCALE)
    }


def quantize(arrays: dict[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
    stored = dict(arrays)
    for name, array in arrays.items():
        if name.endswith(".kernel") and array.size >= SMALLEST_QUANTIZED:
            stored[name], stored[name + _SCALE] = to_int8(array)
    return stored


def to_int8(kernel: NDArray[Any]) -> tuple[NDArray[np.int8], NDArray[Any]]:
    """Values and a scale per output channel, the last axis. Folding in a batch norm changes no value."""
    scale = np.maximum(np.abs(kernel).reshape(-1, kernel.shape[-1]).max(axis=0), 1e-12) / 127
    return np.rint(kernel / scale).astype(np.int8), scale
