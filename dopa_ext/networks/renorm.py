"""Batch renormalization (Ioffe, 2017), with the warm-up that CrossQ gives it."""

import gin

from dopa_ext.compute.backend import keras, tf
from dopa_ext.core.hyperparameters import (
    AtLeastOne,
    Hyperparameters,
    Natural,
    NonNegative,
    Positive,
    Proportion,
)
from dopa_ext.networks.layers import Named


@gin.configurable
class BatchRenorm(Hyperparameters):
    """Normalises by the batch, and corrects the result towards the running statistics."""

    momentum: Proportion = 0.99  # The running statistics' own share in each move, as in Keras.
    # Averages the first batches equally. Otherwise the statistics start at 0 and 1, as in Keras and
    # PyTorch, and the first thousand updates' actions are computed from wrong statistics.
    unbiased_start: bool = True
    epsilon: Positive = 1e-3  # The number that is added to each variance.
    # The number of a layer's first training passes, which get no correction.
    warm_up: Natural = 100_000
    max_ratio: AtLeastOne = 3.0  # Bounds r, the batch's deviation over the running one, both ways.
    max_shift: NonNegative = 5.0  # Bounds d, the distance between the means, in deviations.

    def layer(self, name: str) -> keras.Layer:
        return _Renorm(self, name)


class _Renorm(Named, keras.layers.BatchNormalization):
    """Renormalises [rows, units]. As a Keras batch norm, it is reset with a recycled unit."""

    def __init__(self, settings: BatchRenorm, name: str) -> None:
        super().__init__(name=name, dtype="float32")
        self._settings = settings

    def build(self, input_shape: tuple[int, ...]) -> None:
        super().build(input_shape)
        self.passes = self.add_weight((), "zeros", "int64", trainable=False, name="passes")

    def call(self, inputs: tf.Tensor, training: bool = False) -> tf.Tensor:
        """Follows Ioffe (2017), algorithm 1."""
        settings = self._settings
        running_mean = tf.convert_to_tensor(self.moving_mean)
        running_scale = tf.math.rsqrt(self.moving_variance + settings.epsilon)
        if not training:
            return (inputs - running_mean) * (running_scale * self.gamma) + self.beta
        mean = tf.reduce_mean(inputs, axis=0)
        centred = inputs - mean
        variance = tf.reduce_mean(tf.square(centred), axis=0)
        scale = tf.math.rsqrt(variance + settings.epsilon)
        kept = settings.momentum
        warm = self.passes >= settings.warm_up
        if settings.unbiased_start:
            kept = tf.minimum(kept, 1 - 1 / tf.cast(self.passes + 1, tf.float32))
            warm &= self.passes > 0  # Before the first batch there is nothing to correct towards.
        ratio, shift = (
            tf.where(warm, settings.max_ratio, 1.0),
            tf.where(warm, settings.max_shift, 0.0),
        )
        r = tf.stop_gradient(tf.clip_by_value(running_scale / scale, 1 / ratio, ratio))
        d = tf.stop_gradient(tf.clip_by_value((mean - running_mean) * running_scale, -shift, shift))
        for running, seen in ((self.moving_mean, mean), (self.moving_variance, variance)):
            running.assign(kept * running + (1 - kept) * seen)
        self.passes.assign_add(1)
        return centred * (scale * r * self.gamma) + (d * self.gamma + self.beta)
