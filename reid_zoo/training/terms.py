"""The losses that a recipe can name. Their classifiers live here, so they never end up in a saved model."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import keras
import numpy as np
from keras import layers, ops
from numpy.typing import NDArray

from reid_zoo.codes import normalize
from reid_zoo.errors import ReidError
from reid_zoo.models.dfbp import build_verifier
from reid_zoo.models.features import feature_layers, feature_tensors
from reid_zoo.models.layers import Tensor
from reid_zoo.training import losses
from reid_zoo.training.batches import Batch
from reid_zoo.training.recipes import Recipe

NESTED_BITS = (64, 128, 256, 512, 1024)
_SHORT_BITS = (64, 128, 256)
_COSINE_SCALE, _COSINE_MARGIN, _TRIPLET_SCALE = 24.0, 0.15, 16.0
_PROTOTYPE_SCALE, _PROTOTYPE_MOMENTUM, _FUSED_TRIPLET_SCALE = 20.0, 0.3, 10.0
_CLASSIFIER_SPREAD = 0.01
_IMPRINTED_LOGIT = 12.0  # of a feature that lies at its person's centre


@dataclass(frozen=True)
class Task:
    """What a loss is built for."""

    network: keras.Model
    recipe: Recipe
    appearance_people: NDArray[Any]  # the person of each appearance, which is one person under one camera
    has_teacher: bool = False

    @property
    def people(self) -> int:
        """How many people the run trains on."""
        return int(self.appearance_people.max()) + 1

    def widths(self, feature: str) -> list[int]:
        """The width of each tensor of one of the network's features."""
        tensors = feature_tensors(self.network)
        if feature not in tensors:
            raise ReidError(
                f"it needs a network that names the feature {feature!r}, as {self.network.name} does not"
            )
        return [x.shape[-1] for x in tensors[feature]]


class Term:
    """One term of the objective. Subclass it, and add the class to `LOSSES` under a name.

    Args:
        task: The network, recipe and people that the term is for.

    Attributes:
        variables: What the term learns or remembers. Checkpoints hold these, and trainable ones are trained.
        imprinted: A feature whose mean for each person the term wants before the first step, if any.
    """

    imprinted: str | None = None

    def __init__(self, task: Task) -> None:
        self.task = task
        self.variables: list[keras.Variable] = []

    def imprint(self, centres: list[NDArray[Any]]) -> None:
        """Start from the training people's mean features, before the first step.

        Args:
            centres: An array [people, width] for each tensor of the feature `imprinted`.
        """

    def __call__(self, seen: Batch) -> Tensor:
        """Compute the term for one batch.

        Args:
            seen: The whole batch in float32: a list of tensors for each of the network's features, the labels
                `people`, `cameras`, `appearances` and `looks`, and any `teacher`'s cosines [images, people].
                Rows are grouped by person.

        Returns:
            The loss, of any shape. Its mean counts.
        """
        raise NotImplementedError

    def _over_prefixes(self, output: Tensor, loss: Callable[[Tensor], Tensor]) -> Tensor:
        if not self.task.recipe.nested:
            return loss(ops.tanh(output))
        code = losses.straight_through_sign(output)
        return _mean_over((*NESTED_BITS, code.shape[1]), code.shape[1], lambda bits: loss(code[:, :bits]))


# Terms use a Keras loss's `call`, since calling the loss itself also divides by the number of replicas.


class TripletHash(Term):
    """PDH's loss, one per branch, on the relaxed codes of its equation 4."""

    def __init__(self, task: Task, mining: str) -> None:
        super().__init__(task)
        self._loss = losses.TripletHashLoss(mining=mining).call

    def __call__(self, seen: Batch) -> Tensor:
        return ops.stack([self._loss(seen["people"], ops.sigmoid(x)) for x in seen["branches"]])


class BatchHard(Term):
    """The soft-margin triplet loss of each image's hardest pair, on the code."""

    def __call__(self, seen: Batch) -> Tensor:
        return self._over_prefixes(seen["output"][0], partial(_batch_hard, seen["people"], _TRIPLET_SCALE))


class FusedTriplet(Term):
    """The same on the fused feature."""

    def __call__(self, seen: Batch) -> Tensor:
        return _batch_hard(seen["people"], _FUSED_TRIPLET_SCALE, seen["fused"][0])


