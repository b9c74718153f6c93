"""Person re-identification with bit-packed codes: encode, search, fine-tune, serve."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from reid_zoo.adaptation.adapt import adapt as adapt
    from reid_zoo.adaptation.finetune import finetune as finetune
    from reid_zoo.data.layouts import open_dataset as open_dataset
    from reid_zoo.errors import ImageError as ImageError
    from reid_zoo.errors import ReidError as ReidError
    from reid_zoo.evaluation.evaluate import evaluate as evaluate
    from reid_zoo.gallery.gallery import Gallery as Gallery
    from reid_zoo.grouping.cluster import cluster as cluster
    from reid_zoo.grouping.link import link as link
    from reid_zoo.hamming.index import HammingIndex as HammingIndex
    from reid_zoo.models.presets import create as create
    from reid_zoo.serving.client import RemoteEncoder as RemoteEncoder
    from reid_zoo.serving.export import export as export
    from reid_zoo.tuning.tune import tune as tune
    from reid_zoo.zoo.encoder import Encoder as Encoder
    from reid_zoo.zoo.importing import import_onnx as import_onnx
    from reid_zoo.zoo.interface import ImageEncoder as ImageEncoder
    from reid_zoo.zoo.registry import list_models as list_models
    from reid_zoo.zoo.registry import load as load

__version__ = "0.5.0"

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # or onnxruntime sends usage statistics

# Imported on first use, so that `import reid_zoo` loads neither TensorFlow nor numba.
_HOMES = {
    "Encoder": "zoo.encoder",
    "Gallery": "gallery.gallery",
    "HammingIndex": "hamming.index",
    "ImageEncoder": "zoo.interface",
    "ImageError": "errors",
    "ReidError": "errors",
    "RemoteEncoder": "serving.client",
    "adapt": "adaptation.adapt",
    "cluster": "grouping.cluster",
    "create": "models.presets",
    "evaluate": "evaluation.evaluate",
    "export": "serving.export",
    "finetune": "adaptation.finetune",
    "import_onnx": "zoo.importing",
    "link": "grouping.link",
    "list_models": "zoo.registry",
    "load": "zoo.registry",
    "open_dataset": "data.layouts",
    "tune": "tuning.tune",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'reid_zoo' has no attribute {name!r}")
    return getattr(import_module(f"reid_zoo.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
