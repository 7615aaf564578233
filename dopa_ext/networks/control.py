"""Actors, and critics of their continuous actions."""

import math

from dopa_ext.compute.backend import keras, tf
from dopa_ext.networks.builder import Builder
from dopa_ext.networks.layers import Bias, Named
from dopa_ext.networks.network import Network, Observation
from dopa_ext.networks.torso import Torso


class Actor(Network):
    """Maps an observation to actions in [-1, 1], as [batch, dimensions]."""

    def __init__(self, builder: Builder, dimensions: int) -> None:
        super().__init__()
        self.torso = Torso(builder)
        self.head = builder.output("output", dimensions)

    def call(self, observation: Observation, training: bool) -> tf.Tensor:
        return tf.tanh(self.head(self.torso(observation, training=training)))


class GaussianActor(Network):
    """Maps an observation to means, then log standard deviations: [batch, 2 * dimensions]."""

    def __init__(self, builder: Builder, dimensions: int) -> None:
        super().__init__()
        self.torso = Torso(builder)
        self.head = builder.output("output", 2 * dimensions)

    def call(self, observation: Observation, training: bool) -> tf.Tensor:
        return self.head(self.torso(observation, training=training))


class BoundedMeanActor(Network):
    """Gives a Gaussian's parameters: an `Actor`'s means, and state-independent log deviations."""

    def __init__(self, builder: Builder, dimensions: int) -> None:
        super().__init__()
        self.actor, self.log_std = Actor(builder, dimensions), Bias(dimensions, 0.0, "log_std")

    def call(self, observation: Observation, training: bool) -> tf.Tensor:
        means = self.actor(observation, training=training, noisy=False)
        log_std = tf.clip_by_value(self.log_std(tf.stop_gradient(means)), -20.0, 2.0)
        return tf.concat([means, log_std], axis=1)


class StateValue(Network):
    """Maps an observation to its value, as [batch]."""

    def __init__(self, builder: Builder) -> None:
        super().__init__()
        self.torso, self.head = Torso(builder, "value_"), builder.output("value", 1)

    def call(self, observation: Observation, training: bool) -> tf.Tensor:
        return tf.squeeze(self.head(self.torso(observation, training=training)), axis=1)


class Temperature(Named):
    """Holds the logarithm of the entropy's weight, so that a Learner can train it."""

    def __init__(self, initial: float) -> None:
        super().__init__(name="temperature")
        start = keras.initializers.Constant(math.log(initial))
        self.log_alpha = self.add_weight((), start, name="log_alpha")


class Critics(Network):
    """Maps an observation and actions to each critic's values, [batch] or [batch, atoms]."""

    def __init__(self, builder: Builder, count: int, atoms: int | None = None) -> None:
        super().__init__()
        self._atoms = atoms
        names = [f"critic_{i}_" for i in range(count)]
        self.torsos = [Torso(builder, name, side_input=True) for name in names]
        self.heads = [builder.output(f"{name}output", atoms or 1) for name in names]

    def call(self, observation: Observation, actions: tf.Tensor, training: bool) -> list[tf.Tensor]:
        pairs = zip(self.torsos, self.heads, strict=True)
        values = [head(torso(observation, actions, training=training)) for torso, head in pairs]
        return values if self._atoms else [tf.squeeze(each, axis=1) for each in values]