class Identity(Term):
    """A linear classifier of people on each tensor of a feature."""

    def __init__(self, task: Task, feature: str, activation: str = "linear") -> None:
        super().__init__(task)
        self.imprinted, self._activation = feature, keras.activations.get(activation)
        self._dropout = layers.Dropout(task.recipe.dropout, dtype="float32")
        spread = keras.initializers.RandomNormal(stddev=_CLASSIFIER_SPREAD)
        self._kernels = [
            keras.Variable(
                spread((width, task.people), "float32"), dtype="float32", autocast=False, name="kernel"
            )
            for width in task.widths(feature)
        ]
        self.variables = [*self._kernels, *self._dropout.variables]
        self._loss = losses.IdentityLoss(task.recipe.smoothing).call

    def imprint(self, centres: list[NDArray[Any]]) -> None:
        """A random classifier would harm trained layers in the first steps."""
        for kernel, own in zip(self._kernels, centres, strict=True):
            kernel.assign(normalize(own).T * self._length(own.shape[1]))

    def _length(self, width: int) -> float:
        return _IMPRINTED_LOGIT / width**0.5

    def __call__(self, seen: Batch) -> Tensor:
        features = (self._dropout(self._activation(x), training=True) for x in seen[str(self.imprinted)])
        logits = map(ops.matmul, features, self._kernels)
        return ops.stack([self._loss(seen["people"], own) for own in logits])


class CodeIdentity(Identity):
    """A cosine classifier with a margin, on the code. Every prefix uses the first rows of its weights."""

    def __init__(self, task: Task) -> None:
        super().__init__(task, "output")

    def _length(self, width: int) -> float:
        return _CLASSIFIER_SPREAD * width**0.5  # it means nothing to a cosine, so keep that of a random start

    def __call__(self, seen: Batch) -> Tensor:
        margin = _COSINE_MARGIN * ops.one_hot(ops.cast(seen["people"], "int32"), self.task.people)

        def loss(code: Tensor) -> Tensor:
            centres = ops.normalize(self._kernels[0][: code.shape[1]], axis=0)
            return self._loss(
                seen["people"], _COSINE_SCALE * (ops.matmul(ops.normalize(code), centres) - margin)
            )

        return self._over_prefixes(seen["output"][0], loss)


class Prototype(Term):
    """Classifies the fused feature by its cosines to one prototype for each person.

    Prototypes take no gradient: each follows its person's recent features. So there is no random classifier
    to disturb a pretrained backbone.
    """

    imprinted = "fused"

    def __init__(self, task: Task, label: str = "people") -> None:
        super().__init__(task)
        self._label = label
        self._owners = np.arange(task.people) if label == "people" else task.appearance_people
        shape = (len(self._owners), *task.widths("fused"))
        self._prototypes = keras.Variable(
            "zeros", shape, "float32", trainable=False, autocast=False, aggregation="only_first_replica"
        )
        self.variables = [self._prototypes]
        self._loss = losses.IdentityLoss(task.recipe.smoothing).call

    def imprint(self, centres: list[NDArray[Any]]) -> None:
        self._prototypes.assign(normalize(centres[0])[self._owners])

    def __call__(self, seen: Batch) -> Tensor:
        features, prototypes = ops.normalize(seen["fused"][0]), self._prototypes.value
        loss = self._compare(seen, features, prototypes)  # before they move towards this batch
        rows = ops.cast(seen[self._label], "int32")
        same = ops.cast(losses.same_label(rows), "float32")
        means = ops.matmul(same / ops.sum(same, axis=1, keepdims=True), ops.stop_gradient(features))
        moved = _PROTOTYPE_MOMENTUM * ops.take(prototypes, rows, axis=0) + (1 - _PROTOTYPE_MOMENTUM) * means
        self._prototypes.assign(ops.scatter_update(prototypes, rows[:, None], ops.normalize(moved)))
        return loss

    def _compare(self, seen: Batch, features: Tensor, prototypes: Tensor) -> Tensor:
        """Both have unit length."""
        return self._loss(seen["people"], _logits(features, prototypes))


class CameraPrototype(Prototype):
    """An image should be nearer to its person under each other camera than to any stranger under any."""

    def __init__(self, task: Task) -> None:
        super().__init__(task, "appearances")

    def _compare(self, seen: Batch, features: Tensor, prototypes: Tensor) -> Tensor:
        own = ops.equal(ops.cast(seen["people"], "int32")[:, None], self._owners[None])
        here = ops.equal(ops.cast(seen["appearances"], "int32")[:, None], ops.arange(len(self._owners)))
        return losses.cross_camera_identity(_logits(features, prototypes), own, here)


