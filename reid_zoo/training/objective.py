"""From a batch to its named losses. The classifiers live here, so they never end up in a saved model."""

from collections.abc import Callable
from typing import Any

import keras
from keras import layers, ops

from reid_zoo.codes import normalize
from reid_zoo.errors import ReidError
from reid_zoo.models.dfbp import build_verifier, is_dfbp
from reid_zoo.models.layers import Interleave, Tensor
from reid_zoo.training import augment, losses
from reid_zoo.training.batches import Batch
from reid_zoo.training.recipes import Recipe

NESTED_BITS = (64, 128, 256, 512, 1024)
_COSINE_SCALE, _COSINE_MARGIN, _TRIPLET_SCALE = 24.0, 0.15, 16.0
_CLASSIFIER_SPREAD = 0.01
_IMPRINTED_LOGIT = 12.0  # of a feature that lies at its person's centre
_CLASSIFIED = {
    "identity": "branches",
    "hash_identity": "branches",
    "part_identity": "part",
    "subregion_identity": "subregions",
    "code_identity": "output",
}
_DFBP_LOSSES = ("verification", "part_identity", "subregion_identity")


class Objective:
    """Each name in `recipe.losses` is a method here, of the whole batch's features and labels.

    They use the losses' `call`, since calling a Keras loss itself also divides by the number of replicas.
    """

    def __init__(
        self, network: keras.Model, recipe: Recipe, person_count: int, teacher: keras.Model | None = None
    ) -> None:
        self.network, self._recipe, self._teacher = network, recipe, teacher
        self._bits = network.outputs[0].shape[-1]
        if recipe.needs_teacher and (teacher is None or teacher.outputs[0].shape[-1] != self._bits):
            raise ReidError(
                f"this recipe learns from a teacher of {self._bits} bits: pass one, such as the result of "
                "the fusion_teacher recipe, with --teacher"
            )
        taps = _taps(network)
        for name in _DFBP_LOSSES:
            if name in recipe.losses and not is_dfbp(network):
                raise ReidError(f"the {name} loss needs a DFBP model, not {network.name}")
        self._probe = keras.Model(network.inputs[0], taps)
        self._classified = {name: taps[tap] for name, tap in _CLASSIFIED.items() if name in recipe.losses}
        self._heads = {
            name: [_classifier(x.shape[-1], person_count, recipe.dropout) for x in features]
            for name, features in self._classified.items()
        }
        if "verification" in recipe.losses:
            self._heads["verification"] = [build_verifier(taps["part"][0].shape[-1])]
        trained = [network, *(head for heads in self._heads.values() for head in heads)]
        self.trainable_variables = [v for model in trained for v in model.trainable_variables]
        self.state = [v for model in trained for v in model.variables]
        self.constants = teacher.variables if teacher else []

    def __call__(self, batch: Batch, gather: Callable[[Tensor], Tensor] = lambda x: x) -> dict[str, Tensor]:
        """The losses and their weighted sum, "loss". `gather` joins the replicas' shares of a tensor."""
        seen = keras.tree.map_structure(lambda x: gather(ops.cast(x, "float32")), self._observe(batch))
        terms = {name: ops.mean(getattr(self, name)(seen)) for name in self._recipe.losses}
        return {**terms, "loss": sum(weight * terms[name] for name, weight in self._recipe.losses.items())}

    def imprint(self, centres_of: Callable[[keras.Model], Tensor]) -> None:
        """Point each classifier at the people's mean features, as a random one would harm trained layers."""
        if not self._classified:
            return
        features = [x for name in self._classified for x in self._classified[name]]
        joined = layers.Concatenate(name="classified")(features)  # an automatic name may be the network's too
        centres = centres_of(keras.Model(self.network.inputs[0], joined))
        for name in self._classified:
            for head in self._heads[name]:
                kernel = head.layers[-1].kernel
                width = kernel.shape[0]
                # Length means nothing to a cosine classifier, so that one keeps the size of its random start.
                cosine = name == "code_identity" or self._recipe.logit_scale
                spread = _CLASSIFIER_SPREAD if cosine else _IMPRINTED_LOGIT / width
                kernel.assign(normalize(centres[:, :width]).T * spread * width**0.5)
                centres = centres[:, width:]

    def _observe(self, batch: Batch) -> Batch:
        recipe, noise = self._recipe, batch["noise"]
        images = augment.reframe(ops.cast(batch["images"], "float32") / 255, noise, recipe.zoom)
        seen = {"people": batch["people"], "cameras": batch["cameras"], "looks": augment.look_of(noise)}
        if recipe.remix:
            images = augment.remix(images, noise, recipe.remix, recipe.images_per_person)
        if self._teacher:  # it sees the true colours, so the student learns to see through a camera's look
            seen["teacher"] = ops.stop_gradient(self._teacher(_as_pixels(images), training=False))
        if recipe.colour:
            images = augment.recolour(images, noise, recipe.colour)
        return seen | self._probe(_as_pixels(augment.erase(images, noise, recipe.erase)), training=True)

    def triplet_hash(self, seen: Batch, mining: str = "none") -> Tensor:
        """PDH's loss, one per branch, on the relaxed codes of its equation 4."""
        loss = losses.TripletHashLoss(mining=mining).call
        return ops.stack([loss(seen["people"], ops.sigmoid(x)) for x in seen["branches"]])

    def hard_triplet_hash(self, seen: Batch) -> Tensor:
        return self.triplet_hash(seen, mining="hard")

    def identity(self, seen: Batch) -> Tensor:
        return self._classify("identity", seen["branches"], seen["people"])

    def hash_identity(self, seen: Batch) -> Tensor:
        return self._classify("hash_identity", [ops.tanh(x) for x in seen["branches"]], seen["people"])

    def part_identity(self, seen: Batch) -> Tensor:
        return self._classify("part_identity", seen["part"], seen["people"])

    def subregion_identity(self, seen: Batch) -> Tensor:
        return self._classify("subregion_identity", seen["subregions"], seen["people"])

    def verification(self, seen: Batch) -> Tensor:
        """DFBP's Siamese loss. Each subregion meets the same subregion of its own person and of the next."""
        each, pairs = self._recipe.images_per_person, []
        for x in seen["subregions"]:
            own = ops.reshape(ops.roll(ops.reshape(x, (-1, each, x.shape[-1])), 1, axis=1), (-1, x.shape[-1]))
            pairs += [
                (x, own, ops.ones_like(x[:, 0])),
                (x, ops.roll(x, each, axis=0), ops.zeros_like(x[:, 0])),
            ]
        first, second, same = (ops.concatenate(column) for column in zip(*pairs, strict=True))
        logits = self._heads["verification"][0]([first, second], training=True)
        return losses.VerificationLoss().call(same, ops.cast(logits, "float32"))

    def batch_hard(self, seen: Batch) -> Tensor:
        loss = losses.TripletHashLoss(margin=None, mining="hard").call
        return self._over_prefixes(
            seen, lambda code: loss(seen["people"], _TRIPLET_SCALE * ops.normalize(code))
        )

    def code_identity(self, seen: Batch) -> Tensor:
        """A cosine classifier with a margin. Every prefix uses the first rows of the same weights."""
        centres = self._heads["code_identity"][0].layers[-1].kernel
        margin = _COSINE_MARGIN * ops.one_hot(ops.cast(seen["people"], "int32"), centres.shape[1])
        loss = losses.IdentityLoss(self._recipe.smoothing).call
        scale = self._recipe.logit_scale or _COSINE_SCALE
        return self._over_prefixes(
            seen,
            lambda code: loss(seen["people"], scale * (_cosines(code, centres[: code.shape[1]]) - margin)),
        )

    def same_camera(self, seen: Batch) -> Tensor:
        """Pushes apart strangers who share a real camera or a made-up look."""
        return sum(
            losses.camera_bias(seen["output"][0], seen["people"], seen[k]) for k in ("cameras", "looks")
        )

    def imitation(self, seen: Batch) -> Tensor:
        return 1 - ops.sum(ops.normalize(seen["output"][0]) * ops.normalize(seen["teacher"]), axis=1)

    def teacher_ranking(self, seen: Batch) -> Tensor:
        """Every prefix should rank the batch as the teacher's full code would."""
        wanted = 1 - ops.arccos(ops.clip(losses.cosines(seen["teacher"]), -1, 1)) * (2 / 3.14159265)
        return self._over_prefixes(seen, lambda code: losses.ranking_divergence(losses.cosines(code), wanted))

    def teacher_cosines(self, seen: Batch) -> Tensor:
        """As imitation, but in the network's own axes, so a trained one need not start over."""
        return ops.square(losses.cosines(seen["output"][0]) - losses.cosines(seen["teacher"]))

    def _classify(self, name: str, features: list[Tensor], people: Tensor) -> Tensor:
        loss, heads = losses.IdentityLoss(self._recipe.smoothing).call, self._heads[name]
        return ops.stack([loss(people, self._logits(*pair)) for pair in zip(heads, features, strict=True)])

    def _logits(self, head: keras.Model, features: Tensor) -> Tensor:
        dropout, dense = head.layers
        x, scale = dropout(features, training=True), self._recipe.logit_scale
        return scale * _cosines(x, dense.kernel) if scale else dense(x)

    def _over_prefixes(self, seen: Batch, loss: Callable[[Tensor], Tensor]) -> Tensor:
        if not self._recipe.nested:
            return loss(ops.tanh(seen["output"][0]))
        code = losses.straight_through_sign(seen["output"][0])
        # Short prefixes have the larger losses, and would take over if all weighed the same.
        weights = {bits: bits**0.5 for bits in (*NESTED_BITS, self._bits) if bits <= self._bits}
        return sum(weight * loss(code[:, :bits]) for bits, weight in weights.items()) / sum(weights.values())


