import numpy as np
import pytest

from dopa_ext.compute.backend import tf
from dopa_ext.losses.policy import clipped_surrogate, clipped_value_loss, standardized
from dopa_ext.losses.returns import explained_variance, lambda_returns


def returns(next_values, terminated=False, truncated=False, lambda_=0.5):
    columns = ([1.0, 2.0], next_values, [terminated, False], [truncated, False])
    return lambda_returns(*(np.array(c)[:, None] for c in columns), 0.5, lambda_)[:, 0]


def test_advantages_by_hand():
    values = np.array([1, 2])
    assert (returns([2, 4]) - values).tolist() == [1.5, 2]
    assert (returns([2, 4], terminated=True) - values).tolist() == [0, 2]
    assert (returns([6, 4], truncated=True) - values).tolist() == [3, 2]


def test_lambda_runs_from_one_step_to_the_whole_return():
    assert returns([2, 4], lambda_=0).tolist() == [2, 4]
    assert returns([2, 4]).tolist() == [2.5, 4]
    assert returns([2, 4], lambda_=1).tolist() == [1 + 0.5 * 2 + 0.25 * 4, 4]


def test_the_clipped_surrogate():
    ratios = tf.Variable([1.5, 1.5, 0.5, 0.5])
    with tf.GradientTape() as tape:
        losses = clipped_surrogate(ratios, tf.constant([1.0, -1, 1, -1]), 0.2)
    assert losses.numpy() == pytest.approx([-1.2, 1.5, -0.5, 0.8])
    assert tape.gradient(losses, ratios).numpy().tolist() == [0, 1, -1, 0]


def test_the_clipped_value_loss_takes_the_larger_error():
    losses = clipped_value_loss(tf.constant([1.0, -1]), tf.zeros(2), tf.fill([2], 2.0), 0.5)
    assert losses.numpy().tolist() == [1.5**2, 3**2]


@pytest.mark.parametrize(("given", "expected"), [([5], [0]), ([2, 2], [0, 0]), ([1, 5], [-1, 1])])
def test_standardizing(given, expected):
    assert standardized(tf.constant(given, tf.float32)).numpy().tolist() == expected


def test_explained_variance():
    targets = np.array([0.0, 4])
    assert [explained_variance(v, targets) for v in (targets, targets / 2, np.full(2, 3))] == [
        1,
        0.75,
        0,
    ]
    assert explained_variance(targets, np.ones(2)) == 0
