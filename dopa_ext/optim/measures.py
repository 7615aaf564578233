"""The standard measures of a network's plasticity."""

import gin
import numpy as np

from dopa_ext.compute.backend import tf
from dopa_ext.core.hyperparameters import Count, Hyperparameters, NonNegative
from dopa_ext.core.limits import BatchSize

Scores = dict[str, np.ndarray]  # For each layer's name, an array has one score for each unit.


@gin.configurable
class DormancyMonitor(Hyperparameters):
    """Measures plasticity beside every recycler. Bound as the `recycler`, it only measures."""

    threshold: NonNegative = 0.025  # A unit with this score or less is reported as dormant.
    period: Count = 1000  # The number of updates between two measurements.
    # The number of transitions that the units are scored on, for the recycler too. It is also an
    # upper bound on `feature_rank`.
    batch_size: BatchSize = 64


def dormancy_score(activations: tf.Tensor) -> tf.Tensor:
    """Gives each unit's mean absolute output, over its layer's mean: [rows, units] to [units].

    This is the score of Sokar et al. (2023), eq. 1.
    """
    activity = tf.reduce_mean(tf.abs(activations), axis=0)
    return activity / (tf.reduce_mean(activity) + 1e-9)


def overlap(before: np.ndarray, now: np.ndarray) -> float:
    """Gives the share of the smaller set of units that is in both (Sokar et al., 2023)."""
    return float((before & now).sum() / max(1, min(before.sum(), now.sum())))


def srank(features: np.ndarray) -> float:
    """Counts the fewest singular values that hold 99% of their sum (Kumar et al., 2021)."""
    if not np.isfinite(features).all():
        return np.nan
    held = np.cumsum([0, *np.linalg.svd(features.astype(np.float64), compute_uv=False)])
    return float(np.searchsorted(held, 0.99 * held[-1]))
