import math

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from reid_zoo.errors import ReidError
from reid_zoo.training import losses
from reid_zoo.training.losses import IdentityLoss, TripletHashLoss, VerificationLoss

# Anchor, positive and negative: d(a, p) = 0.5, d(a, n) = 0.6 and d(p, n) = sqrt(0.13).
PEOPLE = np.array([0, 0, 1])
CODES = np.array([[0.0, 0.0], [0.3, 0.4], [0.0, 0.6]], np.float32)


def per_anchor(loss, people, codes):
    return loss.call(tf.constant(people), tf.convert_to_tensor(codes)).numpy()


def test_triplet_hash_has_the_values_worked_by_hand():
    assert per_anchor(TripletHashLoss(), PEOPLE, CODES) == pytest.approx([0.9, 1.5 - 0.13**0.5, 0])
    assert per_anchor(TripletHashLoss(squared=True), PEOPLE, CODES) == pytest.approx([0.89, 1.12, 0])
    assert per_anchor(TripletHashLoss(margin=0.05), PEOPLE, CODES)[0] == 0
    soft = per_anchor(TripletHashLoss(margin=None), PEOPLE, CODES)[0]
    assert soft == pytest.approx(math.log(1 + math.exp(-0.1)))


def anchor_gradient(loss):
    codes = tf.Variable(CODES)
    with tf.GradientTape() as tape:
        value = loss.call(PEOPLE, tf.convert_to_tensor(codes))[0]
    return tf.convert_to_tensor(tape.gradient(value, codes)).numpy()


def test_squared_gradients_are_equation_7_with_its_third_sign_mended():
    a, p, n = CODES
    expected = [2 * (n - p), 2 * (p - a), 2 * (a - n)]
    np.testing.assert_allclose(anchor_gradient(TripletHashLoss(squared=True)), expected, atol=1e-6)


def test_plain_gradients_are_unit_vectors():
    np.testing.assert_allclose(
        anchor_gradient(TripletHashLoss()), [[-0.6, 0.2], [0.6, 0.8], [0, -1]], atol=1e-5
    )


@given(st.integers(0, 1000), st.sampled_from(["none", "hard"]))
def test_mining_equals_a_loop_over_triplets(seed, mining):
    rng = np.random.default_rng(seed)
    people, codes = rng.integers(3, size=7), rng.random((7, 5), np.float32)
    distance = np.linalg.norm(codes[:, None] - codes, axis=-1)
    expected = []
    for a in range(7):
        triplets = [
            max(0, 1 - (distance[a, n] - distance[a, p]))
            for p in range(7)
            for n in range(7)
            if p != a and people[p] == people[a] != people[n]
        ]
        expected.append((np.mean if mining == "none" else max)(triplets or [0]))
    np.testing.assert_allclose(per_anchor(TripletHashLoss(mining=mining), people, codes), expected, atol=1e-4)


def test_equal_codes_have_finite_gradients():
    codes = tf.Variable(np.ones((4, 3), np.float32))
    with tf.GradientTape() as tape:
        value = TripletHashLoss(mining="hard")(np.array([0, 0, 1, 1]), codes)
    assert np.isfinite(tape.gradient(value, codes)).all()


def test_identity_and_verification_losses_agree_with_keras():
    logits = np.random.default_rng(0).normal(size=(4, 2)).astype(np.float32)
    labels = np.array([0, 1, 1, 0])
    smoothed = keras.losses.CategoricalCrossentropy(from_logits=True, label_smoothing=0.1)
    np.testing.assert_allclose(
        IdentityLoss(0.1)(labels, logits), smoothed(np.eye(2)[labels], logits), rtol=1e-5
    )
    plain = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    np.testing.assert_allclose(VerificationLoss()(1 - labels, logits), plain(labels, logits), rtol=1e-5)


@pytest.mark.parametrize("loss", [TripletHashLoss(0.5, "hard", True), IdentityLoss(0.2), VerificationLoss()])
def test_losses_serialise(loss):
    restored = keras.losses.deserialize(keras.losses.serialize(loss))
    assert type(restored) is type(loss)
    assert restored(np.array([0, 0, 1]), CODES) == loss(np.array([0, 0, 1]), CODES)


def test_triplet_hash_trains_through_keras_fit():
    keras.utils.set_random_seed(0)
    people = np.arange(16) // 4
    x = np.eye(4, dtype=np.float32)[people] + np.random.default_rng(0).normal(0, 0.1, (16, 4))
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(16, "sigmoid")])
    model.compile(keras.optimizers.Adam(0.1), TripletHashLoss())
    history = model.fit(x, people, epochs=15, verbose=0).history["loss"]
    assert history[-1] < history[0] / 10


def test_camera_bias_measures_strangers_who_share_a_camera():
    people, cameras = np.arange(4), np.array([0, 0, 1, 1])
    by_camera = np.eye(2, dtype=np.float32)[cameras]
    assert losses.camera_bias(tf.constant(by_camera), people, cameras).numpy() == pytest.approx(1)
    assert losses.camera_bias(tf.eye(4), people, cameras) == 0
    assert losses.camera_bias(tf.ones((4, 2)), people, np.zeros(4)) == 0


def test_a_wrong_mining_name_is_refused():
    with pytest.raises(ReidError, match="hard"):
        TripletHashLoss(mining="hardest")