def _taps(network: keras.Model) -> dict[str, list[Any]]:
    """The inner tensors that losses attach to, found by the names that the builders give their layers."""
    named = {layer.name: layer for layer in network.layers}
    taps = {"output": network.outputs, "branches": network.outputs}
    if is_dfbp(network):
        summed = named["part_feature"]
        taps |= {
            "branches": [named["body_feature"].output],
            "subregions": summed.input,
            "part": [summed.output],
        }
    elif "joined" in named:
        taps["branches"] = named["joined"].input
    elif isinstance(named.get("code"), Interleave):
        taps["branches"] = named["code"].input
    return {name: keras.tree.flatten(tensors) for name, tensors in taps.items()}


def _classifier(width: int, people: int, dropout: float) -> keras.Model:
    dense = layers.Dense(
        people, None, False, keras.initializers.RandomNormal(stddev=_CLASSIFIER_SPREAD), dtype="float32"
    )
    return keras.Sequential([keras.Input((width,)), layers.Dropout(dropout, dtype="float32"), dense])


def _cosines(features: Tensor, centres: Tensor) -> Tensor:
    """To each column of `centres`."""
    return ops.matmul(ops.normalize(features), ops.normalize(centres, axis=0))


def _as_pixels(images: Tensor) -> Tensor:
    return ops.cast(ops.clip(ops.round(images * 255), 0, 255), "uint8")
