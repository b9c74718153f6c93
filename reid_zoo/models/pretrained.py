"""Where pretrained weights lie on the hub. Importing this file does not import Keras."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

RESNET18 = "timm/resnet18.tv_in1k@bbd144b3e5565108aad885f145491d11bc6ce807"
RESNET34 = "timm/resnet34.tv_in1k@1b7b21cca82ff974d341713f777bf740c2db38c4"
RESNET50 = "timm/resnet50.tv_in1k@78f3ecfdb38e06d9b8397f662e7ab8fee96026fa"
DINOV2_SMALL = "facebook/dinov2-small@ed25f3a31f01632728cabb09d1542f84ab7b0056"
DINOV2_BASE = "facebook/dinov2-base@f9e44c814b77203eaa57a6bdbbd535f21ede1415"

_DINOV2_LAYERS = {
    "qkv": [f"attention.attention.{role}" for role in ("query", "key", "value")],
    "projection": ["attention.output.dense"],
    **{f"fc{k}": [f"mlp.fc{k}"] for k in (1, 2)},
    **{f"norm{k}": [f"norm{k}"] for k in (1, 2)},
    **{f"scale{k}": [f"layer_scale{k}"] for k in (1, 2)},
}


def keras_weight(tensors: Mapping[str, NDArray[Any]], sources: list[str]) -> NDArray[np.float32]:
    """PyTorch's tensors of these names, joined and in Keras's order of axes."""
    joined = np.concatenate([tensors[source] for source in sources], dtype=np.float32)
    return np.ascontiguousarray(joined.transpose(2, 3, 1, 0) if joined.ndim == 4 else joined.T)


def dinov2_sources(layer: str, weight: str) -> list[str]:
    """The hub's tensors that one Keras weight is made of. They are joined along their first axis."""
    field = "bias" if weight in ("bias", "beta") else "lambda1" if "_scale" in layer else "weight"
    if layer == "patches":
        return [f"embeddings.patch_embeddings.projection.{field}"]
    stage, role = layer.removeprefix("layer").split("_")
    return [f"encoder.layer.{int(stage) - 1}.{name}.{field}" for name in _DINOV2_LAYERS[role]]
