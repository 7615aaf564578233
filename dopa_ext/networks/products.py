"""A dense layer's product, with a faster gradient where a few rows meet a wide kernel."""

from collections.abc import Callable

from dopa_ext.compute import noise
from dopa_ext.compute.backend import tf

_MAX_ROWS, _MIN_WIDTH = 64, 2048


def training_outside_xla() -> bool:
    return noise.active() and tf.__internal__.get_enclosing_xla_context() is None


def product(inputs: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    """[rows, width] by [width, units]."""
    rows, width = inputs.shape
    if training_outside_xla() and rows and rows <= _MAX_ROWS and width >= _MIN_WIDTH:
        return _with_kernel_first_gradient(inputs, tf.convert_to_tensor(kernel))
    return tf.matmul(inputs, kernel)


@tf.custom_gradient
def _with_kernel_first_gradient(inputs: tf.Tensor, kernel: tf.Tensor) -> tuple[tf.Tensor, Callable]:
    def gradients(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        # TensorFlow's own order, upstream by the transposed kernel, takes twice as long.
        by_inputs = tf.transpose(tf.matmul(kernel, upstream, transpose_b=True))
        return by_inputs, tf.matmul(inputs, upstream, transpose_a=True)

    return tf.matmul(inputs, kernel), gradients
