"""Temporal-difference losses on expected values."""

from typing import Literal

from dopa_ext.compute.backend import tf
from dopa_ext.core.specs import LEGAL
from dopa_ext.losses.ranges import POSITIVE, ranges
from dopa_ext.losses.shapes import shapes


@ranges(kappa=POSITIVE)
def huber(errors: tf.Tensor, kappa: float) -> tf.Tensor:
    """Gives u^2 / 2 for each error u up to |u| = kappa, and is linear beyond (Huber, 1964)."""
    inside = tf.stop_gradient(tf.clip_by_value(errors, -kappa, kappa))
    # Holding `inside` constant gives the exact gradient, `inside`, in one operation.
    return inside * (errors - inside / 2)


@shapes(values="...", targets="...")
def td_loss(
    values: tf.Tensor,
    targets: tf.Tensor,
    loss_type: Literal["mse", "huber"] = "mse",
    kappa: float = 1.0,
) -> tf.Tensor:
    """Gives the Q-learning loss of Mnih et al. (2015), algorithm 1, with fixed targets.

    `values`, `targets` and the result have one shape. `kappa` is Huber's threshold.
    """
    if loss_type not in ("mse", "huber"):
        raise ValueError(f"loss_type is {loss_type!r}. Give 'mse' or 'huber'.")
    errors = tf.stop_gradient(targets) - values
    return tf.square(errors) if loss_type == "mse" else huber(errors, kappa)


@shapes(values="batch actions ...", actions="batch")
def take(values: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
    """Gives each row's entry for its action: [batch, actions, ...] and [batch] to [batch, ...]."""
    # A gather's gradient is a scatter, which is slower and on a GPU not repeatable.
    chosen = tf.one_hot(actions, values.shape[1], dtype=values.dtype)
    chosen = chosen[(..., *[None] * (values.shape.rank - 2))]
    return tf.reduce_sum(values * chosen, axis=1)


@shapes(scores="batch actions")
def only_legal(scores: tf.Tensor, observation: dict[str, tf.Tensor]) -> tf.Tensor:
    """Gives `scores` [batch, actions], with illegal actions far below all others, yet finite."""
    return tf.where(observation[LEGAL], scores, -1e30) if LEGAL in observation else scores


def best_action(values: tf.Tensor, observation: dict[str, tf.Tensor]) -> tf.Tensor:
    """Gives the legal action of highest value, from [batch, actions] to [batch]."""
    return tf.argmax(only_legal(values, observation), axis=-1)
