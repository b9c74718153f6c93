"""Writing a model as a new version for TensorFlow Serving, once it is known to answer as `encode` does."""

import logging
import os
import re
import tempfile
from pathlib import Path

import numpy as np
import tensorflow as tf

from reid_zoo.codes import binarize
from reid_zoo.data.drawn import draw_people
from reid_zoo.data.images import read_image
from reid_zoo.errors import ReidError
from reid_zoo.files import StrPath
from reid_zoo.serving import layout
from reid_zoo.serving.graph import write_saved_model
from reid_zoo.serving.session import SessionRunner, unservable_ops
from reid_zoo.serving.signatures import SIGNATURES, Tensors
from reid_zoo.serving.warmup import write_warmup
from reid_zoo.zoo.encoder import Encoder
from reid_zoo.zoo.interface import ImageEncoder
from reid_zoo.zoo.registry import as_encoder

logger = logging.getLogger(__name__)

MIN_EQUAL_BITS = 0.98
MIN_COSINE = 0.99
_CHECK_IMAGES = 16
_WARMUP_IMAGES = 2


def export(model: ImageEncoder | StrPath, out: StrPath = "savedmodels", name: str | None = None) -> Path:
    """Write OUT/NAME/VERSION/ and return it. NAME defaults to the model's folder, else to its own name."""
    encoder = as_encoder(model)
    if not isinstance(encoder, Encoder):
        raise ReidError(f"{encoder.name} is already served; export a zoo name or a saved folder")
    if name is None:
        given = encoder.name if isinstance(model, ImageEncoder) else Path(os.path.abspath(model)).name  # noqa: PTH100
        name = re.sub(r"[^\w.-]+|^[.-]|^$", "_", given)
    if not layout.NAME.fullmatch(name):
        raise ReidError(f"{name!r} cannot be part of a URL; name it with letters, digits, '_', '-' and '.'")
    folder = Path(out) / name
    folder.mkdir(parents=True, exist_ok=True)
    logger.info("Exporting and checking %s.", name)
    # The server ignores a folder whose name is no number.
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder) as staging:
        version = Path(staging) / "version"
        _write(encoder.on_cpu(), version)
        return _publish(version, folder)


def _write(model: Encoder, version: Path) -> None:
    write_saved_model(model, version)
    if unservable := unservable_ops(version):
        raise ReidError(
            f"{model.name} needs {' and '.join(sorted(unservable))}, which TensorFlow Serving does not run; "
            "build it without such layers (Keras compiles grouped convolutions with XLA)"
        )
    runner, sample = SessionRunner(version, use_gpu=False), _sample(model)
    warmup = []
    for name, signature in SIGNATURES.items():
        inputs = {key: sample[key] for key in signature.inputs}
        try:
            outputs = runner.run(name, inputs)
        except (tf.errors.OpError, ReidError) as error:
            cause = str(error).strip().splitlines()[-1][:200]
            raise ReidError(
                f"nothing was exported: {model.name} fails in the server's loader: {cause}"
            ) from error
        _check(model, name, inputs, outputs)
        warmup.append((name, _first_rows(inputs), _first_rows(outputs)))
    model.save(version / layout.MODEL)
    write_warmup(version / layout.WARMUP, warmup)
    layout.write_manifest(version, model.fingerprint, runner.signature_defs())


def _sample(model: Encoder) -> Tensors:
    """Drawn people, as every input that a signature may take."""
    with tempfile.TemporaryDirectory() as scratch:
        files = [path.read_bytes() for path in draw_people(scratch, people=_CHECK_IMAGES, images=1)]
    return {
        "image_bytes": np.array(files, object),
        "pixels": np.stack([read_image(file, model.input_size) for file in files]),
        "camera": np.resize(np.array([name.encode() for name in ("", *model.cameras)], object), len(files)),
        "probe": np.array([b""] * len(files), object),
    }


def _check(model: Encoder, signature: str, inputs: Tensors, outputs: Tensors) -> None:
    def require(holds: object, drift: str) -> None:
        if not holds:
            raise ReidError(
                f"nothing was exported: {model.name}'s {signature} drifts from the model: {drift}"
            )

    if "fingerprint" in outputs:
        require(set(outputs["fingerprint"]) == {model.fingerprint.encode()}, "it gives another fingerprint")
    if "probe" in inputs:
        return
    cameras = [camera.decode() for camera in inputs["camera"]] if "camera" in inputs else None
    expected = model.embed(list(inputs["pixels" if "pixels" in inputs else "image_bytes"]), cameras)
    if "embedding" in outputs:
        cosine = (expected * outputs["embedding"]).sum(axis=1).mean()
        require(cosine >= MIN_COSINE, f"the cosine between their embeddings is {cosine:.3f}")
    else:
        codes = np.frombuffer(b"".join(outputs["code_bytes"]), np.uint8)
        equal = 1 - np.unpackbits(codes ^ binarize(expected).ravel()).mean()
        require(equal >= MIN_EQUAL_BITS, f"{equal:.1%} of bits are equal, not {MIN_EQUAL_BITS:.0%}")


def _first_rows(tensors: Tensors) -> Tensors:
    return {name: array[:_WARMUP_IMAGES] for name, array in tensors.items()}


def _publish(version: Path, folder: Path) -> Path:
    """Give it the next number. Renaming fails where another export has just taken that one."""
    while True:
        target = folder / str(max(layout.list_versions(folder), default=0) + 1)
        try:
            return version.rename(target)
        except OSError:
            if not target.exists():
                raise
