"""Policies' distributions over actions. Each is made from `parameters` [batch, n]."""

import math
from typing import Any, Protocol

from dopa_ext.compute import noise
from dopa_ext.compute.backend import tf
from dopa_ext.core.specs import ActionSpec


class Distribution(Protocol):
    def mode(self) -> tf.Tensor: ...

    def sample(self) -> tf.Tensor: ...

    def log_probability(self, actions: tf.Tensor) -> tf.Tensor: ...

    def entropy(self) -> tf.Tensor: ...

    def divergence(self, other: Any) -> tf.Tensor:
        """KL(self || other), where `other` is of the same kind."""


class Categorical:
    """Independent factors, whose logits lie side by side. An action is their joint index."""

    def __init__(self, parameters: tf.Tensor, sizes: tuple[int, ...]) -> None:
        self._sizes = sizes
        self._logs = [tf.nn.log_softmax(logits) for logits in tf.split(parameters, sizes, axis=1)]

    def mode(self) -> tf.Tensor:
        return self._joint(self._logs)

    def sample(self) -> tf.Tensor:
        # The Gumbel-max trick; the floor keeps an illegal action below every legal one.
        uniforms = [tf.maximum(noise.uniform(log.shape), 1e-20) for log in self._logs]
        pairs = zip(self._logs, uniforms, strict=True)
        return self._joint([log - tf.math.log(-tf.math.log(u)) for log, u in pairs])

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
    """Independent dimensions: the means, then the logarithms of the deviations."""

    def __init__(self, parameters: tf.Tensor) -> None:
        self._mean, self._log_std = tf.split(parameters, 2, axis=1)

    def mode(self) -> tf.Tensor:
        return self._mean

    def sample(self) -> tf.Tensor:
        return self._mean + tf.exp(self._log_std) * noise.normal(self._mean.shape)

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


def make_distribution(actions: ActionSpec, parameters: tf.Tensor) -> Distribution:
    return Categorical(parameters, actions.sizes) if actions.discrete else Gaussian(parameters)
