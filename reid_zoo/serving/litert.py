"""Answering an export's signatures with the int8 engine of `encode`, from the model inside the export."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from reid_zoo.codes import Embeddings, binarize
from reid_zoo.data.images import read_image
from reid_zoo.errors import ImageError
from reid_zoo.serving.layout import MODEL
from reid_zoo.serving.signatures import SIGNATURES, Tensors
from reid_zoo.threads import core_count
from reid_zoo.zoo.registry import load

# One queue for all requests, so that the images in work, and their memory, never outnumber the cores.
_WORKERS = core_count()
_pool = ThreadPoolExecutor(_WORKERS, "reid-zoo-serve")


class LiteRtRunner:
    """No request is merged with another, so none can fail because of another."""

    def __init__(self, version: Path) -> None:
        self._model = load(version / MODEL).on_cpu()

    def run(self, signature: str, inputs: Tensors) -> Tensors:
        count = len(next(iter(inputs.values())))
        results = {"fingerprint": np.full(count, self._model.fingerprint.encode(), object)}
        if "probe" not in inputs:
            embeddings = np.empty((count, self._model.bits), np.float32)
            for start in range(0, count, _WORKERS):  # a few at a time, so that small requests get their turn
                rows = range(start, min(start + _WORKERS, count))
                embeddings[rows] = list(_pool.map(lambda row: self._embed(inputs, row), rows))
            codes = np.array([code.tobytes() for code in binarize(embeddings)], object)
            results |= {"embedding": embeddings, "code_bytes": codes}
        return {name: results[name] for name in SIGNATURES[signature].outputs}

    def _embed(self, inputs: Tensors, row: int) -> Embeddings:
        if "pixels" in inputs:
            pixels = inputs["pixels"][row]
        else:
            pixels = read_image(bytes(inputs["image_bytes"][row]), self._model.input_size, f"image {row}")
        camera = inputs["camera"][row].decode(errors="replace") if "camera" in inputs else None
        (embedding,) = self._model.embed_each([pixels], [camera])
        if isinstance(embedding, ImageError):
            raise embedding
        return embedding
