"""A run's folder: its recipe, log and checkpoint, and at the end its model."""

import json
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import keras
import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from reid_zoo.errors import ReidError
from reid_zoo.files import staged
from reid_zoo.resuming import claim_folder
from reid_zoo.training.recipes import Recipe
from reid_zoo.zoo.encoder import Encoder
from reid_zoo.zoo.storage import CARD


class RunFolder:
    """`inputs` identifies the data and the models that the run started from. Only a `writer` writes."""

    def __init__(self, folder: Path, recipe: Recipe, inputs: dict[str, Any], writer: bool) -> None:
        self._folder, self._recipe, self._writer = folder, recipe, writer
        self._checkpoint = folder / "checkpoint.safetensors"
        self._teacher = folder / "teacher.safetensors"
        if writer:
            claim_folder(folder, {"recipe": asdict(recipe), **inputs})

    @property
    def finished(self) -> bool:
        return (self._folder / CARD).exists()

    @property
    def resumes(self) -> bool:
        return self._checkpoint.exists()

    def restore(self, variables: Sequence[keras.Variable]) -> int:
        """Load the checkpoint if there is one, and return how many steps it had done."""
        if not self.resumes:
            return 0
        try:
            arrays = load_file(self._checkpoint)
            for index, variable in enumerate(variables):
                variable.assign(arrays[str(index)])
        except (SafetensorError, KeyError, ValueError) as error:
            raise ReidError(
                f"{self._checkpoint} is damaged or from other hardware; delete it to start over"
            ) from error
        return int(arrays["step"])

    def checkpoint(self, variables: Sequence[keras.Variable], step: int) -> None:
        if self._writer:
            arrays = {
                str(index): np.array(variable.numpy(), order="C") for index, variable in enumerate(variables)
            }
            with staged(self._checkpoint) as staging:
                save_file({**arrays, "step": np.array(step)}, staging)

    def teacher_embeddings(self, embed: Callable[[], NDArray[Any]]) -> NDArray[Any]:
        """What `embed` gives. It is kept until the run ends, so that resuming does not wait for it again."""
        if self._teacher.exists():
            return load_file(self._teacher)["embeddings"]
        embeddings = embed()
        if self._writer:
            with staged(self._teacher) as staging:
                save_file({"embeddings": embeddings}, staging)
        return embeddings

    def log(self, entry: dict[str, Any]) -> None:
        if self._writer:
            with (self._folder / "log.jsonl").open("a") as file:
                print(json.dumps(entry), file=file)

    def finish(self, model: Encoder) -> None:
        if self._writer:
            files = {"recipe.json": self._recipe.to_json().encode(), **model.files()}
            for name, content in files.items():  # the card comes last, and marks the run as finished
                with staged(self._folder / name) as staging:
                    staging.write_bytes(content)
            self._checkpoint.unlink(missing_ok=True)
            self._teacher.unlink(missing_ok=True)
