"""Cheaper forms of a network's products on a CPU. Each gives the same results and gradients.

They are off unless `Compiled` names the compiler that will run them, because an export needs plain
operations, and K-FAC and ReDo must see every unit.
"""

import contextlib
import contextvars
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Literal

from dopa_ext.compute.backend import keras, tf

_FEW_ROWS, _WIDE_KERNEL = 64, 2048
_MIN_WIDTH_TO_SKIP = 1024
_GRAIN = 128  # oneDNN keeps code for every shape that it meets, so widths are multiples of this.
_MIN_IMAGES = 16  # Fewer are an agent's acting, which NumPy convolves.
_MAX_PATCH = 64  # Above this many numbers in a patch, XLA's own convolution is as fast.

Compiler = Literal["onednn", "xla"] | None
_COMPILER: contextvars.ContextVar[Compiler] = contextvars.ContextVar("compiler", default=None)
Layer = Callable[[tf.Tensor], tf.Tensor]


@contextlib.contextmanager
def for_compiler(compiler: Compiler) -> Iterator[None]:
    token = _COMPILER.set(compiler)
    try:
        yield
    finally:
        _COMPILER.reset(token)


def product(inputs: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    """Multiplies [rows, width] by [width, units].

    Its gradient is faster than TensorFlow's where few rows meet a wide kernel.
    """
    rows, width = inputs.shape[0], kernel.shape[0]
    if _COMPILER.get() == "onednn" and rows and rows <= _FEW_ROWS and width >= _WIDE_KERNEL:
        return _with_kernel_first_gradient(inputs, tf.convert_to_tensor(kernel))
    return tf.matmul(inputs, kernel)


@tf.custom_gradient
def _with_kernel_first_gradient(inputs: tf.Tensor, kernel: tf.Tensor) -> tuple[tf.Tensor, Callable]:
    def gradients(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        # TensorFlow's own order, upstream by the transposed kernel, takes twice as long.
        by_inputs = tf.transpose(tf.matmul(kernel, upstream, transpose_b=True))
        return by_inputs, tf.matmul(inputs, upstream, transpose_a=True)

    return tf.matmul(inputs, kernel), gradients


def convolution(
    images: tf.Tensor, kernel: tf.Tensor, strides: tuple[int, int], padding: str
) -> tf.Tensor:
    """Convolves [batch, height, width, channels] with [rows, columns, channels, filters].

    With few channels, as MinAtar's frames have, XLA multiplies a matrix of patches in half the time
    that it convolves.
    """
    rows, columns, channels, filters = kernel.shape
    pays = rows * columns * channels <= _MAX_PATCH and (images.shape[0] or 0) >= _MIN_IMAGES
    if not (pays and strides == (1, 1) and _COMPILER.get() == "xla"):
        return tf.nn.conv2d(images, kernel, strides, padding)
    totals = padding_totals(images.shape[1:3], (rows, columns), strides, padding)
    images = tf.pad(images, [(0, 0), *((n // 2, n - n // 2) for n in totals), (0, 0)])
    height, width = images.shape[1] - rows + 1, images.shape[2] - columns + 1
    strips = tf.concat([images[:, :, j : j + width] for j in range(columns)], axis=3)
    patches = tf.concat([strips[:, i : i + height] for i in range(rows)], axis=3)
    outputs = tf.reshape(patches, [-1, patches.shape[3]]) @ tf.reshape(kernel, [-1, filters])
    return tf.reshape(outputs, [-1, height, width, filters])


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
    """Narrows all three parts of `reader(gate(x) * features)` to the features that are not zero.

    `features` [batch, width] come from a ReLU. A feature that is zero for the whole batch adds
    nothing, and passes no gradient back. On Atari, where much of the screen never changes, that is
    about half of them. The result is None where narrowing cannot pay.
    """
    if _COMPILER.get() != "onednn" or features.shape[1] < _MIN_WIDTH_TO_SKIP:
        return None
    live = live_units(features)
    return (
        tf.gather(features, live, axis=1),
        _like(gate, tf.gather(gate.kernel.value, live, axis=1), tf.gather(gate.bias.value, live)),
        _like(reader, tf.gather(reader.kernel.value, live), reader.bias.value),
    )


def live_units(activations: tf.Tensor) -> tf.Tensor:
    """Gives the indices of the columns of [batch, width] that are not all zero, then a few more."""
    silent = tf.cast(tf.reduce_all(activations == 0, axis=0), tf.int32)
    count = activations.shape[1] - tf.reduce_sum(silent)
    return tf.argsort(silent, stable=True)[: (count // _GRAIN + 1) * _GRAIN]


def _like(layer: keras.layers.Dense, kernel: tf.Tensor, bias: tf.Tensor) -> Layer:
    def call(inputs: tf.Tensor) -> tf.Tensor:
        x, w, b = (tf.cast(part, layer.compute_dtype) for part in (inputs, kernel, bias))
        return layer.activation(tf.nn.bias_add(x @ w, b))

    return call
