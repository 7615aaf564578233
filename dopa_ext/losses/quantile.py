"""Quantile regression, and its Munchausen target."""

from dopa_ext.compute.backend import tf
from dopa_ext.losses.ranges import FROM_0_TO_1, NOT_NEGATIVE, NOT_POSITIVE, POSITIVE, ranges
from dopa_ext.losses.shapes import shapes
from dopa_ext.losses.td import huber, take


def midpoint_taus(count: int, batch_like: tf.Tensor) -> tf.Tensor:
    """Gives the taus (i + 1/2) / count for each row of `batch_like`, as [batch, count]."""
    taus = (tf.range(count, dtype=tf.float32) + 0.5) / count
    return tf.tile(taus[None], [tf.shape(batch_like)[0], 1])


@shapes(predictions="batch i", taus="batch i", targets="batch j", target_weights="batch j")
@ranges(taus=FROM_0_TO_1, kappa=NOT_NEGATIVE, target_weights=NOT_NEGATIVE)
def quantile_loss(
    predictions: tf.Tensor,
    taus: tf.Tensor,
    targets: tf.Tensor,
    kappa: float,
    target_weights: tf.Tensor | None = None,
) -> tf.Tensor:
    """Gives the quantile Huber loss of Dabney et al. (2018, IQN), eq. 3, as [batch].

    `predictions` and their `taus` are [batch, i]. `targets` and their weights, which are equal
    unless given, are [batch, j]. With kappa = 0 this is the pinball loss.
    """
    errors = tf.stop_gradient(targets)[:, None, :] - predictions[:, :, None]  # [batch, i, j]
    size = huber(errors, kappa) / kappa if kappa else tf.abs(errors)
    tilt = tf.abs(tf.stop_gradient(taus)[:, :, None] - tf.cast(errors < 0, tf.float32))
    each_target = tf.reduce_sum(tilt * size, axis=1)
    if target_weights is None:
        return tf.reduce_mean(each_target, axis=1)
    return tf.reduce_sum(tf.stop_gradient(target_weights) * each_target, axis=1)


@shapes(values="batch actions", actions="batch")
@ranges(temperature=POSITIVE, clip=NOT_POSITIVE)
def munchausen_bonus(
    values: tf.Tensor, actions: tf.Tensor, temperature: float, clip: float = -1.0
) -> tf.Tensor:
    """Gives T log pi(a|s), clipped to [clip, 0] (Vieillard et al., 2020, eq. 2).

    `values` is [batch, actions]. `actions` and the result are [batch].
    """
    scaled_log_policy = temperature * tf.nn.log_softmax(values / temperature)
    return tf.clip_by_value(take(scaled_log_policy, actions), clip, 0.0)


@shapes(quantiles="batch actions j", values="batch actions")
@ranges(temperature=POSITIVE)
def soft_quantiles(quantiles: tf.Tensor, values: tf.Tensor, temperature: float) -> tf.Tensor:
    """Gives the softmax policy's quantiles plus its entropy bonus, as [batch, j].

    Munchausen IQN bootstraps from these (Vieillard et al., 2020). `quantiles` is
    [batch, actions, j], and `values` is [batch, actions].
    """
    log_policy = tf.nn.log_softmax(values / temperature)[:, :, None]
    return tf.reduce_sum(tf.exp(log_policy) * (quantiles - temperature * log_policy), axis=1)
