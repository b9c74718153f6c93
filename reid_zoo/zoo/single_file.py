"""A model as one ONNX or LiteRT file, from pixels to the packed code, for programs without reid_zoo."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reid_zoo.codes import Codes, Embeddings, binarize
from reid_zoo.data.cameras import camera_name
from reid_zoo.data.drawn import draw_people
from reid_zoo.data.images import read_image
from reid_zoo.errors import ReidError, unknown_name
from reid_zoo.files import staged
from reid_zoo.zoo import primitives as p
from reid_zoo.zoo.encoder import Encoder
from reid_zoo.zoo.interpreter import Interpreter
from reid_zoo.zoo.litert_writer import write_litert
from reid_zoo.zoo.onnx_embedder import open_session, require_onnx
from reid_zoo.zoo.translate import translate

MIN_EQUAL_BITS, MIN_COSINE = 0.98, 0.99
_CHECK_IMAGES = 16

Outputs = dict[str, p.Node]
Run = Callable[[NDArray[np.uint8]], tuple[Codes, Embeddings]]


def export_file(model: Encoder, format: str, out: Path, camera: str | None) -> None:
    """Write `out`, once it is known to answer as `encode` does."""
    if out.exists():
        raise ReidError(f"{out} already exists; choose another name or delete it first")
    if camera is not None and camera_name(camera) not in model.cameras:
        if not model.cameras:
            raise ReidError(f"{model.name} has no corrections for cameras; leave the camera out")
        raise unknown_name("camera", camera, model.cameras)
    image = p.pixels(model.input_size)
    try:
        output = translate(model.stored.config["network"], model.stored.network_arrays(rounded=True), image)
    except p.UntranslatableError as error:
        raise ReidError(
            f"{model.name} cannot be written as {format}, because {error}; export it as a SavedModel"
        ) from error
    if model.site is not None:
        row = 0 if camera is None else model.cameras.index(camera_name(camera)) + 1
        output = (output + -model.site.offsets[row]) * model.site.scales[row]
    outputs = {"code": _packed(output), "embedding": p.unit_length(output)}
    metadata = {"name": model.name, "fingerprint": model.fingerprint, "camera": camera or ""}
    content, run = FORMATS[format](image, outputs, metadata)

    pixels = np.stack([read_image(file, model.input_size) for file in sample_files()])
    codes, embeddings = run(pixels)
    expected = model.embed(pixels, camera)
    require_agreement(f"{model.name}'s {format} file", expected, codes, embeddings)
    with staged(out) as staging:
        staging.write_bytes(content)


def sample_files() -> list[bytes]:
    """The drawn people on which every export is compared with `encode`."""
    with tempfile.TemporaryDirectory() as scratch:
        return [path.read_bytes() for path in draw_people(scratch, people=_CHECK_IMAGES, images=1)]


def require_agreement(
    what: str, expected: Embeddings, codes: Codes | None = None, embeddings: Embeddings | None = None
) -> None:
    """Refuse an export whose codes or embeddings are not the model's."""
    refusal = f"nothing was exported: {what} drifts from the model"
    if codes is not None:
        equal = 1 - np.unpackbits(codes.ravel() ^ binarize(expected).ravel()).mean()
        if equal < MIN_EQUAL_BITS:
            raise ReidError(f"{refusal}: {equal:.1%} of bits are equal, not {MIN_EQUAL_BITS:.0%}")
    if embeddings is not None and not (cosine := (expected * embeddings).sum(axis=1).mean()) >= MIN_COSINE:
        raise ReidError(f"{refusal}: the cosine between their embeddings is {cosine:.3f}")


def _packed(output: p.Node) -> p.Node:
    """The signs in numpy.packbits order."""
    bits = p.reshape(p.cast(p.binary("greater", output, 0), "float32"), (1, -1, 8))
    return p.cast(p.reduce("sum", bits * [128, 64, 32, 16, 8, 4, 2, 1], -1, keepdims=False), "uint8")


def _onnx(image: p.Node, outputs: Outputs, metadata: dict[str, str]) -> tuple[bytes, Run]:
    require_onnx()
    from reid_zoo.zoo.onnx_writer import write_onnx

    content = write_onnx(image, outputs, metadata)
    session = open_session(content, "the exported file")
    return content, lambda pixels: tuple(session.run(list(outputs), {"image": pixels}))


def _litert(image: p.Node, outputs: Outputs, metadata: dict[str, str]) -> tuple[bytes, Run]:
    content = write_litert(image, outputs, " ".join(f"{key}={value}" for key, value in metadata.items()))
    interpreter = Interpreter.quietly(content)

    def run(pixels: NDArray[np.uint8]) -> Any:
        results = [interpreter.run(one[None]) for one in pixels]
        return [np.vstack([result[name] for result in results]) for name in outputs]

    return content, run


FORMATS = {"onnx": _onnx, "litert": _litert}
