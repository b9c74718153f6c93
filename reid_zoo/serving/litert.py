"""Answering an export's signatures with the int8 engine of `encode`, from the model inside the export."""

from pathlib import Path

import numpy as np

from reid_zoo.codes import binarize
from reid_zoo.errors import ImageError
from reid_zoo.serving.layout import MODEL
from reid_zoo.serving.signatures import SIGNATURES, Tensors
from reid_zoo.serving.workers import QueuedEncoder
from reid_zoo.zoo.registry import load


class LiteRtRunner:
    def __init__(self, version: Path) -> None:
        self._model = QueuedEncoder(load(version / MODEL).on_cpu())

    def run(self, signature: str, inputs: Tensors) -> Tensors:
        count = len(next(iter(inputs.values())))
        results = {"fingerprint": np.full(count, self._model.fingerprint.encode(), object)}
        if "probe" not in inputs:
            images = list(inputs["pixels" if "pixels" in inputs else "image_bytes"])
            cameras = [name.decode(errors="replace") for name in inputs.get("camera", ())] or [None] * count
            embeddings = np.empty((count, self._model.bits), np.float32)
            for row, embedding in enumerate(self._model.embed_each(images, cameras)):
                if isinstance(embedding, ImageError):
                    raise embedding
                embeddings[row] = embedding
            codes = np.array([code.tobytes() for code in binarize(embeddings)], object)
            results |= {"embedding": embeddings, "code_bytes": codes}
        return {name: results[name] for name in SIGNATURES[signature].outputs}
