"""Rainbow: Hessel et al. (2018), "Combining improvements in deep reinforcement learning".

This file is its distributional part, C51. The other five are options of every value agent.
"""

from typing import Literal

import numpy as np

from dopa_ext.agents.dqn import DQNAgent
from dopa_ext.agents.registry import register_agent
from dopa_ext.compute.backend import keras, tf
from dopa_ext.core.errors import ConfigError
from dopa_ext.core.hyperparameters import Count
from dopa_ext.losses.categorical import cross_entropy, inverse_cdf, project
from dopa_ext.losses.quantile import midpoint_levels
from dopa_ext.losses.td import take
from dopa_ext.networks.builder import Builder, InitializerName
from dopa_ext.networks.torso import Observation
from dopa_ext.networks.value import QNetwork
from dopa_ext.replay.buffer import Batch


@register_agent("rainbow")
class RainbowAgent(DQNAgent):
    initializer: InitializerName = "variance_scaling"
    replay_scheme: Literal["uniform", "prioritized"] = "prioritized"
    distributional: bool = True
    num_atoms: Count = 51
    vmax: float = 10.0
    vmin: float | None = None  # None is -vmax.

    def build(self) -> None:
        vmin = -self.vmax if self.vmin is None else self.vmin
        if self.num_atoms < 2 or vmin >= self.vmax:
            raise ConfigError(
                f"{type(self).__name__} has {self.num_atoms} atom(s) from {vmin} to {self.vmax}. "
                "Give num_atoms of 2 or more, and vmin below vmax."
            )
        self.support = tf.constant(np.linspace(vmin, self.vmax, self.num_atoms), tf.float32)
        super().build()

    def create_network(self, builder: Builder) -> keras.Layer:
        atoms = self.num_atoms if self.distributional else 1
        return QNetwork(builder, self.actions.count, atoms, self.dueling)

    def expectation(self, outputs: tf.Tensor) -> tf.Tensor:
        if not self.distributional:
            return super().expectation(outputs)
        return tf.reduce_sum(tf.nn.softmax(outputs) * self.support, axis=-1)

    def loss(self, batch: Batch) -> tf.Tensor:
        if not self.distributional:
            return super().loss(batch)
        next_logits = self.target(batch.next_observation)  # [batch, actions, atoms]
        next_action = self.next_action(batch, self.expectation(next_logits))
        atoms = batch.reward[:, None] + batch.discount[:, None] * self.support  # [batch, atoms]
        targets = project(atoms, tf.nn.softmax(take(next_logits, next_action)), self.support)
        return cross_entropy(take(self.model(batch.observation), batch.action), targets)

    def quantiles(self, inputs: Observation) -> tuple[tf.Tensor, tf.Tensor]:
        if not self.distributional:
            return super().quantiles(inputs)
        probabilities = tf.nn.softmax(self.model(inputs))
        levels = midpoint_levels(self.num_atoms, probabilities)
        return levels, inverse_cdf(probabilities, self.support, levels[0])

    def unused(self) -> dict[str, str | None]:
        idle = ["loss_type"] if self.distributional else ["num_atoms", "vmin", "vmax"]
        return {**super().unused(), **dict.fromkeys(idle, "distributional")}
