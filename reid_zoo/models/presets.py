"""Every architecture by name. Importing this file does not import Keras."""

import inspect
from dataclasses import dataclass, field
from importlib import import_module
from typing import TYPE_CHECKING, Any

from reid_zoo.errors import unknown_name
from reid_zoo.models.partitions import PARTITIONS

if TYPE_CHECKING:
    import keras


@dataclass(frozen=True)
class Preset:
    family: str  # the module in this package that has build_<family>
    settings: dict[str, Any] = field(default_factory=dict)


PRESETS = {
    **{f"pdh_{partition}": Preset("pdh", {"partition": partition}) for partition in PARTITIONS},
    "dfbp": Preset("dfbp"),
    "dfbp_resnet50": Preset(
        "dfbp", {"body_backbone": "resnet50", "part_backbone": "resnet50", "paper_input": True, "bits": None}
    ),
    "fusion": Preset("fusion"),
    "fusion_teacher": Preset(
        "fusion",
        {
            "backbone": "dinov2_small",
            "partition": "overlap3",
            "unshared_blocks": 0,
            "branch_width": 384,
            "scale": 1.75,
            "body_scale": 1.0,
        },
    ),
}


def create(name: str, **settings: Any) -> "keras.Model":
    """A Keras model to train, with a pretrained backbone unless `pretrained=False`.

    `settings` go to `build_pdh`, `build_dfbp` or `build_fusion`.
    """
    if name not in PRESETS:
        raise unknown_name("architecture", name, PRESETS)
    preset = PRESETS[name]
    build = getattr(import_module(f"reid_zoo.models.{preset.family}"), f"build_{preset.family}")
    known = inspect.signature(build).parameters
    for setting in settings:
        if setting not in known:
            raise unknown_name(f"{name} setting", setting, known)
    return build(name=name, **{**preset.settings, **settings})
