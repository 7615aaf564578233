"""Convolves each distinct patch of a batch of pictures once.

Equal patches give equal outputs, and their gradients add, so results and gradients stay the
same. In a batch of Pong, 8% of the first layer's patches are distinct, and half of the third's.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dopa_ext.core.backend import tf
from dopa_ext.networks.layers import Conv, is_recording
from dopa_ext.networks.products import training_outside_xla

_MIN_PICTURES = 16
_MAX_DISTINCT = 0.3  # Of the first layer's patches. With more, plain convolutions are faster.
_GRAIN = 128  # oneDNN keeps code for every shape that it meets, so rows are multiples of this.


class Distinct(NamedTuple):
    rows: tf.Tensor  # [distinct, width]
    index: tf.Tensor  # [batch, height, width]: each position's row.


def sharing_applies(pictures: tf.Tensor, layers: Sequence[Conv]) -> bool:
    """Only in training. XLA needs fixed shapes, and a recording or a norm needs whole pictures."""
    plain = all(layer.norm is None and layer.compute_dtype == "float32" for layer in layers)
    enough = pictures.dtype == tf.uint8 and (pictures.shape[0] or 0) >= _MIN_PICTURES
    return bool(layers) and plain and enough and training_outside_xla() and not is_recording()


def convolve(pictures: tf.Tensor, scale: float, layers: Sequence[Conv]) -> tf.Tensor:
    """Bytes [batch, height, width, channels], times `scale`, through all the layers."""
    first = _distinct_patches(pictures, layers[0])

    def shared() -> tf.Tensor:
        outputs = _apply(layers[0], tf.cast(first.rows, tf.float32) * scale)
        index = first.index
        for layer in layers[1:]:
            # Row 0 stands for the zeros around the picture.
            sources, index = _distinct_patches(index[..., None] + 1, layer)
            patches = tf.gather(tf.pad(outputs, [[1, 0], [0, 0]]), sources)
            outputs = _apply(layer, patches)
        return tf.gather(outputs, index)

    def plain() -> tf.Tensor:
        outputs = tf.cast(pictures, tf.float32) * scale
        for layer in layers:
            outputs = layer(outputs)
        return outputs

    most = int(_MAX_DISTINCT * first.index.shape.num_elements())
    return tf.cond(tf.shape(first.rows)[0] <= most, shared, plain)


def _apply(layer: Conv, patches: tf.Tensor) -> tf.Tensor:
    kernel = tf.reshape(layer.kernel, [-1, layer.units])
    outputs = tf.nn.bias_add(tf.reshape(patches, [-1, kernel.shape[0]]) @ kernel, layer.bias)
    return layer.activate(outputs)


def _distinct_patches(pictures: tf.Tensor, layer: Conv) -> Distinct:
    patches, shape = _patches(pictures, layer)
    # Two of 10,000 different patches share these 64 bits in one batch of 10^11.
    keys, index = tf.unique(tf.bitcast(tf.fingerprint(patches), tf.int64))
    count = (tf.size(keys) // _GRAIN + 1) * _GRAIN
    examples = tf.math.unsorted_segment_max(tf.range(patches.shape[0]), index, count)
    return Distinct(tf.gather(patches, tf.maximum(examples, 0)), tf.reshape(index, shape))


def _patches(pictures: tf.Tensor, layer: Conv) -> tuple[tf.Tensor, tuple[int, ...]]:
    """Each output position's inputs as a row, and the shape of the positions."""
    batch, *sides, channels = pictures.shape
    size, stride = layer.window[0], layer.stride
    lost = size - 1 if layer.padding == "VALID" else 0
    counts = [math.ceil((side - lost) / stride) for side in sides]
    height, width = ((count - 1) * stride + size for count in counts)
    extra = [max(needed - side, 0) for needed, side in zip((height, width), sides, strict=True)]
    padding = [[0, 0], *([n // 2, n - n // 2] for n in extra), [0, 0]]
    padded = tf.pad(pictures, padding)[:, :height, :width]
    # Copying runs of neighbouring pixels is several times faster than tf.image.extract_patches.
    run = math.gcd(size, stride)
    places = np.arange(height * width // run, dtype=np.int32).reshape(height, -1)
    windows = np.lib.stride_tricks.sliding_window_view(places, (size, size // run))
    runs = tf.reshape(padded, [batch, -1, run * channels])
    patches = tf.gather(runs, windows[::stride, :: stride // run].ravel(), axis=1)
    return tf.reshape(patches, [batch * math.prod(counts), -1]), (batch, *counts)
