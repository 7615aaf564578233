"""Terms that keep an agent near its data."""

from dopa_ext.compute.backend import tf
from dopa_ext.losses.shapes import shapes
from dopa_ext.losses.td import take


@shapes(values="batch actions", actions="batch")
def conservative_loss(values: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
    """Kumar et al. (2020), eq. 4: logsumexp Q(s, .) - Q(s, a). [batch, actions] to [batch]."""
    return -take(tf.nn.log_softmax(values), actions)


@shapes(features="batch width", next_features="batch width")
def coadaptation(features: tf.Tensor, next_features: tf.Tensor) -> tf.Tensor:
    """DR3 (Kumar et al., 2022), eq. 6, in size as in Dopamine: |phi(s).phi(s')|, [batch]."""
    return tf.abs(tf.reduce_sum(features * next_features, axis=1))


def expectile_loss(errors: tf.Tensor, expectile: float) -> tf.Tensor:
    """Kostrikov et al. (2022), section 4.1: |expectile - 1[u < 0]| u^2. Elementwise."""
    return tf.where(errors < 0, 1 - expectile, expectile) * tf.square(errors)
