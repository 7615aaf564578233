"""Running means and variances, kept as weights so that they belong to the saved policy."""

import math

import numpy as np

from dopa_ext.core.backend import keras, tf
from dopa_ext.core.specs import Arrays, PartSpec
from dopa_ext.networks.layers import Composite

LIMIT = 10.0  # On normalised observations and rewards.
_EPSILON = 1e-8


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


class Centered(Composite):
    """A network that sees each pixel less its running mean, so a still background is zero."""

    def __init__(self, network: keras.Layer, pictures: dict[str, PartSpec]) -> None:
        super().__init__()
        self.network = network
        self.statistics = {
            name: Normalizer(math.prod(part.shape), name) for name, part in pictures.items()
        }

    def call(self, inputs: dict[str, tf.Tensor]) -> tf.Tensor:
        centered = {
            name: tf.cast(inputs[name], tf.float32) - tf.reshape(own.mean, inputs[name].shape[1:])
            for name, own in self.statistics.items()
        }
        return self.network({**inputs, **centered})

    def update(self, inputs: Arrays) -> None:
        for name, own in self.statistics.items():
            own.update(inputs[name])
