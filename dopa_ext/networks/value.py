"""Networks that give each action a value, or several numbers that describe its return."""

import dataclasses

from dopa_ext.compute.backend import tf
from dopa_ext.core.specs import ENDED, MEMORY
from dopa_ext.networks.builder import Builder
from dopa_ext.networks.layers import Composite
from dopa_ext.networks.network import Network, Observation
from dopa_ext.networks.recurrent import Recurrent, RecurrentCore
from dopa_ext.networks.torso import Torso


class ValueHead(Composite):
    """Maps [rows, features] to [rows, actions, atoms]. Dueling is Wang et al. (2016), eq. 9."""

    def __init__(self, builder: Builder, actions: int, atoms: int, dueling: bool) -> None:
        super().__init__()
        self._shape = (-1, actions, atoms)
        self.advantage = builder.output("output", actions * atoms)
        self.value = builder.output("state_value", atoms) if dueling else None

    def call(self, features: tf.Tensor, noisy: bool = False) -> tf.Tensor:
        outputs = tf.reshape(self.advantage(features, noisy=noisy), self._shape)
        if self.value is None:
            return outputs
        centred = outputs - tf.reduce_mean(outputs, axis=1, keepdims=True)
        return self.value(features, noisy=noisy)[:, None] + centred


class QNetwork(Network):
    """Maps an observation to [batch, actions, atoms]."""

    def __init__(self, builder: Builder, actions: int, atoms: int, dueling: bool) -> None:
        super().__init__()
        self.torso = Torso(builder)
        builder = dataclasses.replace(builder, use_bias=self.torso.values_have_bias)
        self.head = ValueHead(builder, actions, atoms, dueling)

    def call(self, observation: Observation, training: bool, noisy: bool) -> tf.Tensor:
        return self.head(self.torso(observation, training=training, noisy=noisy), noisy=noisy)


class RecurrentQNetwork(Network):
    """Maps an observation, its MEMORY and any ENDED to [rows, actions, 1] and the next memory."""

    def __init__(self, builder: Builder, core: RecurrentCore, actions: int, dueling: bool) -> None:
        super().__init__()
        self.torso = Torso(builder)
        self.recurrent = Recurrent(builder, core)
        self.head = ValueHead(builder, actions, 1, dueling)

    def call(self, inputs: Observation, training: bool, noisy: bool) -> tuple[tf.Tensor, tf.Tensor]:
        features = self.torso(inputs, training=training, noisy=noisy)
        features, memory = self.recurrent(features, inputs[MEMORY], inputs.get(ENDED))
        return self.head(features, noisy=noisy), memory
