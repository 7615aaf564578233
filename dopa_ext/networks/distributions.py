"""Policies' distributions over actions. Each is made from `parameters` [batch, n]."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from dopa_ext.compute import noise
from dopa_ext.compute.backend import tf
from dopa_ext.core.specs import ActionSpec


class Distribution(Protocol):
    def mode(self) -> tf.Tensor: ...

    def sample(self) -> tf.Tensor: ...

    def log_probability(self, actions: tf.Tensor) -> tf.Tensor: ...

    def entropy(self) -> tf.Tensor: ...

    def divergence(self, other: Any) -> tf.Tensor:
        """Gives KL(self || other) as [batch], where `other` is of the same kind."""


class Categorical:
    """Has independent factors, whose logits lie side by side. An action is their joint index."""

    def __init__(self, parameters: tf.Tensor, sizes: tuple[int, ...]) -> None:
        self._sizes = sizes
        self._parameters = parameters
        self._logs = [tf.nn.log_softmax(logits) for logits in _columns(parameters, sizes)]

    def mode(self) -> tf.Tensor:
        return self._joint(self._logs)

    def sample(self) -> tf.Tensor:
        # This is the Gumbel-max trick. The floor keeps an illegal action below every legal one.
        uniforms = tf.maximum(noise.uniform(self._parameters.shape), 1e-20)
        return self.sample_with(-tf.math.log(-tf.math.log(uniforms)))

    def sample_with(self, draws: tf.Tensor) -> tf.Tensor:
        return self._joint(_columns(self._parameters + draws, self._sizes))

    def log_probability(self, actions: tf.Tensor) -> tf.Tensor:
        total = 0.0
        for log, size in zip(self._logs[::-1], self._sizes[::-1], strict=True):
            total += tf.reduce_sum(log * tf.one_hot(actions % size, size), axis=1)
            actions //= size
        return total

    def entropy(self) -> tf.Tensor:
        logs = tf.concat(self._logs, axis=1)
        return -tf.reduce_sum(tf.exp(logs) * logs, axis=1)

    def divergence(self, other: "Categorical") -> tf.Tensor:
        logs, others = tf.concat(self._logs, axis=1), tf.concat(other._logs, axis=1)
        return tf.reduce_sum(tf.exp(logs) * (logs - others), axis=1)

    def _joint(self, scores: list[tf.Tensor]) -> tf.Tensor:
        index = tf.argmax(scores[0], axis=1)
        for factor, size in zip(scores[1:], self._sizes[1:], strict=True):
            index = index * size + tf.argmax(factor, axis=1)
        return index


class Gaussian:
    """Has independent dimensions. Its parameters are the means, then the log deviations."""

    def __init__(self, parameters: tf.Tensor) -> None:
        self._mean, self._log_std = _columns(parameters, [parameters.shape[1] // 2] * 2)

    def mode(self) -> tf.Tensor:
        return self._mean

    def sample(self) -> tf.Tensor:
        return self.sample_with(noise.normal(self._mean.shape))

    def sample_with(self, draws: tf.Tensor) -> tf.Tensor:
        return self._mean + tf.exp(self._log_std) * draws

    def log_probability(self, actions: tf.Tensor) -> tf.Tensor:
        distance = (actions - self._mean) * tf.exp(-self._log_std)
        terms = tf.square(distance) / 2 + self._log_std + math.log(2 * math.pi) / 2
        return -tf.reduce_sum(terms, axis=1)

    def entropy(self) -> tf.Tensor:
        return tf.reduce_sum(self._log_std + math.log(2 * math.pi * math.e) / 2, axis=1)

    def divergence(self, other: "Gaussian") -> tf.Tensor:
        log_ratio = self._log_std - other._log_std
        distance = (self._mean - other._mean) * tf.exp(-other._log_std)
        terms = (tf.math.expm1(2 * log_ratio) + tf.square(distance)) / 2 - log_ratio
        return tf.reduce_sum(terms, axis=1)


class SquashedGaussian:
    """Takes tanh of a Gaussian (Haarnoja et al., 2018, appendix C), with the same parameters."""

    def __init__(self, parameters: tf.Tensor, log_radius: float, clip_log_std: bool) -> None:
        self.mean, log_std = _columns(parameters, [parameters.shape[1] // 2] * 2)
        self.log_std = tf.clip_by_value(log_std, -20.0, 2.0) if clip_log_std else log_std
        self._log_radius = log_radius

    def draw(self, normals: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Turns standard normal noise into actions in [-1, 1], and gives their log densities.

        The densities are [batch], and are those of the actions once `log_radius` stretches them.
        """
        unsquashed = self.mean + tf.exp(self.log_std) * normals
        gaussian = -tf.square(normals) / 2 - self.log_std - math.log(2 * math.pi) / 2
        # This is log(1 - tanh(u)^2), in a form that stays finite where tanh saturates.
        log_slope = 2 * (math.log(2) - unsquashed - tf.nn.softplus(-2 * unsquashed))
        return tf.tanh(unsquashed), tf.reduce_sum(gaussian - log_slope, axis=1) - self._log_radius


def make_distribution(actions: ActionSpec, parameters: tf.Tensor) -> Distribution:
    return Categorical(parameters, actions.sizes) if actions.discrete else Gaussian(parameters)


def standard_draws(actions: ActionSpec, count: int, rng: np.random.Generator) -> np.ndarray:
    """Draws Gumbel or normal noise for `sample_with`, so that a small policy can act in NumPy."""
    if actions.discrete:
        return rng.gumbel(size=(count, sum(actions.sizes))).astype(np.float32)
    return rng.standard_normal((count, actions.dimensions), np.float32)


def sample_with(distribution: Any, draws: tf.Tensor) -> tf.Tensor:
    """Turns `draws` into actions. A user's own distribution ignores them, and draws for itself."""
    is_ours = type(distribution) in (Categorical, Gaussian)
    return distribution.sample_with(draws) if is_ours else distribution.sample()


def _columns(values: tf.Tensor, widths: Sequence[int]) -> list[tf.Tensor]:
    edges = itertools.pairwise([0, *itertools.accumulate(widths)])
    return [values] if len(widths) == 1 else [values[:, start:end] for start, end in edges]
