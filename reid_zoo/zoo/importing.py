"""`import_onnx`: somebody else's float embedder as a saved model that gives codes."""

import logging
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reid_zoo.codes import Embeddings, prefix_length
from reid_zoo.data.images import Images, Pixels, list_images
from reid_zoo.errors import ImageError, ReidError, unknown_name
from reid_zoo.files import StrPath, require_unused
from reid_zoo.progress import track
from reid_zoo.zoo import storage
from reid_zoo.zoo.encoder import Encoder
from reid_zoo.zoo.engines import map_images
from reid_zoo.zoo.onnx_embedder import CENTRE, FILE, PROJECTION, OnnxEmbedder, Preprocessing

logger = logging.getLogger(__name__)

MIN_IMAGES, MAX_IMAGES = 32, 2000
_TORCHREID_SIZE = (256, 128)


def import_onnx(
    file: StrPath,
    fit: Images,
    out: StrPath | None = None,
    *,
    size: Sequence[int] | None = None,
    layout: str | None = None,
    channels: str = "rgb",
    max_value: float = 1.0,
    mean: float | Sequence[float] = (0.485, 0.456, 0.406),
    std: float | Sequence[float] = (0.229, 0.224, 0.225),
    output: str | None = None,
    bits: int = 2048,
) -> Encoder:
    """Make a model of an ONNX file that turns images into float features. The defaults are torchreid's.

    Args:
        file: The ONNX file, with one input of float images.
        fit: At least 32 crops from the cameras that the model will see. They need no labels.
        out: A new folder to save the model in.
        size: Height and width of the input, where the file leaves them open. The default is 256 x 128.
        layout: "nchw" or "nhwc". By default it is read from the input's shape.
        channels: "rgb" or "bgr", the order that the file expects.
        max_value: What a pixel of 255 is scaled to before `mean` is taken off: usually 1 or 255.
        mean: One value, or three in RGB order.
        std: Likewise.
        output: The name of the output that holds the features. The default is the first.
        bits: The length of the code.

    Returns:
        A model that holds its own copy of the file. Its card records the settings under `imported`.

    Raises:
        ReidError: If the file is no embedder, could read other files or run code, or gives all images the
            same features; if a setting does not fit it; or if there are too few images.

    Example:
        >>> model = reid_zoo.import_onnx("osnet_x1_0.onnx", fit="crops", out="models/osnet")
    """
    if out is not None:
        require_unused(Path(out))
    file, bits = Path(file), prefix_length(bits, 1 << 16)
    if not file.is_file():
        raise ReidError(f"there is no file {file}; give the path of an .onnx file")
    content = file.read_bytes()
    embedder = OnnxEmbedder(content, str(file))
    layout, size = _geometry(embedder.input_shape, layout, size, file)
    preprocessing = _preprocessing(layout, channels, max_value, mean, std)
    output = output or embedder.output_names[0]
    if output not in embedder.output_names:
        raise unknown_name(f"output of {file} named", output, embedder.output_names)
    settings = {**asdict(preprocessing), "output": output}
    logger.info(
        "Assuming that %s takes %d x %d pixels (height x width) as %s in %s order, scaled to 0-%g, less the "
        "mean %s and divided by %s, and that %r holds the features. Check these: wrong ones cost accuracy.",
        *(file.name, *size, layout.upper(), channels.upper(), max_value),
        *(preprocessing.mean, preprocessing.std, output),
    )

    features = _features(embedder, preprocessing, output, fit, size, file)
    centre = features.mean(axis=0)
    arrays = {
        FILE: np.frombuffer(content, np.uint8),
        CENTRE: centre,
        PROJECTION: _fit_hash_projection(features - centre, bits),
    }
    report = {"file": file.name, "size": size, **settings, "features": len(centre), "images": len(features)}
    card = {"name": file.stem if out is None else Path(out).resolve().name, "imported": report}
    model = Encoder(storage.pack({"input_size": size, "bits": bits, "onnx": settings}, arrays, card))
    if out is not None:
        model.save(out)
    return model


