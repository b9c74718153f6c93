"""What to train and how. Importing this file does not import Keras."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, get_type_hints

from reid_zoo.errors import ReidError, unknown_name
from reid_zoo.files import StrPath
from reid_zoo.models.partitions import PARTITIONS

TEACHER_LOSSES = ("imitation", "teacher_ranking", "teacher_cosines")
LOSSES = (
    *("triplet_hash", "hard_triplet_hash", "batch_hard", "verification", "same_camera"),
    *("identity", "hash_identity", "part_identity", "subregion_identity", "code_identity"),
    *TEACHER_LOSSES,
)


@dataclass(frozen=True)
class Recipe:
    architecture: str  # a name for `create`
    losses: dict[str, float]  # weights by name; see Objective
    settings: dict[str, Any] = field(default_factory=dict)  # for `create`
    nested: bool = False  # train the code's prefixes too
    smoothing: float = 0.1
    dropout: float = 0.0  # before the identity classifiers
    logit_scale: float = 0.0  # if set, their logits are cosines times this

    epochs: float = 120.0
    steps: int = 0  # overrides epochs
    people_per_batch: int = 32
    images_per_person: int = 4
    optimizer: str = "adamw"  # with warm-up and cosine decay, or "sgd" with DFBP's one drop
    learning_rate: float = 1e-3
    backbone_rate: float = 1.0  # the pretrained layers' share of the learning rate
    weight_decay: float = 0.05
    frozen_stages: int = 0  # of a ResNet; the stem goes with the first
    averaged: float = 0.0  # the model is the mean of its weights over this last share of the steps
    sharpen: float = 0.0  # after the last step; see refitting.py
    scatter_from: int = 0  # likewise: the first bit to replace, or 0 for none

    zoom: float = 0.2
    colour: float = 1.0  # strength of colour and blur augmentation
    looks: int = 0  # colour settings per batch; 0 gives each image its own
    erase: float = 0.5
    remix: float = 0.0

    held_out: float = 0.1  # share of people kept for validation
    validations: int = 5
    seed: int = 0

    def __post_init__(self) -> None:
        for name, kind in get_type_hints(Recipe).items():
            value = getattr(self, name)
            allowed = int | float if kind is float else getattr(kind, "__origin__", kind)
            if not isinstance(value, allowed) or (kind in (int, float) and not 0 <= value < float("inf")):
                wanted = f"a non-negative {kind.__name__}" if kind in (int, float) else f"a {kind.__name__}"
                raise ReidError(f"the recipe's {name} must be {wanted}, not {value!r}")
        for name, weight in self.losses.items():
            if name not in LOSSES:
                raise unknown_name("loss", name, LOSSES)
            if not isinstance(weight, int | float):
                raise ReidError(f"the weight of the loss {name} must be a number, not {weight!r}")
        if self.averaged > 1:
            raise ReidError(
                f"the recipe's averaged is a share of the steps, so at most 1, not {self.averaged}"
            )
        if self.optimizer not in ("adamw", "sgd"):
            raise unknown_name("optimizer", self.optimizer, ("adamw", "sgd"))
        if (
            not (self.losses and (self.epochs or self.steps))
            or min(self.people_per_batch, self.images_per_person) < 2
        ):
            raise ReidError(
                "a recipe needs a loss, some epochs, and batches of at least 2 people with 2 images"
            )

    @property
    def needs_teacher(self) -> bool:
        return any(name in self.losses for name in TEACHER_LOSSES)

    def changed(self, changes: Mapping[str, Any]) -> "Recipe":
        """A copy with other values. "settings.NAME" or "losses.NAME" is one entry; 0 drops a loss."""
        values = asdict(self)
        for key, value in changes.items():
            name, _, entry = key.partition(".")
            if name not in values or (entry and not isinstance(values[name], dict)):
                raise unknown_name("recipe field", key, values)
            values[name] = {**values[name], entry: value} if entry else value
        if isinstance(values["losses"], dict):
            values["losses"] = {name: weight for name, weight in values["losses"].items() if weight}
        return Recipe(**values)

    def to_json(self) -> str:
        return json.dumps(asdict(self), indent=2) + "\n"


_PDH = Recipe(
    "pdh_overlap4", {"hash_identity": 1.0, "batch_hard": 1.0, "hard_triplet_hash": 0.1}, held_out=0.05
)
_FUSION = Recipe(
    "fusion",
    {"identity": 1.0, "code_identity": 0.5, "batch_hard": 1.0, "same_camera": 4.0},
    nested=True,
    looks=8,
    held_out=0.04,
)

RECIPES = {
    **{f"pdh_{partition}": replace(_PDH, architecture=f"pdh_{partition}") for partition in PARTITIONS},
    "pdh_paper": replace(_PDH, losses={"triplet_hash": 1.0}),
    "dfbp": Recipe("dfbp", {"identity": 1.0, "verification": 1.0, "part_identity": 0.5, "batch_hard": 1.0}),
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
    "fusion_supervised": _FUSION,
    "fusion_teacher": replace(
        _FUSION, architecture="fusion_teacher", epochs=50, backbone_rate=0.06, weight_decay=0.01
    ),
    "fusion": replace(
        _FUSION,
        losses={"imitation": 10.0, "teacher_ranking": 2.0, "batch_hard": 0.2},
        people_per_batch=64,
        learning_rate=2e-3,
        weight_decay=0.02,
        erase=0.3,
        remix=0.5,
    ),
}


def find_recipe(recipe: StrPath) -> Recipe:
    """A named recipe, or one from a JSON file as `train` and `tune` write it."""
    if recipe in RECIPES:
        return RECIPES[str(recipe)]
    if not Path(recipe).is_file():
        raise unknown_name("recipe or file", str(recipe), RECIPES)
    try:
        return Recipe(**json.loads(Path(recipe).read_bytes()))
    except (TypeError, ValueError) as error:
        raise ReidError(f"{recipe} is no recipe: {error}") from error
