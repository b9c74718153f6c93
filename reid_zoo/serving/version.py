"""One version for TensorFlow Serving: the SavedModel, checked against `encode`, and what goes beside it."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import tensorflow as tf

from reid_zoo.data.images import read_image
from reid_zoo.data.records import BENCHMARKS
from reid_zoo.errors import ReidError
from reid_zoo.serving import layout
from reid_zoo.serving.graph import write_saved_model
from reid_zoo.serving.session import SessionRunner, unservable_ops
from reid_zoo.serving.signatures import SIGNATURES, Tensors
from reid_zoo.zoo.encoder import Encoder
from reid_zoo.zoo.single_file import require_agreement, sample_files

_WARMUP_IMAGES = 2


def write_version(model: Encoder, version: Path) -> None:
    """Write a version's folder, and refuse it unless every signature answers as the model does."""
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
    _without_names(model).save(version / layout.MODEL)
    _write_warmup(version / layout.WARMUP, warmup)
    layout.write_manifest(version, model.fingerprint, runner.signature_defs())


def _without_names(model: Encoder) -> Encoder:
    """An export is handed on, and a site's labels may be real names. Checksums still tell its images."""
    card = model.card
    for entry in card.get("trained_on", ()):
        if entry["dataset"] not in BENCHMARKS:
            entry["people"] = []
    card.get("finetuning", {}).pop("held_out", None)
    return model.with_card(**card)


def _sample(model: Encoder) -> Tensors:
    """Drawn people, as every input that a signature may take."""
    files = sample_files()
    return {
        "image_bytes": np.array(files, object),
        "pixels": np.stack([read_image(file, model.input_size) for file in files]),
        "camera": np.resize(np.array([name.encode() for name in ("", *model.cameras)], object), len(files)),
        "probe": np.array([b""] * len(files), object),
    }


def _check(model: Encoder, signature: str, inputs: Tensors, outputs: Tensors) -> None:
    what = f"{model.name}'s {signature}"
    if "fingerprint" in outputs and set(outputs["fingerprint"]) != {model.fingerprint.encode()}:
        raise ReidError(f"nothing was exported: {what} gives another fingerprint")
    if "probe" in inputs:
        return
    cameras = [camera.decode() for camera in inputs["camera"]] if "camera" in inputs else None
    expected = model.embed(list(inputs["pixels" if "pixels" in inputs else "image_bytes"]), cameras)
    codes = np.frombuffer(b"".join(outputs["code_bytes"]), np.uint8) if "code_bytes" in outputs else None
    require_agreement(what, expected, codes, outputs.get("embedding"))


def _first_rows(tensors: Tensors) -> Tensors:
    return {name: array[:_WARMUP_IMAGES] for name, array in tensors.items()}


def _write_warmup(path: Path, calls: Iterable[tuple[str, Tensors, Tensors]]) -> None:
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
