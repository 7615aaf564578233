"""A deterministic actor, and critics of its continuous actions."""

from dopa_ext.compute.backend import tf
from dopa_ext.networks.builder import Builder
from dopa_ext.networks.layers import Composite, Link
from dopa_ext.networks.torso import Observation, Torso


class Actor(Composite):
    """An observation to actions in [-1, 1]: [batch, dimensions]."""

    def __init__(self, builder: Builder, dimensions: int) -> None:
        super().__init__()
        self.torso = Torso(builder)
        self.head = builder.output("output", dimensions)

    def call(self, observation: Observation) -> tf.Tensor:
        return tf.tanh(self.head(self.torso(observation)))

    def links(self) -> list[Link]:
        return self.torso.links([self.head])


class Critics(Composite):
    """An observation and actions to each critic's values: a list of [batch]."""

    def __init__(self, builder: Builder, dimensions: int, count: int) -> None:
        super().__init__()
        names = [f"critic_{i}_" for i in range(count)]
        self.torsos = [Torso(builder, name, side_input=dimensions) for name in names]
        self.heads = [builder.output(f"{name}output", 1) for name in names]

    def call(self, observation: Observation, actions: tf.Tensor) -> list[tf.Tensor]:
        pairs = zip(self.torsos, self.heads, strict=True)
        return [head(torso(observation, actions))[:, 0] for torso, head in pairs]

    def links(self) -> list[Link]:
        pairs = zip(self.torsos, self.heads, strict=True)
        return [link for torso, head in pairs for link in torso.links([head])]
