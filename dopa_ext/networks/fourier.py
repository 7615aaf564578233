"""Konidaris et al. (2011), "Value function approximation using the Fourier basis"."""

import itertools
import math
from collections.abc import Sequence

import gin
import numpy as np

from dopa_ext.compute.backend import keras, tf
from dopa_ext.core.errors import ConfigError
from dopa_ext.core.hyperparameters import Count
from dopa_ext.networks.architectures import Architecture, SideBySide, checked_bounds
from dopa_ext.networks.builder import Builder

MAX_FEATURES = 1_000_000


@gin.configurable
class FourierBasis(Architecture):
    """Makes Q linear in the features cos(pi c.x), for each c in {0, ..., order}^d but zero."""

    order: Count = 3  # The highest frequency along each feature.
    min_vals: Sequence[float] | None = None  # Each feature's value that maps to 0, unclipped.
    max_vals: Sequence[float] | None = None  # Each feature's value that maps to 1, unclipped.

    values_have_bias = False

    def encoder(self, builder: Builder, prefix: str) -> keras.Layer:
        if any(len(part.shape) == 3 for part in builder.inputs.values()):
            raise ConfigError("FourierBasis takes a few features, and no image. Use @SmallCNN.")
        width = builder.inputs["vector"].shape[0]
        if width * math.log(self.order + 1) > math.log(MAX_FEATURES):
            raise ConfigError(
                f"FourierBasis of order {self.order} on {width} features would have "
                f"{self.order + 1}^{width} terms, and serves up to {MAX_FEATURES:,}. Lower the "
                "order, or use @MLP."
            )
        low, high = checked_bounds(self, builder) or (0, 1)
        terms = list(itertools.product(range(self.order + 1), repeat=width))[1:]
        frequencies = tf.constant(math.pi * np.array(terms).T, tf.float32)
        return SideBySide({"vector": [lambda x: tf.cos(((x - low) / (high - low)) @ frequencies)]})
