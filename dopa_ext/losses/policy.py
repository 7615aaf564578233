"""Policy-gradient losses. Every argument and result is [batch]."""

from dopa_ext.compute.backend import tf
from dopa_ext.losses.ranges import NOT_NEGATIVE, ranges
from dopa_ext.losses.shapes import shapes


@shapes(advantages="batch")
def standardized(advantages: tf.Tensor) -> tf.Tensor:
    """Standardises advantages [batch]. It gives zeros where all are equal, as in a batch of one."""
    centred = advantages - tf.reduce_mean(advantages)
    return centred / (tf.math.reduce_std(advantages) + 1e-8)


@shapes(ratios="batch", advantages="batch")
@ranges(ratios=NOT_NEGATIVE, epsilon=NOT_NEGATIVE)
def clipped_surrogate(ratios: tf.Tensor, advantages: tf.Tensor, epsilon: float) -> tf.Tensor:
    """Gives PPO's clipped objective, negated (Schulman et al., 2017, eq. 7).

    `ratios`, `advantages` and the result are [batch].
    """
    clipped = tf.clip_by_value(ratios, 1 - epsilon, 1 + epsilon)
    return -tf.minimum(ratios * advantages, clipped * advantages)


@shapes(values="batch", old_values="batch", targets="batch")
@ranges(epsilon=NOT_NEGATIVE)
def clipped_value_loss(
    values: tf.Tensor, old_values: tf.Tensor, targets: tf.Tensor, epsilon: float
) -> tf.Tensor:
    """Gives the larger squared error of the value, and of the value clipped around the old one.

    The clipped value stays within `epsilon` of `old_values`. This loss comes from PPO's code in
    Baselines, and Schulman et al. (2017) do not have it. Every tensor is [batch].
    """
    clipped = old_values + tf.clip_by_value(values - old_values, -epsilon, epsilon)
    return tf.maximum(tf.square(values - targets), tf.square(clipped - targets))
