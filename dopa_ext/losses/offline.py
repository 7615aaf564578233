"""Terms that keep an agent near its data."""

from dopa_ext.compute.backend import tf
from dopa_ext.losses.shapes import shapes
from dopa_ext.losses.td import take


@shapes(values="batch actions", actions="batch")
def conservative_loss(values: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
    """Gives logsumexp Q(s, .) - Q(s, a), CQL's term (Kumar et al., 2020, eq. 4).

    `values` is [batch, actions]. `actions` and the result are [batch].
    """
    return -take(tf.nn.log_softmax(values), actions)


@shapes(features="batch width", next_features="batch width")
def coadaptation(features: tf.Tensor, next_features: tf.Tensor) -> tf.Tensor:
    """Gives |phi(s).phi(s')|, DR3's term (Kumar et al., 2022, eq. 6).

    It takes the absolute value, as Dopamine does. The features are [batch, width], and the result
    is [batch].
    """
    return tf.abs(tf.reduce_sum(features * next_features, axis=1))


def expectile_loss(errors: tf.Tensor, expectile: float) -> tf.Tensor:
    """Gives |expectile - 1[u < 0]| u^2 for each error u (Kostrikov et al., 2022, section 4.1)."""
    return tf.where(errors < 0, 1 - expectile, expectile) * tf.square(errors)
