"""FQF's fractions: Yang et al. (2019), "Fully parameterized quantile function"."""

from collections.abc import Callable
from typing import NamedTuple

from dopa_ext.compute.backend import tf
from dopa_ext.losses.shapes import shapes

LEAST_PROBABILITY = 1e-5  # This keeps the fractions apart in float32, and the entropy finite.


class Fractions(NamedTuple):
    interior: tf.Tensor  # These are tau_1 ... tau_(N-1), [batch, N - 1].
    midpoints: tf.Tensor  # [batch, N]
    widths: tf.Tensor  # [batch, N]; they sum to 1.
    entropy: tf.Tensor  # [batch]


@shapes(logits="batch N")
def propose(logits: tf.Tensor, max_fraction: float) -> Fractions:
    """Turns logits [batch, N] into fractions (Yang et al., 2019).

    tau_0 is 0, tau_N is 1, and the others are clipped to `max_fraction`. Scaling them instead would
    move all taus down, and bias every value that is bootstrapped.
    """
    count, floor = logits.shape[-1], LEAST_PROBABILITY
    probabilities = (1 - count * floor) * tf.nn.softmax(logits) + floor
    # Each tau has a limit of its own, so that clipped taus stay apart.
    limits = max_fraction - floor * tf.range(count - 2, -1, -1, dtype=tf.float32)
    interior = _clipped(tf.cumsum(probabilities, axis=1)[:, :-1], limits)
    lower = tf.pad(interior, [[0, 0], [1, 0]])
    upper = tf.pad(interior, [[0, 0], [0, 1]], constant_values=1.0)
    entropy = -tf.reduce_sum(probabilities * tf.math.log(probabilities), axis=1)
    return Fractions(interior, (lower + upper) / 2, upper - lower, entropy)


@shapes(at_interior="batch interior", at_midpoints="batch N")
def wasserstein_gradient(at_interior: tf.Tensor, at_midpoints: tf.Tensor) -> tf.Tensor:
    """Gives dW1/dtau_i as [batch, N - 1] (Yang et al., 2019, proposition 1).

    The quantiles `at_interior` are [batch, N - 1], and `at_midpoints` are [batch, N].
    """
    if at_interior.shape[1] != at_midpoints.shape[1] - 1:
        raise ValueError(f"{at_midpoints.shape[1]} midpoints have one interior fraction fewer.")
    return 2 * at_interior - at_midpoints[:, 1:] - at_midpoints[:, :-1]


def fraction_loss(
    fractions: Fractions, gradient: tf.Tensor, form: str, entropy_coefficient: float
) -> tf.Tensor:
    """Gives the fraction loss of Yang et al. (2019), minus an entropy bonus, as [batch].

    The loss is least where the `gradient` of proposition 1, [batch, N - 1], is 0.

    'direct' descends the Wasserstein distance itself; 'sqloss' is the gradient's mean square.
    """
    if gradient.shape != fractions.interior.shape:
        raise ValueError(
            f"The gradient is {gradient.shape}, and must be {fractions.interior.shape}."
        )
    if form == "direct":
        loss = tf.reduce_sum(tf.stop_gradient(gradient) * fractions.interior, axis=1)
    else:
        loss = tf.reduce_sum(tf.square(gradient), axis=1) / max(gradient.shape[1], 1)
    return loss - entropy_coefficient * fractions.entropy


def _clipped(taus: tf.Tensor, limits: tf.Tensor) -> tf.Tensor:
    """Clips the taus, but keeps any gradient that leads back, or a tau could never return."""

    @tf.custom_gradient
    def clip(taus: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]:
        return tf.minimum(taus, limits), lambda up: tf.where(taus > limits, tf.nn.relu(up), up)

    return clip(taus)
