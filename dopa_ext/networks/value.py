"""Networks that give each action a value, or several numbers that describe its return."""

from dopa_ext.compute.backend import tf
from dopa_ext.core.specs import MEMORY
from dopa_ext.networks.builder import Builder
from dopa_ext.networks.layers import Affine, Composite, Link
from dopa_ext.networks.recurrent import Recurrent, RecurrentCore
from dopa_ext.networks.torso import Observation, Torso


class ValueHead(Composite):
    """[rows, features] to [rows, actions, atoms]. Dueling is Wang et al. (2016), eq. 9."""

    def __init__(self, builder: Builder, actions: int, atoms: int, dueling: bool) -> None:
        super().__init__()
        self._shape = (-1, actions, atoms)
        self.advantage = builder.output("output", actions * atoms)
        self.value = builder.output("state_value", atoms) if dueling else None

    @property
    def readers(self) -> list[Affine]:
        return [self.advantage] if self.value is None else [self.advantage, self.value]

    def call(self, features: tf.Tensor) -> tf.Tensor:
        outputs = tf.reshape(self.advantage(features), self._shape)
        if self.value is None:
            return outputs
        centred = outputs - tf.reduce_mean(outputs, axis=1, keepdims=True)
        return self.value(features)[:, None] + centred


class QNetwork(Composite):
    """An observation to [batch, actions, atoms]."""

    def __init__(self, builder: Builder, actions: int, atoms: int, dueling: bool) -> None:
        super().__init__()
        self.torso = Torso(builder)
        self.head = ValueHead(builder, actions, atoms, dueling)

    def call(self, observation: Observation) -> tf.Tensor:
        return self.head(self.torso(observation))

    def links(self) -> list[Link]:
        return self.torso.links(self.head.readers)


class RecurrentQNetwork(Composite):
    """An observation and its MEMORY to [batch, actions, 1] and the next memory."""

    def __init__(self, builder: Builder, core: RecurrentCore, actions: int, dueling: bool) -> None:
        super().__init__()
        self.torso = Torso(builder)
        self.recurrent = Recurrent(builder, core)
        self.head = ValueHead(builder, actions, 1, dueling)

    def call(
        self, inputs: Observation, ended: tf.Tensor | None = None
    ) -> tuple[tf.Tensor, tf.Tensor]:
        features, memory = self.recurrent(self.torso(inputs), inputs[MEMORY], ended)
        return self.head(features), memory

    def links(self) -> list[Link]:
        return self.torso.links([self.recurrent.from_input[0]])
