"""A model's weights as their difference from a base.

Joining must give the same bytes on every machine. It therefore uses only products of int8 factors, whose
sums are exact in any order, and element-wise arithmetic, which IEEE 754 rounds in one way.
"""

import json
from dataclasses import dataclass
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from reid_zoo.errors import ReidError
from reid_zoo.models.pretrained import dinov2_sources, keras_weight
from reid_zoo.zoo import storage
from reid_zoo.zoo.storage import INPUT_SCALE, SCALE, Arrays

DIFFERENCE = "difference.safetensors"
MAX_RANK = 1024  # times 127 squared stays below 2 ** 24, up to which float32 holds every integer
_INDEX, _LEFT, _RIGHT = "index.json", ".left", ".right"


@dataclass(frozen=True)
class Difference:
    """What to take from the base, and what to add to that."""

    base: str  # a zoo name, or "owner/repo@revision" on the hub
    arrays: Arrays  # the model's own, and for a kernel in `kernels` the two factors of its change
    shared: list[str]  # arrays that the base has under the same name
    kernels: dict[str, list[str]]  # for each kernel that starts from the base, the hub's tensors in it

    @classmethod
    def without_shared(cls, arrays: Arrays, base: str, base_arrays: Arrays) -> "Difference":
        """Leave out the arrays that another saved model has too, and the kernels that round to its own."""
        arrays, theirs = storage.dequantize(arrays), storage.dequantize(base_arrays)
        for name, kernel in list(arrays.items()):
            if name + SCALE in base_arrays and _same_when_rounded(kernel, theirs[name], base_arrays, name):
                forms = (name, name + SCALE, name + INPUT_SCALE)
                arrays = {key: x for key, x in arrays.items() if key not in forms}
                arrays |= {key: base_arrays[key] for key in forms if key in base_arrays}
        arrays = storage.quantize(arrays)
        shared = sorted(name for name, array in arrays.items() if _identical(array, base_arrays.get(name)))
        if not shared:
            raise ReidError(f"the model has no array in common with {base}")
        return cls(base, {name: x for name, x in arrays.items() if name not in shared}, shared, {})

    @classmethod
    def of_low_rank(cls, arrays: Arrays, base: str, tensors: Arrays, rank: int) -> "Difference":
        """Keep the `rank` strongest directions of each kernel's change from a pretrained DINOv2."""
        if not 0 < rank <= MAX_RANK:
            raise ReidError(f"the rank must be from 1 to {MAX_RANK}, not {rank}")
        own, kernels = storage.dequantize(arrays), {}
        for name, kernel in list(own.items()):
            sources = _sources(name, tensors) if storage.is_large_kernel(name, kernel) else None
            if sources is None or (start := keras_weight(tensors, sources)).shape != kernel.shape:
                continue
            kernels[name] = sources
            if (change := own.pop(name) - start).any():
                own |= {name + key: x for key, x in _factors(change, rank).items()}
        if not kernels:
            raise ReidError(f"the model has no kernel that fits {base}; name the DINOv2 it was trained from")
        return cls(base, storage.quantize(own), [], kernels)

    @classmethod
    def read(cls, content: bytes, origin: str) -> "Difference":
        try:
            arrays = safetensors.numpy.load(content)
            return cls(**json.loads(arrays.pop(_INDEX).tobytes()), arrays=arrays)
        except (KeyError, TypeError, ValueError, safetensors.SafetensorError) as error:
            raise ReidError(f"{origin} is damaged: cannot read {DIFFERENCE}; copy it again") from error

    def pack(self) -> bytes:
        index = json.dumps({"base": self.base, "shared": self.shared, "kernels": self.kernels})
        return storage.pack_arrays({**self.arrays, _INDEX: np.frombuffer(index.encode(), np.uint8)})

    def join(self, base_arrays: Arrays) -> Arrays:
        """The arrays of the whole model, with int8 kernels."""
        needed = {*self.shared, *(source for sources in self.kernels.values() for source in sources)}
        if missing := needed - base_arrays.keys():
            raise ReidError(f"{self.base} has no {min(missing)}, so it is not the base that it was made from")
        arrays = self.arrays | {name: base_arrays[name] for name in self.shared}
        for name, sources in self.kernels.items():
            kernel = keras_weight(base_arrays, sources)
            if name + _LEFT in arrays:
                left, right = (arrays.pop(name + key).astype(np.float32) for key in (_LEFT, _RIGHT))
                change = left.T @ right
                change *= arrays.pop(name + _LEFT + SCALE)[:, None]
                change *= arrays.pop(name + _RIGHT + SCALE)
                kernel = kernel + change.reshape(kernel.shape)
            arrays[name] = kernel
        return storage.quantize(arrays)


def _same_when_rounded(kernel: NDArray[Any], theirs: NDArray[Any], base_arrays: Arrays, name: str) -> bool:
    """Whether a float kernel is within half an int8 step of the base's, everywhere."""
    if kernel.shape != theirs.shape:
        return False
    steps = np.abs(kernel - theirs) / base_arrays[name + SCALE]
    if name + INPUT_SCALE in base_arrays:
        steps *= base_arrays[name + INPUT_SCALE][:, None]
    return bool(steps.max() < 0.501)


def _identical(array: NDArray[Any], other: NDArray[Any] | None) -> bool:
    return other is not None and array.dtype == other.dtype and np.array_equal(array, other)


def _sources(name: str, tensors: Arrays) -> list[str] | None:
    """The hub's tensors that a stored kernel started from, if it is one of the backbone's."""
    try:
        sources = dinov2_sources(name.split("/")[-2], "kernel")
    except (KeyError, ValueError):
        return None
    return sources if all(source in tensors for source in sources) else None


def _factors(change: NDArray[Any], rank: int) -> Arrays:
    """Int8 `left` [rank, inputs] and `right` [rank, outputs] of the truncated SVD, each with its scales."""
    left, strengths, right = np.linalg.svd(change.reshape(-1, change.shape[-1]), full_matrices=False)
    roots, factors = np.sqrt(strengths[:rank, None]), {}
    for key, factor in ((_LEFT, left.T), (_RIGHT, right)):
        factors[key], factors[key + SCALE] = storage.to_int8(factor[:rank] * roots)
    return factors
