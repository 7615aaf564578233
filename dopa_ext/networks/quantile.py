"""Networks that give the return's quantile at any tau."""

import dataclasses
import math

from dopa_ext.compute import noise
from dopa_ext.compute.backend import keras, tf
from dopa_ext.compute.shortcuts import without_silent_features
from dopa_ext.losses.fractions import Fractions, propose
from dopa_ext.losses.quantile import midpoint_taus
from dopa_ext.networks.builder import Builder, InitializerName
from dopa_ext.networks.layers import Dense
from dopa_ext.networks.network import Network, Observation
from dopa_ext.networks.torso import Torso
from dopa_ext.networks.value import ValueHead


class QuantileNetwork(Network):
    """Gates the torso's features by a cosine embedding of tau (Dabney et al., 2018, eq. 4)."""

    def __init__(self, builder: Builder, actions: int, cosines: int, dueling: bool) -> None:
        super().__init__()
        self._actions, self._cosines = actions, cosines
        self.torso = Torso(builder, leave_last=True)
        self.embedding = builder.without_noise().dense("embedding", self.torso.width, "relu")
        self.hidden = self.torso.builder.dense("head", self.torso.head_size, self.torso.activation)
        self.head = ValueHead(builder, actions, 1, dueling)

    def features(
        self, observation: Observation, training: bool | None = None, noisy: bool | None = None
    ) -> tf.Tensor:
        """Gives the torso's features, as [batch, width]."""
        mode = self.resolve_mode(training, noisy)
        features = self.torso(observation, **mode._asdict())
        if mode.training:
            self.keep_activity_penalties()
        return features

    def quantile_values(
        self, features: tf.Tensor, taus: tf.Tensor, noisy: bool | None = None
    ) -> tf.Tensor:
        """Maps features [batch, width] and taus [batch, n] to quantiles [batch, actions, n]."""
        count, noisy = taus.shape[1], self.resolve_mode(None, noisy).noisy
        features, embedding, hidden = self._narrowed(features) or (
            features,
            self.embedding,
            lambda gated: self.hidden(gated, noisy=noisy),
        )
        frequencies = math.pi * tf.range(1, self._cosines + 1, dtype=tf.float32)
        gates = embedding(tf.cos(tf.reshape(taus, [-1, 1]) * frequencies))  # [batch * n, width]
        width = features.shape[1] or tf.shape(features)[1]
        gated = tf.reshape(gates, [-1, count, width]) * tf.cast(features, gates.dtype)[:, None]
        outputs = self.head(hidden(tf.reshape(gated, [-1, width])), noisy=noisy)
        return tf.transpose(tf.reshape(outputs, [-1, count, self._actions]), [0, 2, 1])

    def _narrowed(self, features: tf.Tensor) -> tuple | None:
        after_relu = not self.torso.is_users and self.torso.activation == "relu"
        if after_relu and self.torso.ends_activated and type(self.hidden) is Dense:
            return without_silent_features(features, self.embedding, self.hidden)
        return None


class ImplicitQuantileNetwork(QuantileNetwork):
    """Maps an observation to its quantiles at `count` taus, as [batch, actions, count]."""

    def __init__(self, builder: Builder, actions: int, cosines: int, dueling: bool, count: int):
        super().__init__(builder, actions, cosines, dueling)
        self._count = count

    def call(self, observation: Observation, training: bool, noisy: bool) -> tf.Tensor:
        features = self.features(observation, training, noisy)
        return self.quantile_values(features, self.taus(features, self._count, noisy), noisy)

    def taus(self, features: tf.Tensor, count: int, noisy: bool | None = None) -> tf.Tensor:
        """Gives taus [batch, count], drawn uniformly in training, or else evenly spaced."""
        if self.resolve_mode(None, noisy).noisy:
            return noise.uniform([features.shape[0], count])
        return midpoint_taus(count, features)


class FQFNetwork(QuantileNetwork):
    """Maps an observation to its quantiles at the taus that one linear layer proposes."""

    def __init__(
        self,
        builder: Builder,
        actions: int,
        cosines: int,
        dueling: bool,
        count: int,
        max_fraction: float,
        initializer: InitializerName,
        gain: float,
    ) -> None:
        super().__init__(builder, actions, cosines, dueling)
        self._max_fraction = max_fraction
        plain = dataclasses.replace(builder.without_noise(), initializer=initializer)
        self.proposal = plain.output("proposal", count, gain)

    def call(self, observation: Observation, training: bool, noisy: bool) -> tf.Tensor:
        features = self.features(observation, training, noisy)
        return self.outputs(features, self.propose(features), noisy)

    def propose(self, features: tf.Tensor) -> Fractions:
        return propose(self.proposal(tf.stop_gradient(features)), self._max_fraction)

    def even_midpoints(self) -> tf.Tensor:
        """Gives the midpoints of evenly spaced fractions, where the proposal starts, as [1, N]."""
        return propose(tf.zeros([1, self.proposal.units]), self._max_fraction).midpoints

    def quantile_layers(self) -> list[keras.Layer]:
        """Gives every layer except the proposal."""
        return [self.torso, self.embedding, self.hidden, self.head]

    def outputs(
        self, features: tf.Tensor, fractions: Fractions, noisy: bool | None = None
    ) -> tf.Tensor:
        """Gives the quantiles at the midpoints, as [batch, actions, N].

        The result carries `fractions` as an attribute, so that `expectation(outputs)` takes one
        tensor, as in every other agent.
        """
        values = self.quantile_values(features, fractions.midpoints, noisy)
        values.fractions = fractions
        return values
