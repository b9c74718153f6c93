"""Making sure that a long job goes on only in a folder that the same job began."""

import json
from pathlib import Path
from typing import Any

from reid_zoo.errors import ReidError
from reid_zoo.files import require_unused, staged

_INPUTS = "inputs.json"


def earlier_inputs(folder: Path) -> dict[str, Any]:
    """What the job in this folder began with; nothing if the folder is free for a new one.

    Raises:
        ReidError: The folder holds something else, or its record is damaged.
    """
    path = folder / _INPUTS
    if not path.is_file():
        require_unused(folder)
        return {}
    if len(list(folder.iterdir())) == 1:  # an earlier try failed before it had anything to keep
        return {}
    try:
        return dict(json.loads(path.read_bytes()))
    except (TypeError, ValueError) as error:
        raise ReidError(f"{path} is damaged; pick a new folder") from error


def claim_folder(folder: Path, inputs: dict[str, Any]) -> None:
    """Begin a job in a folder, or make sure that the job there has the same inputs."""
    text = json.dumps(inputs, indent=2) + "\n"
    if earlier := earlier_inputs(folder):
        require_same(folder, earlier, json.loads(text))
    else:
        with staged(folder / _INPUTS) as staging:
            staging.write_text(text)


def require_same(place: Path, earlier: dict[str, Any], inputs: dict[str, Any]) -> None:
    """Refuse to go on with a job whose inputs have changed."""
    for name, value in inputs.items():
        if earlier.get(name) != value:
            raise ReidError(
                f"{place} holds a run with another {name}; repeat its command or pick a new folder"
            )
