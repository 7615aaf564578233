"""Running means and variances, kept as weights so that they belong to the saved policy."""

import math

import numpy as np

from dopa_ext.compute.backend import keras, tf
from dopa_ext.core.specs import Arrays, PartSpec
from dopa_ext.networks.layers import Named
from dopa_ext.networks.network import Network, Observation

_EPSILON = 1e-8
# These are the least deviation that a pixel is divided by, and the result's deviation, as shares of
# white.
_PIXEL_FLOOR, _PIXEL_SPREAD = 0.025, 0.125


class Normalizer(Named):
    """Standardises its input, within +-`limit`. Only `update` changes the statistics."""

    def __init__(self, width: int, name: str, limit: float = math.inf) -> None:
        super().__init__(name=name)
        self._limit = limit
        self.mean = self.add_weight((width,), "zeros", trainable=False, name="mean")
        self.variance = self.add_weight((width,), "ones", trainable=False, name="variance")
        self.count = self.add_weight((), "zeros", trainable=False, name="count")

    def call(self, values: tf.Tensor) -> tf.Tensor:
        scaled = (values - self.mean) * tf.math.rsqrt(self.variance + _EPSILON)
        return tf.clip_by_value(scaled, -self._limit, self._limit)

    def deviation(self) -> np.ndarray:
        """Gives a deviation above 0, whose floor is relative so that units do not matter."""
        floor = np.maximum(_EPSILON * self.mean.numpy() ** 2, np.finfo(np.float32).tiny)
        return np.sqrt(np.maximum(self.variance.numpy(), floor))

    def update(self, values: np.ndarray) -> None:
        """Adds `values` [..., width] to the statistics, by the formula of Chan et al. (1979)."""
        values = values.reshape(-1, self.mean.shape[0]).astype(np.float64)
        total = float(self.count.numpy()) + len(values)
        share, shift = len(values) / total, values.mean(axis=0) - self.mean.numpy()
        old = self.variance.numpy() + share * shift**2
        self.variance.assign((1 - share) * old + share * values.var(axis=0))
        self.mean.assign(self.mean.numpy() + share * shift)
        self.count.assign(total)


class NormalizedImages(Network):
    """Wraps a network, and standardises each pixel by its running mean and deviation.

    A still background becomes zero, and what is seldom in one place, such as a ball, stands out.
    """

    def __init__(self, network: keras.Layer, images: dict[str, PartSpec]) -> None:
        super().__init__()
        self.network, self._images = network, images
        self.statistics = {
            name: Normalizer(math.prod(part.shape), name) for name, part in images.items()
        }

    def call(self, inputs: Observation, training: bool) -> tf.Tensor:
        normalized = {name: self._normalize(name, inputs[name]) for name in self._images}
        return self.network({**inputs, **normalized}, training=training)

    def update(self, inputs: Arrays) -> None:
        for name, statistics in self.statistics.items():
            statistics.update(inputs[name])

    def _normalize(self, name: str, images: tf.Tensor) -> tf.Tensor:
        statistics, part = self.statistics[name], self._images[name]
        white = 1 / part.scale  # The network applies the scale itself.
        variance = statistics.variance + (_PIXEL_FLOOR * white) ** 2
        gain = _PIXEL_SPREAD * white * tf.math.rsqrt(variance)
        centered = tf.cast(images, tf.float32) - tf.reshape(statistics.mean, part.shape)
        return centered * tf.reshape(gain, part.shape)
