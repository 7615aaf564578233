"""Networks that give the return's quantile at any level."""

import dataclasses
import math

from dopa_ext.compute.backend import tf
from dopa_ext.losses.fractions import Fractions, propose
from dopa_ext.networks.builder import Builder
from dopa_ext.networks.layers import Affine, Composite, Dense, Link
from dopa_ext.networks.sparsity import Layer, live_units, skipping_pays, with_inputs, with_units
from dopa_ext.networks.torso import Observation, Torso
from dopa_ext.networks.value import ValueHead

_PROPOSAL_GAIN = 0.01  # So that the fractions start evenly spaced in every state.


class ImplicitQuantileNetwork(Composite):
    """Dabney et al. (2018), eq. 4: a cosine embedding of the level gates the torso's features."""

    def __init__(self, builder: Builder, actions: int, cosines: int, dueling: bool) -> None:
        super().__init__()
        self._actions, self._cosines = actions, cosines
        self.torso = Torso(builder, leave_last=True)
        self.embedding = builder.without_noise().dense("embedding", self.torso.width, "relu")
        self.hidden = builder.dense("head", self.torso.head_size, self.torso.activation)
        self.head = ValueHead(builder, actions, 1, dueling)

    def call(self, observation: Observation) -> tf.Tensor:
        """The median, [batch, actions, 1]."""
        features = self.torso(observation)
        return self.at(features, tf.fill([tf.shape(features)[0], 1], 0.5))

    def at(self, features: tf.Tensor, levels: tf.Tensor) -> tf.Tensor:
        """The torso's features [batch, width] and levels [batch, n] to [batch, actions, n]."""
        count = levels.shape[1]
        frequencies = math.pi * tf.range(1, self._cosines + 1, dtype=tf.float32)
        cosines = tf.cos(tf.reshape(levels, [-1, 1]) * frequencies)
        embedding: Layer = self.embedding
        hidden: Layer = self.hidden
        if self._skips_silent_features():
            live = live_units(features)
            features = tf.gather(features, live, axis=1)
            embedding, hidden = with_units(self.embedding, live), with_inputs(self.hidden, live)
        gates, width = embedding(cosines), features.shape[1] or tf.shape(features)[1]
        gated = tf.reshape(gates, [-1, count, width]) * tf.cast(features, gates.dtype)[:, None]
        outputs = self.head(hidden(tf.reshape(gated, [-1, width])))
        return tf.transpose(tf.reshape(outputs, [-1, count, self._actions]), [0, 2, 1])

    def links(self, *other_readers: Affine) -> list[Link]:
        return [
            *self.torso.links([self.hidden, *other_readers]),
            Link(self.embedding, [self.hidden]),
            Link(self.hidden, self.head.readers),
        ]

    def _skips_silent_features(self) -> bool:
        plain = self.torso.own_layer is None and type(self.hidden) is Dense
        return plain and self.torso.activation == "relu" and skipping_pays(self.torso.width)


class FQFNetwork(Composite):
    """A quantile network, and one linear layer that proposes the levels to evaluate it at."""

    def __init__(
        self, builder: Builder, quantiles: ImplicitQuantileNetwork, count: int, largest: float
    ) -> None:
        super().__init__()
        self.quantiles, self._largest = quantiles, largest
        glorot = dataclasses.replace(builder.without_noise(), initializer="glorot")
        self.proposal = glorot.output("proposal", count, _PROPOSAL_GAIN)

    def call(self, observation: Observation) -> tuple[Fractions, tf.Tensor]:
        """The fractions, and the quantiles at their midpoints [batch, actions, N]."""
        features = self.quantiles.torso(observation)
        fractions = self.propose(features)
        return fractions, self.quantiles.at(features, fractions.midpoints)

    def propose(self, features: tf.Tensor) -> Fractions:
        return propose(self.proposal(tf.stop_gradient(features)), self._largest)

    def links(self) -> list[Link]:
        return self.quantiles.links(self.proposal)