class CodePrototype(Prototype):
    """The code's first 64, 128 and 256 bits should each be nearest to those of the person's prototype."""

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        task.widths("hash")
        (self._hash,) = feature_layers(task.network, "hash")

    def _compare(self, seen: Batch, features: Tensor, prototypes: Tensor) -> Tensor:
        kernel = ops.normalize(ops.cast(self._hash.kernel[:, : _SHORT_BITS[-1]], "float32"), axis=0)
        relaxed, centres = (_unit_rms(ops.matmul(x, kernel)) for x in (features, prototypes))
        code, centres = losses.straight_through_sign(relaxed), ops.tanh(centres)
        return _mean_over(
            _SHORT_BITS,
            code.shape[1],
            lambda bits: self._loss(
                seen["people"], _logits(*(ops.normalize(x[:, :bits]) for x in (code, centres)))
            ),
        )


class Siamese(Term):
    """DFBP's Siamese loss. Each subregion meets the same subregion of its own person and of the next."""

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self._verifier = build_verifier(task.widths("subregions")[0])
        self.variables = self._verifier.variables

    def __call__(self, seen: Batch) -> Tensor:
        each, pairs = self.task.recipe.images_per_person, []
        for x in seen["subregions"]:
            own = ops.reshape(ops.roll(ops.reshape(x, (-1, each, x.shape[-1])), 1, axis=1), (-1, x.shape[-1]))
            pairs += [
                (x, own, ops.ones_like(x[:, 0])),
                (x, ops.roll(x, each, axis=0), ops.zeros_like(x[:, 0])),
            ]
        first, second, same = (ops.concatenate(column) for column in zip(*pairs, strict=True))
        logits = self._verifier([first, second], training=True)
        return losses.VerificationLoss().call(same, ops.cast(logits, "float32"))


class SameCamera(Term):
    """Pushes apart strangers who share a real camera or a made-up look."""

    def __call__(self, seen: Batch) -> Tensor:
        return sum(
            losses.camera_bias(seen["fused"][0], seen["people"], seen[k]) for k in ("cameras", "looks")
        )


class TeacherRanking(Prototype):
    """The fused feature should rank the other people's prototypes as a teacher ranks their means."""

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        if not task.has_teacher:
            raise ReidError("it learns from a teacher; pass one, such as fusion_large, with --teacher")

    def _compare(self, seen: Batch, features: Tensor, prototypes: Tensor) -> Tensor:
        wanted = _PROTOTYPE_SCALE * seen["teacher"]
        return losses.ranking_divergence(_logits(features, prototypes), wanted, seen["people"])


LOSSES: dict[str, Callable[[Task], Term]] = {
    "triplet_hash": partial(TripletHash, mining="none"),
    "hard_triplet_hash": partial(TripletHash, mining="hard"),
    "batch_hard": BatchHard,
    "fused_triplet": FusedTriplet,
    "identity": partial(Identity, feature="branches"),
    "hash_identity": partial(Identity, feature="branches", activation="tanh"),
    "part_identity": partial(Identity, feature="part"),
    "code_identity": CodeIdentity,
    "prototype": Prototype,
    "camera_prototype": CameraPrototype,
    "code_prototype": CodePrototype,
    "verification": Siamese,
    "same_camera": SameCamera,
    "teacher_ranking": TeacherRanking,
}


def _batch_hard(people: Tensor, scale: float, vectors: Tensor) -> Tensor:
    return losses.TripletHashLoss(margin=None, mining="hard").call(people, scale * ops.normalize(vectors))


def _logits(features: Tensor, prototypes: Tensor) -> Tensor:
    return _PROTOTYPE_SCALE * ops.einsum("nd,pd->np", features, prototypes)


def _unit_rms(x: Tensor) -> Tensor:
    return ops.normalize(x) * x.shape[1] ** 0.5


def _mean_over(lengths: tuple[int, ...], longest: int, loss: Callable[[int], Tensor]) -> Tensor:
    """Short prefixes have the larger losses, and would take over if all weighed the same."""
    weights = {min(bits, longest): min(bits, longest) ** 0.5 for bits in lengths}
    return sum(weight * loss(bits) for bits, weight in weights.items()) / sum(weights.values())
