"""The papers' losses, and batch-hard mining. Each returns one value per row, as tf.distribute needs."""

from typing import Any

import keras
from keras import ops

from reid_zoo.errors import unknown_name
from reid_zoo.models.layers import Tensor, serializable

_FAR = 1e6


def pairwise_distances(codes: Tensor, squared: bool = False) -> Tensor:
    lengths = ops.sum(ops.square(codes), axis=1)
    squares = lengths[:, None] + lengths[None, :] - 2 * ops.matmul(codes, ops.transpose(codes))
    # The floor keeps the square root's gradient finite between equal codes.
    return ops.maximum(squares, 0) if squared else ops.sqrt(ops.maximum(squares, 1e-12))


def triplet_hash(to_positive: Tensor, to_negative: Tensor, margin: float | None = 1.0) -> Tensor:
    """PDH's equations 6 and 10: max(0, 1 - (d(a, n) - d(a, p))). A margin of None softens the hinge."""
    if margin is None:
        return ops.softplus(to_positive - to_negative)
    return ops.relu(margin - (to_negative - to_positive))


@serializable
class TripletHashLoss(keras.losses.Loss):
    """The triplet loss of one branch, from person numbers [N] and relaxed codes [N, bits].

    An anchor with no triplet costs nothing.

    Args:
        margin: How much farther a negative should be than a positive. None softens the hinge.
        mining: With "none", as in the paper, an anchor averages over all of its triplets in the batch. With
            "hard", it takes its farthest positive and its nearest negative.
        squared: Whether to square the L2 distances. The paper writes the plain distance, but prints the
            gradients of the squared one.
        **kwargs: The arguments of any Keras loss.

    Raises:
        ReidError: `mining` is unknown.
    """

    def __init__(
        self, margin: float | None = 1.0, mining: str = "none", squared: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        if mining not in ("none", "hard"):
            raise unknown_name("mining", mining, ("none", "hard"))
        self.margin, self.mining, self.squared = margin, mining, squared

    def call(self, people: Tensor, codes: Tensor) -> Tensor:
        same = ops.cast(same_label(people), codes.dtype)
        positive, negative = same - ops.eye(ops.shape(same)[0], dtype=codes.dtype), 1 - same
        distances = pairwise_distances(codes, self.squared)
        if self.mining == "hard":
            farthest = ops.max(distances * positive, axis=1)
            nearest = ops.min(distances + same * _FAR, axis=1)
            return triplet_hash(farthest, nearest, self.margin) * ops.max(positive, axis=1)
        valid = positive[:, :, None] * negative[:, None, :]
        losses = triplet_hash(distances[:, :, None], distances[:, None, :], self.margin)
        return ops.sum(losses * valid, axis=(1, 2)) / ops.maximum(ops.sum(valid, axis=(1, 2)), 1)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "margin": self.margin, "mining": self.mining, "squared": self.squared}


@serializable
class IdentityLoss(keras.losses.Loss):
    """DFBP's equations 4 and 5: cross-entropy of person numbers [N] and logits [N, people].

    Args:
        smoothing: The share of the target that is spread evenly over all people.
        **kwargs: The arguments of any Keras loss.
    """

    def __init__(self, smoothing: float = 0.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.smoothing = smoothing

    def call(self, people: Tensor, logits: Tensor) -> Tensor:
        truth = ops.one_hot(
            ops.cast(ops.reshape(people, (-1,)), "int32"), logits.shape[-1], dtype=logits.dtype
        )
        target = truth * (1 - self.smoothing) + self.smoothing / logits.shape[-1]
        return -ops.sum(target * ops.log_softmax(logits), axis=-1)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "smoothing": self.smoothing}


@serializable
class VerificationLoss(keras.losses.Loss):
    """DFBP's equations 2 and 3, from 1 for a positive pair or 0, and logits for (same, different)."""

    def call(self, same: Tensor, logits: Tensor) -> Tensor:
        same, log_y = ops.reshape(same, (-1,)), ops.log_softmax(logits)
        return -(same * log_y[:, 0] + (1 - same) * log_y[:, 1])


def same_label(labels: Tensor) -> Tensor:
    labels = ops.reshape(labels, (-1,))
    return ops.equal(labels[:, None], labels[None, :])


def cosines(vectors: Tensor) -> Tensor:
    unit = ops.normalize(vectors)
    return ops.matmul(unit, ops.transpose(unit))


def straight_through_sign(x: Tensor) -> Tensor:
    """The bits as they will be searched, with the gradient of tanh."""
    relaxed = ops.tanh(x)
    return relaxed + ops.stop_gradient(ops.sign(x) - relaxed)


def cross_camera_identity(logits: Tensor, own: Tensor, here: Tensor) -> Tensor:
    """Per image, the mean cross-entropy of each right answer against all the wrong ones.

    All three are [images, appearances]. `own` marks the image's person, and `here` that person under the
    image's camera, which is a right answer only for someone whom no other camera saw.
    """
    elsewhere = own & ~here
    right = ops.cast(ops.where(ops.any(elsewhere, axis=1, keepdims=True), elsewhere, own), logits.dtype)
    wrong = ops.logsumexp(logits - 1e4 * ops.cast(own, logits.dtype), axis=1, keepdims=True)
    return ops.sum(right * ops.softplus(wrong - logits), axis=1) / ops.sum(right, axis=1)


def camera_bias(vectors: Tensor, people: Tensor, cameras: Tensor) -> Tensor:
    """How much more alike strangers look under one camera than under two."""
    strangers = 1 - ops.cast(same_label(people), vectors.dtype)
    together = strangers * ops.cast(same_label(cameras), vectors.dtype)
    apart, similarity = strangers - together, cosines(vectors)
    means = [ops.sum(similarity * pairs) / ops.maximum(ops.sum(pairs), 1) for pairs in (together, apart)]
    return (means[0] - means[1]) * ops.max(together) * ops.max(apart)


def ranking_divergence(logits: Tensor, wanted: Tensor, people: Tensor) -> Tensor:
    """Per image, the KL divergence between two softmaxes [N, people] over everyone but its own person."""
    own = ops.one_hot(ops.cast(people, "int32"), logits.shape[-1], dtype=logits.dtype) * 1e4
    log_p, log_q = (ops.log_softmax(x - own) for x in (wanted, logits))
    return ops.sum(ops.exp(log_p) * (log_p - log_q), axis=1)