def _fit_hash_projection(centred: Embeddings, bits: int) -> NDArray[np.float32]:
    """A map [D, bits]: a regularised whitening, then a random rotation, which spreads it over all bits.

    Whitening damps the few directions that dominate, mostly cameras and light, which would decide most signs.
    Its regulariser is the variance of a typical strong direction, so that weak ones are not amplified.
    """
    variances, directions = np.linalg.eigh(centred.T.astype(float) @ centred)
    typical = np.square(variances).sum() / variances.sum()
    whitening = (directions / np.sqrt(1 + variances / typical)) @ directions.T
    random = np.random.default_rng(0).normal(size=(len(whitening), bits))
    return (whitening @ _nearest_rotation(random)).astype(np.float32)


def _nearest_rotation(matrix: NDArray[Any]) -> NDArray[Any]:
    """U @ V of the matrix's singular value decomposition, in a fraction of that decomposition's time."""
    if len(matrix) > matrix.shape[1]:
        return _nearest_rotation(matrix.T).T
    squares, directions = np.linalg.eigh(matrix @ matrix.T)
    return (directions / np.sqrt(squares)) @ directions.T @ matrix


def _geometry(
    shape: list[int | None], layout: str | None, size: Sequence[int] | None, file: Path
) -> tuple[str, tuple[int, int]]:
    """The layout and size, from the settings and from what the file fixes."""
    layout = (layout or ("nhwc" if shape[3] == 3 and shape[1] != 3 else "nchw")).lower()
    if layout not in ("nchw", "nhwc"):
        raise unknown_name("layout", layout, ("nchw", "nhwc"))
    if size is not None and (len(size) != 2 or min(size) < 1):
        raise ReidError(f"size must be a height and a width in pixels, not {size!r}")
    fixed = dict(zip(layout, shape, strict=True))
    height, width = size or (fixed["h"] or _TORCHREID_SIZE[0], fixed["w"] or _TORCHREID_SIZE[1])
    if any(fixed[axis] not in (None, length) for axis, length in zip("hwc", (height, width, 3), strict=True)):
        raise ReidError(
            f"{file} takes the shape {[length or 'any' for length in shape]}, which is not {layout.upper()} "
            f"with 3 channels of {height} x {width}; correct the layout or the size, or leave them out"
        )
    return layout, (int(height), int(width))


def _preprocessing(layout: str, channels: str, max_value: float, mean: Any, std: Any) -> Preprocessing:
    if channels.lower() not in ("rgb", "bgr"):
        raise unknown_name("channel order", channels, ("rgb", "bgr"))
    if not {np.size(mean), np.size(std)} <= {1, 3}:
        raise ReidError("mean and std must each have one value, or three in RGB order")
    mean, std = (tuple(np.resize(np.asarray(values, float), 3).tolist()) for values in (mean, std))
    if not (np.isfinite([max_value, *mean, *std]).all() and min(max_value, *std) > 0):
        raise ReidError("max_value and std must be above 0, and they and mean must be finite")
    return Preprocessing(layout, channels.lower(), float(max_value), mean, std)


def _features(
    embedder: OnnxEmbedder,
    preprocessing: Preprocessing,
    output: str,
    images: Images,
    size: tuple[int, int],
    file: Path,
) -> Embeddings:
    """The features of a sample of the images. Unreadable ones are named and left out."""

    def embed(images: list[Pixels]) -> list[Embeddings]:
        return [embedder.features(preprocessing.apply(pixels), output) for pixels in images]

    sources = list_images(images)
    sample = [sources[k] for k in sorted(np.random.default_rng(0).permutation(len(sources))[:MAX_IMAGES])]
    rows = []
    for result in track(map_images(embed, sample, size), "fitting", total=len(sample), unit="image"):
        if isinstance(result, ImageError):
            logger.warning("%s", result)
        else:
            rows.append(result)
    if len(rows) < MIN_IMAGES:
        raise ReidError(
            f"fitting takes at least {MIN_IMAGES} readable images, and there are {len(rows)}; a few "
            "hundred of many people are better"
        )
    features = np.stack(rows)
    if not np.isfinite(features).all():
        raise ReidError(f"{file} gives features that are not finite; check max_value, mean and std")
    if np.linalg.norm(features.std(axis=0)) < 1e-4:
        raise ReidError(
            f"{file} gives all {len(rows)} images the same features, so their codes would be all alike; "
            "fit on different crops, and check max_value, mean, std and the output"
        )
    return features
