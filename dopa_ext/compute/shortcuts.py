"""Cheaper forms of a network's products, for oneDNN. Each gives the same results and gradients.

They are off unless `Compiled` allows them: XLA needs fixed shapes, an export needs plain
operations, and K-FAC and ReDo must see every unit.
"""

import contextlib
import contextvars
import math
from collections.abc import Callable, Iterator, Sequence

from dopa_ext.compute.backend import keras, tf

_FEW_ROWS, _WIDE_KERNEL = 64, 2048
_MIN_WIDTH_TO_SKIP = 1024
_GRAIN = 128  # oneDNN keeps code for every shape that it meets, so widths are multiples of this.
_ALLOWED = contextvars.ContextVar("shortcuts", default=False)

Layer = Callable[[tf.Tensor], tf.Tensor]


@contextlib.contextmanager
def allowed(value: bool) -> Iterator[None]:
    token = _ALLOWED.set(value)
    try:
        yield
    finally:
        _ALLOWED.reset(token)


def product(inputs: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    """[rows, width] by [width, units], with a faster gradient where few rows meet a wide kernel."""
    rows, width = inputs.shape[0], kernel.shape[0]
    if _ALLOWED.get() and rows and rows <= _FEW_ROWS and width >= _WIDE_KERNEL:
        return _with_kernel_first_gradient(inputs, tf.convert_to_tensor(kernel))
    return tf.matmul(inputs, kernel)


@tf.custom_gradient
def _with_kernel_first_gradient(inputs: tf.Tensor, kernel: tf.Tensor) -> tuple[tf.Tensor, Callable]:
    def gradients(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        # TensorFlow's own order, upstream by the transposed kernel, takes twice as long.
        by_inputs = tf.transpose(tf.matmul(kernel, upstream, transpose_b=True))
        return by_inputs, tf.matmul(inputs, upstream, transpose_a=True)

    return tf.matmul(inputs, kernel), gradients


def padding_totals(
    sides: Sequence[int], window: Sequence[int], strides: Sequence[int], padding: str
) -> list[int]:
    """Gives the rows and the columns that TensorFlow adds. The smaller half of each goes first."""
    return [
        max(0, (math.ceil(side / stride) - 1) * stride + size - side) if padding == "SAME" else 0
        for side, size, stride in zip(sides, window, strides, strict=True)
    ]


def without_silent_features(
    features: tf.Tensor, gate: keras.layers.Dense, reader: keras.layers.Dense
) -> tuple[tf.Tensor, Layer, Layer] | None:
    """For `reader(gate(x) * features)`, with ReLU features [batch, width]: all three, narrowed.

    A feature that is zero for the whole batch adds nothing, and passes no gradient back. On
    Atari, where much of the screen never changes, that is about half. None where it cannot pay.
    """
    if not _ALLOWED.get() or features.shape[1] < _MIN_WIDTH_TO_SKIP:
        return None
    live = live_units(features)
    return (
        tf.gather(features, live, axis=1),
        _like(gate, tf.gather(gate.kernel.value, live, axis=1), tf.gather(gate.bias.value, live)),
        _like(reader, tf.gather(reader.kernel.value, live), reader.bias.value),
    )


def live_units(activations: tf.Tensor) -> tf.Tensor:
    """The columns of [batch, width] that are not all zero, then a few that are."""
    silent = tf.cast(tf.reduce_all(activations == 0, axis=0), tf.int32)
    count = activations.shape[1] - tf.reduce_sum(silent)
    return tf.argsort(silent, stable=True)[: (count // _GRAIN + 1) * _GRAIN]


def _like(layer: keras.layers.Dense, kernel: tf.Tensor, bias: tf.Tensor) -> Layer:
    def call(inputs: tf.Tensor) -> tf.Tensor:
        x, w, b = (tf.cast(part, layer.compute_dtype) for part in (inputs, kernel, bias))
        return layer.activation(tf.nn.bias_add(x @ w, b))

    return call
