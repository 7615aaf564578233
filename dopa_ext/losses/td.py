"""Temporal-difference losses on expected values."""

from dopa_ext.compute.backend import tf
from dopa_ext.core.specs import LEGAL


def huber(errors: tf.Tensor, kappa: float) -> tf.Tensor:
    """u^2 / 2 up to |u| = kappa, then linear (Huber, 1964). Elementwise."""
    inside = tf.stop_gradient(tf.clip_by_value(errors, -kappa, kappa))
    # Holding `inside` constant gives the exact gradient, `inside`, in one operation.
    return inside * (errors - inside / 2)


def td_loss(values: tf.Tensor, targets: tf.Tensor, loss_type: str) -> tf.Tensor:
    """The Q-learning loss of Mnih et al. (2015), 'mse' or 'huber'. [...] and [...] to [...]."""
    errors = tf.stop_gradient(targets) - values
    return tf.square(errors) if loss_type == "mse" else huber(errors, 1.0)


def take(values: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
    """Each row's entry for its action. [batch, actions, ...] and [batch] to [batch, ...]."""
    # A gather's gradient is a scatter, which is slower and on a GPU not repeatable.
    chosen = tf.one_hot(actions, values.shape[1], dtype=values.dtype)
    chosen = chosen[(..., *[None] * (values.shape.rank - 2))]
    return tf.reduce_sum(values * chosen, axis=1)


def only_legal(scores: tf.Tensor, observation: dict[str, tf.Tensor]) -> tf.Tensor:
    """`scores` [batch, actions], with illegal actions far below all others, yet finite."""
    return tf.where(observation[LEGAL], scores, -1e30) if LEGAL in observation else scores


def best_action(values: tf.Tensor, observation: dict[str, tf.Tensor]) -> tf.Tensor:
    """The legal action of highest value. [batch, actions] to [batch]."""
    return tf.argmax(only_legal(values, observation), axis=-1)
