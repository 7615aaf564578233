"""FQF's fractions: Yang et al. (2019), "Fully parameterized quantile function"."""

from typing import NamedTuple

from dopa_ext.compute.backend import tf
from dopa_ext.losses.shapes import shapes

LEAST_PROBABILITY = 1e-5  # Keeps the fractions apart in float32, and the entropy finite.


class Fractions(NamedTuple):
    interior: tf.Tensor  # tau_1 ... tau_(N-1): [batch, N - 1]
    midpoints: tf.Tensor  # [batch, N]
    widths: tf.Tensor  # [batch, N]; they sum to 1.
    entropy: tf.Tensor  # [batch]


@shapes(logits="batch N")
def propose(logits: tf.Tensor, max_fraction: float) -> Fractions:
    """From logits [batch, N]. tau_0 = 0, tau_N = 1, and the others are below `max_fraction`."""
    floor = LEAST_PROBABILITY
    probabilities = (1 - logits.shape[-1] * floor) * tf.nn.softmax(logits) + floor
    interior = max_fraction * tf.cumsum(probabilities, axis=1)[:, :-1]
    lower = tf.pad(interior, [[0, 0], [1, 0]])
    upper = tf.pad(interior, [[0, 0], [0, 1]], constant_values=1.0)
    entropy = -tf.reduce_sum(probabilities * tf.math.log(probabilities), axis=1)
    return Fractions(interior, (lower + upper) / 2, upper - lower, entropy)


@shapes(at_interior="batch interior", at_midpoints="batch N")
def wasserstein_gradient(at_interior: tf.Tensor, at_midpoints: tf.Tensor) -> tf.Tensor:
    """Proposition 1: dW1/dtau_i, from the quantiles [batch, N - 1] and [batch, N]."""
    if at_interior.shape[1] != at_midpoints.shape[1] - 1:
        raise ValueError(f"{at_midpoints.shape[1]} midpoints have one interior fraction fewer.")
    return 2 * at_interior - at_midpoints[:, 1:] - at_midpoints[:, :-1]


def fraction_loss(
    fractions: Fractions, gradient: tf.Tensor, form: str, entropy_coefficient: float
) -> tf.Tensor:
    """A loss [batch] that is least where `gradient` [batch, N - 1] is 0, less an entropy bonus.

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
