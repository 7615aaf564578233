import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dopa_ext.compute.backend import tf
from dopa_ext.losses.categorical import inverse_cdf, project
from dopa_ext.losses.quantile import quantile_loss

SUPPORT = tf.constant([-1.0, 0, 1])
P = [0.2, 0.5, 0.3]


def rows(*values):
    return [tf.constant([value], tf.float32) for value in values]


@pytest.mark.parametrize(
    ("reward", "discount", "expected"),
    [
        (0.5, 0.5, [0, 0.45, 0.55]),
        (0, 1, P),
        (0, 0, [0, 1, 0]),
        (0.5, 0, [0, 0.5, 0.5]),
        (5, 0, [0, 0, 1]),
    ],
)
def test_projection(reward, discount, expected):
    projected = project(reward + discount * SUPPORT[None], tf.constant([P]), SUPPORT)
    assert projected[0].numpy() == pytest.approx(expected)


@given(st.floats(-5, 5), st.floats(0, 0.5), st.integers(0, 99))
def test_projection_keeps_the_mass_and_the_mean(reward, discount, seed):
    support, p = np.linspace(-10, 10, 51), np.random.default_rng(seed).dirichlet(np.ones(51))
    projected = project(*rows(reward + discount * support, p), rows(support)[0][0])[0].numpy()
    assert projected.sum() == pytest.approx(1, abs=1e-5)
    assert projected @ support == pytest.approx(reward + discount * p @ support, abs=1e-4)


def test_quantiles_of_a_categorical_distribution():
    levels = tf.constant([0.1, 0.21, 0.69, 0.71, 1.0])
    assert inverse_cdf(tf.constant(P), SUPPORT, levels).numpy().tolist() == [-1, 0, 0, 1, 1]


def test_quantile_loss_by_hand():
    assert quantile_loss(*rows([0, 1], [0.25, 0.75], [0.5, 3]), 1.0).numpy() == [0.90625]


@pytest.mark.parametrize(("target", "loss"), [(2, 1.35), (-2, 0.15)])
def test_a_high_quantile_pays_more_for_being_too_low(target, loss):
    assert quantile_loss(*rows([0], [0.9], [target]), 1.0).numpy() == pytest.approx([loss])


@pytest.mark.parametrize("kappa", [0, 0.5, 2])
def test_quantile_loss_equals_a_plain_loop(kappa):
    rng = np.random.default_rng(0)
    predictions, levels, targets = rng.normal(size=3), rng.random(3), rng.normal(size=5) * 2
    weights, expected = rng.dirichlet(np.ones(5)), 0
    for prediction, level in zip(predictions, levels, strict=True):
        for target, weight in zip(targets, weights, strict=True):
            u = math.fabs(target - prediction)
            size = u - kappa / 2 if u > kappa else u * u / 2 / kappa
            expected += weight * (level if target >= prediction else 1 - level) * size
    loss = quantile_loss(*rows(predictions, levels, targets), kappa, *rows(weights))
    assert loss.numpy() == pytest.approx([expected], rel=1e-5)
