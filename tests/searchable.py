"""A DFBP model and a PDH recipe that are quick to search."""

import keras

import reid_zoo
from reid_zoo.models.layers import WeightedConcatenate, WeightedSum
from reid_zoo.training.recipes import Recipe

SMALL_PDH = Recipe(
    "pdh_overlap4",
    {"batch_hard": 1.0},
    {"backbone": {"name": "resnet18", "stages": 1}, "pretrained": False, "share_weights": True},
)


def small_dfbp():
    """A small DFBP whose subregions see the person, and whose body network sees only the background."""
    layers, image = keras.layers, keras.Input((128, 64, 3), dtype="uint8")
    x = layers.AveragePooling2D(8)(layers.Rescaling(1 / 64, -1.8)(image))

    def feature(rows, columns, name):
        return layers.Flatten(name=name)(layers.Cropping2D((rows, columns))(x))

    parts = [feature((2 + 4 * k, 10 - 4 * k), (3, 3), f"subregion{k + 1}_feature") for k in range(3)]
    summed = WeightedSum([0.5, 0.3, 0.2], name="part_feature")(parts)
    fused = WeightedConcatenate([1, 1], name="fused")([summed, feature((0, 0), (0, 7), "body_feature")])
    code = layers.Dense(256, None, False, keras.initializers.RandomNormal(seed=0))(fused)
    card = {"name": "small", "terms": "Research only.", "scores": {"rank1": 1}}
    return reid_zoo.Encoder.from_keras(keras.Model(image, code), card)
