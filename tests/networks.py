"""A transformer small enough for tests, registered as a user would register a backbone."""

import keras

import reid_zoo
from reid_zoo.models.backbones import BACKBONES
from reid_zoo.models.dinov2 import DinoV2

BACKBONES["small"] = DinoV2("nowhere/small", width=64, stages=2)


def small_fusion(**settings):
    keras.utils.set_random_seed(0)
    defaults = {"backbone": "small", "input_size": (56, 42), "bits": 64, "pretrained": False}
    return reid_zoo.create("fusion", **defaults | settings)
