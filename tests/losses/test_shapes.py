import pytest

from dopa_ext import losses
from dopa_ext.compute.backend import tf


def ones(*shape):
    return tf.ones(shape)


ACTIONS = tf.zeros(4, tf.int64)
WRONG = {
    "td_loss": (ones(4, 1), ones(4)),
    "take": (ones(4, 3), ACTIONS[:, None]),
    "only_legal": (ones(4, 3, 1), {}),
    "best_action": (ones(4, 3, 1), {}),
    "project": (ones(4, 5), ones(1, 5), ones(5)),
    "cross_entropy": (ones(4, 5), ones(4, 1)),
    "quantile_loss": (ones(4, 5), ones(4, 1), ones(4, 5), 1.0),
    "munchausen_bonus": (ones(1, 3), ACTIONS, 1.0),
    "soft_quantiles": (ones(4, 5, 3), ones(4, 3), 1.0),
    "clipped_surrogate": (ones(4), ones(4, 1), 0.2),
    "clipped_value_loss": (ones(4), ones(4), ones(1), 0.2),
}


@pytest.mark.parametrize("name", sorted(set(losses.__all__) - {"huber"}))  # It is elementwise.
def test_a_wrong_axis_is_an_error_and_no_broadcast(name):
    with pytest.raises(ValueError, match=r"takes \w+ \[.*got the shapes"):
        getattr(losses, name)(*WRONG[name])


def test_an_unknown_batch_size_passes():
    traced = tf.function(losses.take).get_concrete_function(
        tf.TensorSpec([None, 3, 2]), tf.TensorSpec([None], tf.int64)
    )
    assert traced(ones(4, 3, 2), ACTIONS).shape == (4, 2)


SWAPPED = {
    "taus": ("quantile_loss", ones(4, 5), 3 * ones(4, 5), ones(4, 5) / 2, 1.0),
    "probabilities": ("project", ones(4, 2) / 2, 3 * ones(4, 2), tf.constant([0.0, 1])),
    "targets": ("cross_entropy", ones(4, 2) / 2, -ones(4, 2)),
    "ratios": ("clipped_surrogate", -ones(4), ones(4), 0.2),
    "temperature": ("munchausen_bonus", ones(4, 3), ACTIONS, -1.0, 0.03),
}


@pytest.mark.parametrize("argument", SWAPPED)
def test_a_swapped_argument_is_refused_by_name(argument):
    name, *arguments = SWAPPED[argument]
    with pytest.raises(ValueError, match=f"{name} takes {argument} "):
        getattr(losses, name)(*arguments)
