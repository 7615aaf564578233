"""A deterministic actor, and critics of its continuous actions."""

from dopa_ext.compute.backend import tf
from dopa_ext.networks.builder import Builder
from dopa_ext.networks.network import Network, Observation
from dopa_ext.networks.torso import Torso


class Actor(Network):
    """An observation to actions in [-1, 1]: [batch, dimensions]."""

    def __init__(self, builder: Builder, dimensions: int) -> None:
        super().__init__()
        self.torso = Torso(builder)
        self.head = builder.output("output", dimensions)

    def call(self, observation: Observation, training: bool) -> tf.Tensor:
        return tf.tanh(self.head(self.torso(observation, training=training)))


class Critics(Network):
    """An observation and actions to each critic's values: a list of [batch]."""

    def __init__(self, builder: Builder, count: int) -> None:
        super().__init__()
        names = [f"critic_{i}_" for i in range(count)]
        self.torsos = [Torso(builder, name, side_input=True) for name in names]
        self.heads = [builder.output(f"{name}output", 1) for name in names]

    def call(self, observation: Observation, actions: tf.Tensor, training: bool) -> list[tf.Tensor]:
        pairs = zip(self.torsos, self.heads, strict=True)
        return [head(torso(observation, actions, training=training))[:, 0] for torso, head in pairs]
