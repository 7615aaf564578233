"""Running means and variances, kept as weights so that they belong to the saved policy."""

import math

import numpy as np

from dopa_ext.compute.backend import keras, tf
from dopa_ext.core.specs import Arrays, PartSpec
from dopa_ext.networks.layers import Composite

LIMIT = 10.0  # On normalised observations and rewards.
_EPSILON = 1e-8
# As shares of white: the least deviation that a pixel is divided by, and the result's deviation.
_PIXEL_FLOOR, _PIXEL_SPREAD = 0.025, 0.125


class Normalizer(keras.Layer):
    """Only `update` changes it, so acting and evaluating cannot."""

    def __init__(self, width: int, name: str) -> None:
        super().__init__(name=name)
        self.mean = self.add_weight((width,), "zeros", trainable=False, name=f"{name}.mean")
        self.variance = self.add_weight((width,), "ones", trainable=False, name=f"{name}.variance")
        self.count = self.add_weight((), "zeros", trainable=False, name=f"{name}.count")

    def call(self, values: tf.Tensor) -> tf.Tensor:
        scaled = (values - self.mean) * tf.math.rsqrt(self.variance + _EPSILON)
        return tf.clip_by_value(scaled, -LIMIT, LIMIT)

    def deviation(self) -> np.ndarray:
        return np.sqrt(self.variance.numpy() + _EPSILON)

    def update(self, values: np.ndarray) -> None:
        """Merges in [..., width], by the pairwise formula of Chan et al. (1979)."""
        values = values.reshape(-1, self.mean.shape[0]).astype(np.float64)
        total = float(self.count.numpy()) + len(values)
        share, shift = len(values) / total, values.mean(axis=0) - self.mean.numpy()
        old = self.variance.numpy() + share * shift**2
        self.variance.assign((1 - share) * old + share * values.var(axis=0))
        self.mean.assign(self.mean.numpy() + share * shift)
        self.count.assign(total)


class NormalizedPictures(Composite):
    """A network that sees each pixel less its running mean, over its running deviation.

    A still background becomes zero, and what is seldom in one place, such as a ball, stands out.
    """

    def __init__(self, network: keras.Layer, pictures: dict[str, PartSpec]) -> None:
        super().__init__()
        self.network, self._pictures = network, pictures
        self.statistics = {
            name: Normalizer(math.prod(part.shape), name) for name, part in pictures.items()
        }

    def call(self, inputs: dict[str, tf.Tensor]) -> tf.Tensor:
        normalized = {name: self._normalize(name, inputs[name]) for name in self._pictures}
        return self.network({**inputs, **normalized})

    def update(self, inputs: Arrays) -> None:
        for name, own in self.statistics.items():
            own.update(inputs[name])

    def _normalize(self, name: str, pictures: tf.Tensor) -> tf.Tensor:
        own, part = self.statistics[name], self._pictures[name]
        white = 1 / part.scale  # The network applies the scale itself.
        gain = _PIXEL_SPREAD * white * tf.math.rsqrt(own.variance + (_PIXEL_FLOOR * white) ** 2)
        centered = tf.cast(pictures, tf.float32) - tf.reshape(own.mean, part.shape)
        return centered * tf.reshape(gain, part.shape)
