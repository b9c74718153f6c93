"""Finding trained models: in the zoo, in a folder or on the Hugging Face hub."""

import json
import logging
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import safetensors.numpy

from reid_zoo.errors import ReidError, unknown_name
from reid_zoo.files import StrPath, cache_dir, require_unused, staged
from reid_zoo.hub import download
from reid_zoo.models.presets import PRESETS
from reid_zoo.zoo import storage
from reid_zoo.zoo.difference import DIFFERENCE, Difference
from reid_zoo.zoo.encoder import Encoder
from reid_zoo.zoo.interface import ImageEncoder
from reid_zoo.zoo.storage import CARD, CONFIG, FILES, WEIGHTS, DamagedModelError

logger = logging.getLogger(__name__)

DEFAULT_MODEL = "fusion"
_WEIGHTS = Path(__file__).parent / "weights"


def list_models() -> list[str]:
    """List the zoo's trained models.

    Returns:
        The names that `load` has weights for. `create` knows more architectures.
    """
    return [name for name in PRESETS if (_WEIGHTS / name).is_dir()]


def describe_model(name: str) -> dict[str, Any]:
    """A zoo model's `bits`, `card` and shipped `bytes`, without loading, joining or downloading weights."""
    folder = _WEIGHTS / name
    return {
        "bits": json.loads((folder / CONFIG).read_bytes())["bits"],
        "card": json.loads((folder / CARD).read_bytes()),
        "bytes": sum(file.stat().st_size for file in folder.iterdir()),
    }


def load(model: StrPath = DEFAULT_MODEL) -> Encoder:
    """Open a trained model.

    Args:
        model: A zoo name, a saved folder, "hf://owner/repo" or "hf://owner/repo@revision". A zoo name comes
            before a folder of that name.

    Returns:
        The model, checked against its fingerprint.

    Raises:
        ReidError: If there is no such model, it is damaged, or a download fails.

    Example:
        >>> codes = reid_zoo.load("fusion").encode("crops")
    """
    origin = os.fspath(model)
    if origin.startswith("hf://"):
        return Encoder(
            {name: download(origin.removeprefix("hf://"), name).read_bytes() for name in FILES}, origin
        )
    folder = _WEIGHTS / model if isinstance(model, str) and model in list_models() else Path(model)
    if not (folder / CONFIG).is_file() and origin in PRESETS:
        raise ReidError(f"{origin} has no trained weights; train it: reid-zoo train {origin} DATA --out DIR")
    if not folder.exists():
        raise unknown_name("model or folder", origin, list_models())
    names = (CONFIG, DIFFERENCE, CARD) if (folder / DIFFERENCE).is_file() else FILES
    for name in names:
        if not (folder / name).is_file():
            raise ReidError(f"{origin} is no saved model: it has no {name}")
    files = {name: (folder / name).read_bytes() for name in names}
    return _joined(files, origin) if DIFFERENCE in files else Encoder(files, origin)


def save_difference(model: Encoder, folder: StrPath, base: str, rank: int | None = None) -> Encoder:
    """Save only how a model differs from a base. `load` joins the two on first use.

    Args:
        model: The trained model. Its kernels should be floats, or their rounding counts as a difference.
        folder: A new folder.
        base: A zoo name, whose identical arrays are left out. Or the hub's pinned DINOv2 that the model was
            trained from, as "owner/repo@revision".
        rank: For a base on the hub, the rank to which each trained kernel's change is cut.

    Returns:
        The model that `load(folder)` gives. It has int8 kernels and a fingerprint of its own, so scores and
        calibrations must be measured on it. The folder's `card.json` may be replaced by a later card of it.

    Raises:
        ReidError: If the folder is in use, or the base does not fit the model.

    Example:
        >>> large = save_difference(load("runs/large"), "weights/fusion_large", DINOV2_BASE, rank=256)
    """
    require_unused(Path(folder))
    if _is_on_hub(base) != (rank is not None):
        raise ReidError("a base on the hub needs a rank, and a base from the zoo takes none")
    arrays, base_arrays = model.stored.stored_arrays(), _base_arrays(base)
    if rank is None:
        difference = Difference.without_shared(arrays, base, base_arrays)
    else:
        difference = Difference.of_low_rank(arrays, base, base_arrays, rank)
    files = storage.pack(model.stored.config, difference.join(base_arrays), model.card)
    with staged(folder) as staging:
        staging.mkdir()
        for name, content in (CONFIG, files[CONFIG]), (DIFFERENCE, difference.pack()), (CARD, files[CARD]):
            (staging / name).write_bytes(content)
    return Encoder(files)


def _joined(files: dict[str, bytes], origin: str) -> Encoder:
    """The whole model, whose weights are joined once and then kept in the cache."""
    path = cache_dir("models") / f"{storage.fingerprint({**files, WEIGHTS: files[DIFFERENCE]})}.safetensors"
    with suppress(FileNotFoundError, DamagedModelError):
        return Encoder({**files, WEIGHTS: path.read_bytes()}, origin)
    from filelock import FileLock

    with FileLock(path.with_suffix(".lock")):  # so that many workers starting at once join it only once
        with suppress(FileNotFoundError, DamagedModelError):
            return Encoder({**files, WEIGHTS: path.read_bytes()}, origin)
        difference = Difference.read(files[DIFFERENCE], origin)
        if _is_on_hub(difference.base):
            logger.info("Joining %s with %s from the hub; this happens once.", origin, difference.base)
        try:
            weights = storage.pack_arrays(difference.join(_base_arrays(difference.base)))
        except ReidError as error:
            raise ReidError(f"{origin} must be joined with its base on first use, but {error}") from error
        try:
            model = Encoder({**files, WEIGHTS: weights}, origin)
        except DamagedModelError as error:
            raise ReidError(
                f"{origin} is damaged, or its base {difference.base} is not the one it was made from: "
                "together they do not match its fingerprint; install or copy it again"
            ) from error
        with staged(path) as staging:
            staging.write_bytes(weights)
    return model


def _is_on_hub(base: str) -> bool:
    return "/" in base


def _base_arrays(base: str) -> storage.Arrays:
    if _is_on_hub(base):
        return safetensors.numpy.load_file(download(base, WEIGHTS))
    whole = [name for name in list_models() if (_WEIGHTS / name / WEIGHTS).is_file()]
    if base not in whole:
        raise unknown_name("base", base, whole)
    return load(base).stored.stored_arrays()


def as_encoder(model: ImageEncoder | StrPath) -> ImageEncoder:
    return model if isinstance(model, ImageEncoder) else load(model)
