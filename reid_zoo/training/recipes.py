"""What to train and how. Importing this file does not import Keras."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, get_type_hints

from reid_zoo.errors import ReidError, unknown_name
from reid_zoo.files import StrPath
from reid_zoo.models.partitions import PARTITIONS

_SHARES = ("averaged", "blend", "erase", "layer_decay", "patch_dropout", "smoothing")
# Stored recipes and cards list every field of their release. They still open while these were switched off.
_RETIRED = ("logit_scale", "remix", "scatter_from")


@dataclass(frozen=True)
class Recipe:
    """The settings of one training run. The manual's page on training explains each field.

    Raises:
        ReidError: A value has the wrong type or is out of range.
    """

    architecture: str  # a name for `create`
    losses: dict[str, float]  # weights by name; see LOSSES
    settings: dict[str, Any] = field(default_factory=dict)  # for `create`
    parent: str = ""  # a model whose weights fill the architecture
    nested: bool = False  # batch_hard and code_identity train the code's prefixes too
    smoothing: float = 0.1
    dropout: float = 0.0  # before the identity classifiers

    epochs: float = 120.0
    steps: int = 0  # overrides epochs
    people_per_batch: int = 32
    images_per_person: int = 4
    optimizer: str = "adamw"  # with warm-up and cosine decay, or "sgd" with momentum and DFBP's one drop
    learning_rate: float = 1e-3
    backbone_rate: float = 1.0  # the share of the learning rate that a backbone's last stage gets
    layer_decay: float = 1.0  # each stage's rate as a share of the next one's
    weight_decay: float = 0.05
    frozen_stages: int = 0  # the stem goes with the first

    zoom: float = 0.2
    colour: float = 1.0  # strength of colour and blur augmentation
    looks: int = 0  # colour settings per batch; 0 gives each image its own
    erase: float = 0.5
    patch_dropout: float = 0.0
    small_size: list[int] = field(default_factory=list)  # height and width, for two thirds of the steps

    averaged: float = 0.0  # the model is the mean of its weights over this last share of the steps
    blend: float = 0.0  # the starting weights' share in the finished backbone
    sharpen: float = 0.0  # see refitting.py

    held_out: float = 0.1  # share of people kept for validation
    validations: int = 5
    split_seed: int = 0  # chooses those people
    seed: int = 0  # chooses everything else

    def __post_init__(self) -> None:
        for name, kind in get_type_hints(Recipe).items():
            value = getattr(self, name)
            allowed = int | float if kind is float else getattr(kind, "__origin__", kind)
            if not isinstance(value, allowed) or (kind in (int, float) and not 0 <= value < float("inf")):
                wanted = f"a non-negative {kind.__name__}" if kind in (int, float) else f"a {kind.__name__}"
                raise ReidError(f"the recipe's {name} must be {wanted}, not {value!r}")
            if name in _SHARES and value > 1:
                raise ReidError(f"the recipe's {name} is a share, so at most 1, not {value}")
        for name, weight in self.losses.items():
            if not isinstance(weight, int | float):
                raise ReidError(f"the weight of the loss {name} must be a number, not {weight!r}")
        if [isinstance(side, int) and side > 0 for side in self.small_size] not in ([], [True, True]):
            raise ReidError(f"the recipe's small_size must be [height, width] or [], not {self.small_size}")
        if self.optimizer not in ("adamw", "sgd"):
            raise unknown_name("optimizer", self.optimizer, ("adamw", "sgd"))
        smallest = min(self.people_per_batch, self.images_per_person)
        if not (self.losses and (self.epochs or self.steps)) or smallest < 2:
            raise ReidError(
                "a recipe needs a loss, some epochs, and batches of at least 2 people with 2 images"
            )

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> "Recipe":
        """Read a recipe from its fields.

        Args:
            values: The fields by name, as a recipe's file or a model's card holds them.

        Returns:
            The recipe.

        Raises:
            ReidError: A field is unknown, or its value is wrong.
        """
        values = {name: value for name, value in values.items() if value or name not in _RETIRED}
        for name in values.keys() - cls.__dataclass_fields__.keys():
            raise unknown_name("recipe field", name, cls.__dataclass_fields__)
        return cls(**values)

    def changed(self, changes: Mapping[str, Any]) -> "Recipe":
        """Copy the recipe with some other values.

        Args:
            changes: New values by field. "settings.NAME" or "losses.NAME" changes one entry of that field,
                and a weight of 0 drops a loss.

        Returns:
            The new recipe.

        Raises:
            ReidError: A field is unknown, or its value is wrong.

        Example:
            >>> RECIPES["fusion"].changed({"epochs": 2, "settings.bits": 512})
        """
        values = asdict(self)
        if "epochs" in changes:
            values["steps"] = 0  # which would override them
        for key, value in changes.items():
            name, _, entry = key.partition(".")
            if name not in values or (entry and not isinstance(values[name], dict)):
                raise unknown_name("recipe field", key, values)
            values[name] = {**values[name], entry: value} if entry else value
        if isinstance(values["losses"], dict):
            values["losses"] = {name: weight for name, weight in values["losses"].items() if weight}
        return Recipe(**values)

    def to_json(self) -> str:
        """Write the recipe out.

        Returns:
            The text of a file that `reid-zoo train` takes in place of a recipe's name.
        """
        return json.dumps(asdict(self), indent=2) + "\n"


_PDH = Recipe(
    "pdh_overlap4",
    {"hash_identity": 1.0, "triplet_hash": 3.0, "camera_prototype": 1.0, "same_camera": 2.0},
    epochs=60,
    people_per_batch=24,
    learning_rate=2e-3,
    zoom=0.1,
    colour=0.7,
    looks=3,
    averaged=0.25,
    held_out=0.05,
)
_FUSION = Recipe(
    "fusion",
    {"prototype": 1.0, "fused_triplet": 0.5, "code_prototype": 0.3, "same_camera": 4.0},
    epochs=13,
    people_per_batch=16,
    images_per_person=3,
    learning_rate=6e-4,
    backbone_rate=0.25,
    layer_decay=0.9,
    frozen_stages=2,
    zoom=0.1,
    colour=1.7,
    looks=3,
    erase=0.0,
    patch_dropout=0.3,
    small_size=[126, 56],
    blend=0.15,
    held_out=0.05,
    validations=2,
)

RECIPES = {
    **{f"pdh_{partition}": replace(_PDH, architecture=f"pdh_{partition}") for partition in PARTITIONS},
    "pdh_paper": replace(_PDH, losses={"triplet_hash": 1.0}),
    "dfbp": replace(
        _FUSION,
        architecture="dfbp",
        losses={"identity": 0.5, "verification": 0.5, "camera_prototype": 1.0, "same_camera": 4.0},
        parent="fusion",
        epochs=3,
        frozen_stages=9,
        small_size=[],
        blend=0.0,
        averaged=0.5,
        validations=1,
    ),
    "dfbp_resnet18": Recipe(
        "dfbp_resnet18", {"identity": 1.0, "verification": 1.0, "part_identity": 0.5, "batch_hard": 1.0}
    ),
    "dfbp_resnet50": Recipe(
        "dfbp_resnet50",
        {"identity": 1.0, "verification": 1.0},
        smoothing=0.0,
        dropout=0.5,
        epochs=75,
        people_per_batch=12,
        images_per_person=2,
        optimizer="sgd",
        learning_rate=0.1,
        weight_decay=5e-4,
        zoom=0.0,
        colour=0.0,
        erase=0.0,
    ),
    "fusion": _FUSION,
    "fusion_fast": replace(
        _FUSION,
        architecture="fusion_fast",
        parent="fusion",
        epochs=0.5,
        frozen_stages=12,
        patch_dropout=0.0,
        small_size=[],
        blend=0.0,
        validations=1,
    ),
    "fusion_large": replace(
        _FUSION,
        architecture="fusion_large",
        epochs=3.5,
        backbone_rate=0.15,
        frozen_stages=4,
        patch_dropout=0.4,
        small_size=[126, 70],
        blend=0.25,
        validations=1,
    ),
}


def find_recipe(recipe: StrPath) -> Recipe:
    """Look up a recipe.

    Args:
        recipe: A name from `RECIPES`, or a JSON file as `train` and `tune` write it.

    Returns:
        The recipe.

    Raises:
        ReidError: There is no such name or file, or the file is no recipe.
    """
    if recipe in RECIPES:
        return RECIPES[str(recipe)]
    if not Path(recipe).is_file():
        raise unknown_name("recipe or file", str(recipe), RECIPES)
    try:
        return Recipe.from_dict(json.loads(Path(recipe).read_bytes()))
    except (AttributeError, TypeError, ValueError) as error:
        raise ReidError(f"{recipe} is no recipe: {error}") from error
