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
    """A family of networks, with the settings that make one architecture of it."""

    family: str  # the module in this package that has build_<family>
    settings: dict[str, Any] = field(default_factory=dict)


PRESETS = {
    **{f"pdh_{partition}": Preset("pdh", {"partition": partition}) for partition in PARTITIONS},
    "dfbp": Preset("dfbp"),
    "dfbp_resnet18": Preset(
        "dfbp",
        {
            "body_backbone": {"name": "resnet18", "last_stride": 1},
            "part_backbone": {"name": "resnet18", "stages": 3},
        },
    ),
    "dfbp_resnet50": Preset(
        "dfbp", {"body_backbone": "resnet50", "part_backbone": "resnet50", "paper_input": True, "bits": None}
    ),
    "fusion": Preset("fusion"),
    "fusion_fast": Preset("fusion", {"input_size": (126, 56)}),
    "fusion_large": Preset("fusion", {"backbone": "dinov2_base", "input_size": (196, 98)}),
}


def create(name: str, **settings: Any) -> "keras.Model":
    """Build a Keras model to train.

    Args:
        name: An architecture, such as "pdh_equal3" or "fusion".
        **settings: Arguments of `build_pdh`, `build_dfbp` or `build_fusion`. The backbone is pretrained
            unless `pretrained=False`.

    Returns:
        A functional model from uint8 RGB images to values whose signs are the code.

    Raises:
        ReidError: The name or a setting is unknown, or the backbone cannot be downloaded.

    Example:
        >>> network = reid_zoo.create("pdh_equal3", bits_per_part=128)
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
