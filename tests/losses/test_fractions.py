import itertools

import numpy as np
import pytest

from dopa_ext.compute.backend import tf
from dopa_ext.losses.fractions import fraction_loss, propose, wasserstein_gradient


def wasserstein(quantile_function, interior):
    """The area between a quantile function and its staircase, by the midpoint rule."""
    edges, area = [0, *interior, 1], 0
    for low, high in itertools.pairwise(edges):
        taus = low + (np.arange(20_000) + 0.5) / 20_000 * (high - low)
        gaps = quantile_function(taus) - quantile_function((low + high) / 2)
        area += np.abs(gaps).mean() * (high - low)
    return area


def loss_and_gradient(logits, function, form, coefficient=0.0, largest=0.98):
    logits = tf.constant([logits], tf.float32)
    with tf.GradientTape() as tape:
        tape.watch(logits)
        fractions = propose(logits, largest)
        slope = wasserstein_gradient(function(fractions.interior), function(fractions.midpoints))
        loss = fraction_loss(fractions, slope, form, coefficient)
    return loss.numpy()[0], tape.gradient(loss, logits).numpy()[0]


def interior(logits):
    p = np.exp(logits) / np.exp(logits).sum()
    return np.cumsum((1 - len(p) * 1e-5) * p + 1e-5)[:-1]


def test_equal_logits():
    fractions = propose(tf.zeros([1, 4]), 0.98)
    assert fractions.interior[0].numpy() == pytest.approx([0.25, 0.5, 0.75])
    assert fractions.midpoints[0].numpy() == pytest.approx([0.125, 0.375, 0.625, 0.875])
    assert fractions.entropy.numpy() == pytest.approx([np.log(4)])


def test_the_bound_clips_and_leaves_the_fractions_below_it_alone():
    assert propose(tf.zeros([1, 4]), 0.6).interior[0].numpy() == pytest.approx([0.25, 0.5, 0.6])


@pytest.mark.parametrize(("pull", "slope"), [(1.0, 0.9 * 0.1), (-1.0, 0)])
def test_a_clipped_fraction_keeps_only_the_gradient_that_brings_it_back(pull, slope):
    logits = tf.math.log([[0.9, 0.1]])
    with tf.GradientTape() as tape:
        tape.watch(logits)
        loss = pull * propose(logits, 0.6).interior
    assert tape.gradient(loss, logits).numpy()[0] == pytest.approx([slope, -slope], abs=1e-5)


@pytest.mark.parametrize("count", [1, 2, 32])
def test_extreme_logits_keep_every_bound(count):
    logits = np.random.default_rng(0).choice(np.float32([-1e4, 1e4]), (200, count))
    fractions = tf.nest.map_structure(np.array, propose(logits, 0.98))
    assert (fractions.widths > 0.97e-5).all()
    assert fractions.widths.sum(axis=1) == pytest.approx(1, abs=1e-6)
    assert (fractions.interior <= np.float32(0.98)).all()
    assert (fractions.midpoints <= np.float32(0.99)).all()
    assert np.isfinite(fractions.entropy).all()


def test_the_gradient_by_hand():
    slope = wasserstein_gradient(np.array([[0.5]]) ** 2, np.array([[0.25, 0.75]]) ** 2)
    difference = (wasserstein(np.square, [0.501]) - wasserstein(np.square, [0.499])) / 0.002
    assert slope[0, 0] == -0.125 == pytest.approx(difference, abs=1e-5)


def test_the_logits_gradient_equals_finite_differences_of_the_wasserstein_distance():
    def skewed(taus):
        return taus**3 + taus / 2

    logits = np.random.default_rng(0).normal(size=6)
    differences = [
        (wasserstein(skewed, interior(logits + h)) - wasserstein(skewed, interior(logits - h)))
        / 2e-3
        for h in 1e-3 * np.eye(6)
    ]
    assert loss_and_gradient(logits, skewed, "direct")[1] == pytest.approx(differences, abs=1e-6)


@pytest.mark.parametrize("form", ["direct", "sqloss"])
def test_both_forms_reach_the_best_fraction(form):
    logits = np.zeros(2)
    for _ in range(60):
        logits -= 2 * loss_and_gradient(logits, tf.square, form)[1]
    assert interior(logits) == pytest.approx([(1 + 7**0.5) / 6], abs=1e-3)


@pytest.mark.parametrize("form", ["direct", "sqloss"])
def test_the_entropy_coefficient_applies_once(form):
    logits = np.log([0.25, 0.75])
    none, once, twice = (loss_and_gradient(logits, tf.square, form, c) for c in (0, 0.5, 1))
    assert none[0] - once[0] == pytest.approx(0.5 * 0.562335, abs=1e-4)
    assert twice[1] - none[1] == pytest.approx(2 * (once[1] - none[1]), abs=1e-6)
    assert once[1][0] < none[1][0]  # It raises the smaller probability.
