"""Kostrikov et al. (2021), "Image augmentation is all you need": DrQ's shifts and intensities."""

import math
from typing import Any

import gin

from dopa_ext.compute import noise
from dopa_ext.compute.backend import tf
from dopa_ext.core.hyperparameters import Hyperparameters, Natural, NonNegative


@gin.configurable
class ShiftAndIntensity(Hyperparameters):
    """Moves each stack of images a little, repeating its edge, and scales its brightness."""

    max_shift: Natural = 4  # The largest shift in pixels, along each axis and in both directions.
    # The standard deviation of the brightness's factor, whose noise is clipped at two deviations.
    intensity: NonNegative = 0.05

    def __call__(self, images: tf.Tensor) -> tf.Tensor:
        """Augments images [batch, height, width, channels], and gives that shape in float32."""
        count = images.shape[0]
        offsets = tf.cast(noise.uniform([2, count, 1]) * (2 * self.max_shift + 1), tf.int32)
        for axis, offset in zip((1, 2), tf.unstack(offsets - self.max_shift), strict=True):
            size = images.shape[axis]
            sources = tf.clip_by_value(tf.range(size) + offset, 0, size - 1)
            images = tf.gather(images, sources, axis=axis, batch_dims=1)
        factors = 1 + self.intensity * tf.clip_by_value(noise.normal([count, 1, 1, 1]), -2.0, 2.0)
        return tf.cast(images, tf.float32) * factors


def augmented(batch: Any, augment: Any, names: list[str]) -> Any:
    """Augments the named parts of each of the batch's observations independently."""

    def apply(images: tf.Tensor) -> tf.Tensor:
        rows = tf.reshape(images, [math.prod(images.shape[:-3]), *images.shape[-3:]])
        changed = augment(rows)
        if changed.shape != rows.shape:
            raise ValueError(
                f"ReplayBuffer.augmentation got the shape {rows.shape}, and gave {changed.shape}. "
                "It must keep the shape."
            )
        return tf.reshape(changed, images.shape)

    observations = {key: value for key, value in batch._asdict().items() if isinstance(value, dict)}
    return batch._replace(
        **{
            key: {**parts, **{name: apply(parts[name]) for name in names}}
            for key, parts in observations.items()
        }
    )
