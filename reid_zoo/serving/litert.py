"""Answering an export's signatures with the int8 engine of `encode`, from the model inside the export."""

import asyncio
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from reid_zoo.codes import Embeddings, binarize
from reid_zoo.data.images import ImageSource
from reid_zoo.errors import ImageError
from reid_zoo.serving.layout import MODEL
from reid_zoo.serving.signatures import SIGNATURES, Tensors
from reid_zoo.serving.workers import QueuedEncoder
from reid_zoo.zoo.registry import load


class LiteRtRunner:
    """A `Runner` that needs no TensorFlow, and whose images share the server's queue."""

    def __init__(self, version: Path) -> None:
        self._model = QueuedEncoder(load(version / MODEL).on_cpu())

    def run(self, signature: str, inputs: Tensors) -> Tensors:
        return self._outputs(signature, inputs, self._model.embed_each(*_images_and_cameras(inputs)))

    async def run_async(self, signature: str, inputs: Tensors) -> Tensors:
        """`run` for a few images, with no thread to wait for them."""
        images, cameras = _images_and_cameras(inputs)
        futures = list(map(self._model.submit, images, cameras, range(len(images))))
        return self._outputs(signature, inputs, [await asyncio.wrap_future(future) for future in futures])

    def _outputs(
        self, signature: str, inputs: Tensors, results: Iterable[Embeddings | ImageError]
    ) -> Tensors:
        count = len(next(iter(inputs.values())))
        embeddings = np.zeros((count, self._model.bits), np.float32)
        for row, embedding in enumerate(results):
            if isinstance(embedding, ImageError):
                raise embedding
            embeddings[row] = embedding
        outputs = {
            "fingerprint": np.array([self._model.fingerprint.encode()] * count, object),
            "embedding": embeddings,
            "code_bytes": np.array([code.tobytes() for code in binarize(embeddings)], object),
        }
        return {name: outputs[name] for name in SIGNATURES[signature].outputs}


def _images_and_cameras(inputs: Tensors) -> tuple[list[ImageSource], list[str | None]]:
    images = list(inputs.get("pixels", inputs.get("image_bytes", ())))
    cameras = inputs.get("camera", [b""] * len(images))
    return images, [name.decode(errors="replace") or None for name in cameras]
