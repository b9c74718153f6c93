"""Finding trained models: in the zoo, in a folder or on the Hugging Face hub."""

import os
from pathlib import Path

from reid_zoo.errors import ReidError, unknown_name
from reid_zoo.files import StrPath
from reid_zoo.hub import download
from reid_zoo.models.presets import PRESETS
from reid_zoo.zoo.encoder import Encoder
from reid_zoo.zoo.interface import ImageEncoder
from reid_zoo.zoo.storage import CONFIG, FILES

DEFAULT_MODEL = "fusion"
_WEIGHTS = Path(__file__).parent / "weights"


def list_models() -> list[str]:
    """The names that `load` has trained weights for. `create` knows more architectures."""
    return [name for name in PRESETS if (_WEIGHTS / name).is_dir()]


def load(model: StrPath = DEFAULT_MODEL) -> Encoder:
    """A trained model, from a zoo name, a saved folder or "hf://owner/repo". A zoo name comes first."""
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
    for name in FILES:
        if not (folder / name).is_file():
            raise ReidError(f"{origin} is no saved model: it has no {name}")
    return Encoder({name: (folder / name).read_bytes() for name in FILES}, origin)


def as_encoder(model: ImageEncoder | StrPath) -> ImageEncoder:
    return model if isinstance(model, ImageEncoder) else load(model)
