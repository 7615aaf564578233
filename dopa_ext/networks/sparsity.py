"""Leaves out of a product the ReLU units that are silent for a whole batch.

Such a unit adds nothing to the next layer and passes no gradient back, so results and
gradients stay the same. On Atari, where much of the screen never changes, it is about half.
"""

from collections.abc import Callable

from dopa_ext.compute.backend import tf
from dopa_ext.networks.layers import Dense, is_recording
from dopa_ext.networks.products import training_outside_xla

_MIN_WIDTH = 1024
_GRAIN = 128  # oneDNN keeps code for every shape that it meets, so widths are multiples of this.

Layer = Callable[[tf.Tensor], tf.Tensor]


def skipping_pays(width: int) -> bool:
    """Only in training. XLA needs fixed shapes, and a recording must see every unit."""
    return width >= _MIN_WIDTH and training_outside_xla() and not is_recording()


def live_units(activations: tf.Tensor) -> tf.Tensor:
    """The columns of [batch, width] that are not all zero, then a few that are."""
    silent = tf.cast(tf.reduce_all(activations == 0, axis=0), tf.int32)
    count = activations.shape[1] - tf.reduce_sum(silent)
    return tf.argsort(silent, stable=True)[: (count // _GRAIN + 1) * _GRAIN]


def with_units(layer: Dense, units: tf.Tensor) -> Layer:
    """A ReLU layer that computes only these of its units."""
    kernel, bias = layer.kernel.value, layer.bias.value
    return _relu_layer(tf.gather(kernel, units, axis=1), tf.gather(bias, units), layer)


def with_inputs(layer: Dense, inputs: tf.Tensor) -> Layer:
    """A ReLU layer that takes only these of its inputs."""
    return _relu_layer(tf.gather(layer.kernel.value, inputs), layer.bias.value, layer)


def _relu_layer(kernel: tf.Tensor, bias: tf.Tensor, like: Dense) -> Layer:
    def call(inputs: tf.Tensor) -> tf.Tensor:
        x, w, b = (tf.cast(part, like.compute_dtype) for part in (inputs, kernel, bias))
        return tf.nn.relu(tf.nn.bias_add(x @ w, b))

    return call
