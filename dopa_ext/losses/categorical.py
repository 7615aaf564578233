"""C51: Bellemare et al. (2017), "A distributional perspective on reinforcement learning"."""

from dopa_ext.compute.backend import tf
from dopa_ext.losses.ranges import FROM_0_TO_1, NOT_NEGATIVE, ranges
from dopa_ext.losses.shapes import shapes


@shapes(atoms="batch j", probabilities="batch j", support="k")
@ranges(probabilities=FROM_0_TO_1)
def project(atoms: tf.Tensor, probabilities: tf.Tensor, support: tf.Tensor) -> tf.Tensor:
    """Projects a distribution onto `support` (Bellemare et al., 2017, eq. 7).

    Each atom's probability is shared between its two neighbours in `support`. `atoms` and
    `probabilities` are [batch, j], and `support` is [k] and evenly spaced. The result is
    [batch, k].
    """
    spacing = (support[-1] - support[0]) / (support.shape[0] - 1)
    clipped = tf.clip_by_value(atoms, support[0], support[-1])
    # Unlike floor and ceiling, this keeps the mass that lands exactly on an atom.
    shares = tf.nn.relu(1 - tf.abs(clipped[:, None, :] - support[:, None]) / spacing)
    return tf.reduce_sum(shares * probabilities[:, None, :], axis=-1)


@shapes(logits="batch k", targets="batch k")
@ranges(targets=NOT_NEGATIVE)
def cross_entropy(logits: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
    """Gives C51's loss (Bellemare et al., 2017, algorithm 1), from two [batch, k] to [batch]."""
    return -tf.reduce_sum(tf.stop_gradient(targets) * tf.nn.log_softmax(logits), axis=-1)


@shapes(probabilities="... k", support="k", taus="n")
def inverse_cdf(probabilities: tf.Tensor, support: tf.Tensor, taus: tf.Tensor) -> tf.Tensor:
    """Gives the quantiles [..., n] at `taus` [n] of distributions [..., k] on `support` [k]."""
    below = tf.cumsum(probabilities, axis=-1)[..., None, :-1] < taus[:, None]
    return tf.gather(support, tf.reduce_sum(tf.cast(below, tf.int32), axis=-1))
