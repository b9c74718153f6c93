"""From a batch to its named losses."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import ops
from numpy.typing import NDArray

from reid_zoo.data.images import Pixels
from reid_zoo.errors import ReidError, unknown_name
from reid_zoo.models.features import feature_tensors
from reid_zoo.models.layers import Tensor, Tokens, nested_layers
from reid_zoo.retrieval.whitening import group_sums
from reid_zoo.training.augment import augment, look_of
from reid_zoo.training.batches import Batch, View
from reid_zoo.training.inference import outputs_of
from reid_zoo.training.recipes import Recipe
from reid_zoo.training.terms import LOSSES, Task, Term

_LABELS = ("people", "cameras", "appearances", "looks")


class Objective:
    """A network with the losses of a recipe."""

    def __init__(
        self, network: keras.Model, recipe: Recipe, appearance_people: NDArray[Any], has_teacher: bool = False
    ) -> None:
        self.network, self._recipe = network, recipe
        task = Task(network, recipe, appearance_people, has_teacher)
        self.terms = {name: _build_term(name, task) for name in recipe.losses}
        self._features = feature_tensors(network)
        self._probe = keras.Model(network.inputs[0], self._features)
        self._token_layers = [layer for layer in nested_layers(network) if _is_stem(layer)]
        if recipe.patch_dropout and not self._token_layers:
            raise ReidError(f"{network.name} has no transformer, so no patches to drop; set patch_dropout=0")
        if recipe.small_size and _has_one_size(network):
            raise ReidError(f"{network.name} works at one size only; set small_size=[]")
        if recipe.small_size or recipe.patch_dropout:
            for model in (self._probe, *(x for x in nested_layers(network) if isinstance(x, keras.Model))):
                model.input_spec = keras.InputSpec(ndim=4)
        self.state = [*network.variables, *(v for term in self.terms.values() for v in term.variables)]
        own = (v for term in self.terms.values() for v in term.variables if v.trainable)
        self.trainable_variables = [*network.trainable_variables, *own]

    def learn_from(self, centres: NDArray[Any]) -> None:
        """Take a teacher's mean embedding of each person, to which the steps compare its embeddings."""
        self._teacher_centres = ops.convert_to_tensor(centres.T, "float32")

    def augment(self, batch: Batch, view: View) -> Batch:
        """The batch with augmented `images`, and the label of each one's look."""
        recipe, pixels, noise = self._recipe, batch["images"], batch["noise"]
        size = view.size or pixels.shape[1:3]
        images = augment(pixels, noise, size, recipe.zoom, recipe.colour, recipe.erase)
        return {**batch, "images": images, "looks": look_of(noise) * bool(recipe.colour)}

    def __call__(
        self, batch: Batch, view: View, gather: Callable[[Tensor], Tensor] = lambda x: x
    ) -> dict[str, Tensor]:
        """The losses of an augmented batch and their weighted sum, "loss".

        `gather` joins the replicas' shares of a tensor.
        """
        seen = {name: batch[name] for name in _LABELS}
        if "teacher" in batch:
            seen["teacher"] = ops.matmul(batch["teacher"], self._teacher_centres)
        self._drop_patches(view.patch_dropout)
        seen |= self._probe(batch["images"], training=True)
        self._drop_patches(0.0)
        seen = keras.tree.map_structure(lambda x: gather(ops.cast(x, "float32")), seen)
        terms = {name: ops.mean(term(seen)) for name, term in self.terms.items()}
        return {**terms, "loss": sum(weight * terms[name] for name, weight in self._recipe.losses.items())}

    def imprint(self, pixels: Pixels, people: NDArray[Any]) -> None:
        """Give the terms the people's mean features, standardised as a batch norm will do in training."""
        wanted = {
            term.imprinted: self._features[term.imprinted] for term in self.terms.values() if term.imprinted
        }
        tensors = [x for group in wanted.values() for x in group]
        if not tensors:
            return
        # An automatic name may be one of the network's.
        joined = keras.layers.Concatenate(dtype="float32", name="imprinted")(tensors)
        outputs = outputs_of(keras.Model(self.network.inputs[0], joined), pixels)
        sums = group_sums((outputs - outputs.mean(axis=0)) / (outputs.std(axis=0) + 1e-6), people)
        columns = iter(np.split(sums, np.cumsum([x.shape[-1] for x in tensors]), axis=1))
        centres = {name: [next(columns) for _ in group] for name, group in wanted.items()}
        for term in self.terms.values():
            if term.imprinted:
                term.imprint(centres[term.imprinted])

    def _drop_patches(self, share: float) -> None:
        for layer in self._token_layers:
            layer.dropout = share


def _build_term(name: str, task: Task) -> Term:
    if name not in LOSSES:
        raise unknown_name("loss", name, LOSSES)
    try:
        return LOSSES[name](task)
    except ReidError as error:
        raise ReidError(f"cannot use the loss {name}: {error}") from error


def _is_stem(layer: keras.Layer) -> bool:
    """Whether a transformer's patches enter here, rather than the tokens of its earlier blocks."""
    return isinstance(layer, Tokens) and layer.name == "tokens"


def _has_one_size(network: keras.Model) -> bool:
    return any(isinstance(x, keras.layers.Cropping2D | keras.layers.Reshape) for x in nested_layers(network))
