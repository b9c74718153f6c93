import keras
import numpy as np
import pytest
from scipy.linalg import polar

from reid_zoo.training.muon import Muon, orthogonalize


@pytest.mark.parametrize("shape", [(144, 16), (8, 24), (32, 32)])
@pytest.mark.parametrize("size", [1e-8, 1.0, 1e6])
def test_orthogonalizing_keeps_the_directions_and_levels_their_strengths(shape, size):
    left, _, right = np.linalg.svd(np.random.default_rng(0).normal(size=shape), full_matrices=False)
    matrix = left * np.geomspace(size, size / 50, min(shape)) @ right
    result = np.asarray(orthogonalize(matrix.astype(np.float32), 3.0))
    np.testing.assert_allclose(polar(result)[0], polar(matrix)[0], atol=0.01)
    assert np.linalg.svd(result, compute_uv=False) == pytest.approx(3.0, rel=0.35)


def test_no_gradient_takes_no_step_and_one_direction_a_bounded_one():
    assert not np.asarray(orthogonalize(np.zeros((9, 4), np.float32))).any()
    rng = np.random.default_rng(0)
    single = np.outer(rng.normal(size=2304), rng.normal(size=256)).astype(np.float32)
    assert np.linalg.norm(orthogonalize(single)) == pytest.approx(1, rel=0.35)


def test_only_narrow_kernels_step_otherwise_than_adamw():
    moved = []
    for optimizer in (Muon(0.01), keras.optimizers.AdamW(0.01)):
        kinds = [("kernel", (3, 3, 8, 16)), ("kernel", (8, 520)), ("gamma", (16,))]
        variables = [keras.Variable(np.zeros(shape, np.float32), name=name) for name, shape in kinds]
        rng = np.random.default_rng(0)
        optimizer.apply([rng.normal(size=v.shape).astype(np.float32) for v in variables], variables)
        moved.append([v.numpy() for v in variables])
    (kernel, *others), (_, *expected) = moved
    assert np.sqrt(np.mean(kernel**2)) == pytest.approx(0.2 * 0.01, rel=0.3)
    for actual, wanted in zip(others, expected, strict=True):
        np.testing.assert_array_equal(actual, wanted)
