"""`export`: a model for TensorFlow Serving, or as one file, once it is known to answer as `encode` does."""

import logging
import os
import re
import tempfile
from pathlib import Path

from reid_zoo.errors import ReidError, unknown_name
from reid_zoo.files import StrPath
from reid_zoo.serving import layout
from reid_zoo.zoo.encoder import Encoder
from reid_zoo.zoo.interface import ImageEncoder
from reid_zoo.zoo.native_logs import muted_stderr
from reid_zoo.zoo.registry import as_encoder
from reid_zoo.zoo.single_file import FORMATS, export_file

logger = logging.getLogger(__name__)

_FORMAT_OF_SUFFIX = {".onnx": "onnx", ".tflite": "litert"}


def export(
    model: ImageEncoder | StrPath,
    out: StrPath | None = None,
    name: str | None = None,
    *,
    format: str | None = None,
    camera: str | None = None,
) -> Path:
    """Write a model for other programs to run.

    Args:
        model: A zoo name, a saved folder or an `Encoder`.
        out: For a SavedModel, the server's base folder, by default `savedmodels`. Otherwise the new file.
        name: A SavedModel's name in URLs. It defaults to the model's folder, else to its own name.
        format: "savedmodel", "onnx" or "litert". By default, the one that an `out` ending in `.onnx` or
            `.tflite` asks for, and else a SavedModel.
        camera: For a file, whose correction of an adapted model goes into it. The default is the site's
            average. A SavedModel holds them all.

    Returns:
        The folder OUT/NAME/VERSION of a SavedModel, or else the file.

    Raises:
        ReidError: If the model cannot take that form, or under 98% of the result's bits equal `encode`'s.
            Nothing is written then.

    Example:
        >>> reid_zoo.export("fusion", "fusion.onnx", format="onnx")
    """
    format = format or _FORMAT_OF_SUFFIX.get(Path(out or "").suffix.lower(), "savedmodel")
    if format not in ("savedmodel", *FORMATS):
        raise unknown_name("format", format, ("savedmodel", *FORMATS))
    encoder = as_encoder(model)
    if not isinstance(encoder, Encoder):
        raise ReidError(f"{encoder.name} has no weights here; export a zoo name or a saved folder")
    if encoder.is_imported:
        raise ReidError(
            f"{encoder.name} was imported from ONNX, so it cannot be exported as {format}; to serve it, "
            "index images with it and run: reid-zoo serve --gallery G"
        )
    if format in FORMATS:
        if out is None or name is not None:
            raise ReidError(f"an export as {format} is one file; give its path as --out, and no --name")
        if camera is None and encoder.cameras:
            cameras = ", ".join(encoder.cameras)
            logger.info("The file gets the site's average correction; --camera chooses one of %s.", cameras)
        export_file(encoder.on_cpu(), format, Path(out), camera)
        return Path(out)
    if camera is not None:
        raise ReidError("a SavedModel takes the camera with each request; leave --camera out")
    if name is None:
        given = encoder.name if isinstance(model, ImageEncoder) else Path(os.path.abspath(model)).name  # noqa: PTH100
        name = re.sub(r"[^\w.-]+|^[.-]|^$", "_", given)
    if not layout.NAME.fullmatch(name):
        raise ReidError(f"{name!r} cannot be part of a URL; name it with letters, digits, '_', '-' and '.'")
    folder = Path(out or "savedmodels") / name
    folder.mkdir(parents=True, exist_ok=True)
    logger.info("Exporting and checking %s.", name)
    # The server ignores a folder whose name is no number.
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder) as staging:
        version = Path(staging) / "version"
        _write(encoder.on_cpu(), version)
        return _publish(version, folder)


def _write(model: Encoder, version: Path) -> None:
    with muted_stderr():  # TensorFlow reports a missing GPU as an error, on import and on first use
        import tensorflow as tf

        tf.config.list_physical_devices()
    from reid_zoo.serving.version import write_version

    write_version(model, version)


def _publish(version: Path, folder: Path) -> Path:
    """Give it the next number. Renaming fails where another export has just taken that one."""
    while True:
        target = folder / str(max(layout.list_versions(folder), default=0) + 1)
        try:
            return version.rename(target)
        except OSError:
            if not target.exists():
                raise
