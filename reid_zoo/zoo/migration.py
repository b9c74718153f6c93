"""Reads the config of an older format as the current one. The files, and so the fingerprint, stay."""

import re

from reid_zoo.zoo.class_names import Config, with_stable_names

# Format 1 did not record a network's features, but its builders always gave those layers these names.
_FEATURE_LAYERS = {
    "branches": r"part\d+_code|body_feature|\w+_neck",
    "subregions": r"subregion\d+_feature",
    "part": "part_feature",
}


def from_format_1(config: Config) -> Config:
    """Format 1 held Keras's own serialisation, with the path of every class's module."""
    names = [layer.get("name", "") for layer in config["network"]["config"]["layers"]]
    names.sort(key=lambda name: (len(name), name))
    found = {key: [x for x in names if re.fullmatch(pattern, x)] for key, pattern in _FEATURE_LAYERS.items()}
    features = {key: layers for key, layers in found.items() if layers}
    return {"features": features, **config, "network": with_stable_names(config["network"])}
