"""The card of a model that was made from another."""

from pathlib import Path
from typing import Any

from reid_zoo.errors import ReidError
from reid_zoo.files import StrPath
from reid_zoo.zoo.encoder import Encoder
from reid_zoo.zoo.interface import ImageEncoder
from reid_zoo.zoo.registry import load

# Scores and thresholds describe the parent's weights, so only what is listed here carries over.
_INHERITED = ("description", "terms", "intended_use", "limits", "trained_on", "recipe")


def open_parent(model: ImageEncoder | StrPath) -> Encoder:
    """A model with weights to change, from itself or its name."""
    if isinstance(model, Encoder):
        return model
    if isinstance(model, ImageEncoder) or str(model).startswith(("http://", "https://")):
        raise ReidError("a served model has no weights to change; give a zoo name or a saved folder")
    return load(model)


def child_card(parent: Encoder, out: StrPath | None, suffix: str) -> dict[str, Any]:
    """The child is named after its folder, or else after its parent with `suffix`."""
    card = parent.card
    return {
        "name": f"{parent.name}_{suffix}" if out is None else Path(out).resolve().name,
        "started_from": parent.name,
        **{key: card[key] for key in _INHERITED if key in card},
    }
