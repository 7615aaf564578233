"""Rainbow: Hessel et al. (2018), "Combining improvements in deep reinforcement learning".

This file holds Rainbow's distributional part, C51. Its other five parts are options of every value
agent.
"""

from typing import Annotated, Literal

import numpy as np

from dopa_ext.agents.bases import support_check
from dopa_ext.agents.bases.value_agent import HuberThreshold, ValueAgent
from dopa_ext.agents.registry import register_agent
from dopa_ext.compute.backend import keras, tf
from dopa_ext.core.errors import ConfigError
from dopa_ext.core.hyperparameters import only_with, only_without
from dopa_ext.core.limits import Atoms
from dopa_ext.losses.categorical import cross_entropy, inverse_cdf, project
from dopa_ext.losses.quantile import midpoint_taus
from dopa_ext.losses.td import take, td_loss
from dopa_ext.networks.builder import Builder
from dopa_ext.networks.network import Observation
from dopa_ext.networks.value import QNetwork
from dopa_ext.replay.buffer import Batch

_IN_C51, _IN_THE_ABLATION = only_with("distributional"), only_without("distributional")


@register_agent("rainbow")
class RainbowAgent(ValueAgent):
    """Rainbow learns a categorical distribution of returns (C51), from prioritized replay.

    The networks give logits over `support`, [batch, actions, atoms].

    A subclass may override `loss`, `expectation`, `action_values` and `next_action`.
    """

    initializer = "variance_scaling"
    replay_scheme = "prioritized"
    num_atoms: Annotated[Atoms, _IN_C51] = 51  # How many returns the support has.
    vmax: Annotated[float, _IN_C51] = 10.0  # The largest return of the support.
    # The smallest return of the support. None is -vmax.
    vmin: Annotated[float | None, _IN_C51] = None
    distributional: bool = True  # False is the paper's ablation, which learns expected values.
    # The loss of a TD error, where `distributional` is False.
    loss_type: Annotated[Literal["mse", "huber"], _IN_THE_ABLATION] = "mse"
    # The error beyond which the Huber loss is linear.
    huber_threshold: Annotated[HuberThreshold, _IN_THE_ABLATION] = 1.0

    def loss(self, batch: Batch) -> tf.Tensor:
        """Gives the cross-entropy of Bellemare et al. (2017), algorithm 1, as [batch].

        Where `distributional` is False, it gives DQN's TD loss.
        """
        next_outputs = self.target(batch.next_observation)  # [batch, actions, atoms]
        best = take(next_outputs, self.next_action(batch, self.expectation(next_outputs)))
        outputs = take(self.model(batch.observation), batch.action)  # [batch, atoms]
        if not self.distributional:
            targets = batch.reward + batch.discount * best[:, 0]
            return td_loss(outputs[:, 0], targets, self.loss_type, self.huber_threshold)
        atoms = batch.reward[:, None] + batch.discount[:, None] * self.support  # [batch, atoms]
        probabilities = tf.nn.softmax(best)
        self._support_check.add(batch, atoms, probabilities)
        return cross_entropy(outputs, project(atoms, probabilities, self.support))

    def update(self, batch: Batch) -> np.ndarray:
        losses = super().update(batch)
        if self.updates % support_check.PERIOD == 0:
            self._support_check.check(type(self).__name__, self.replay.storage.fields["reward"])
        return losses

    def expectation(self, outputs: tf.Tensor) -> tf.Tensor:
        if not self.distributional:
            return super().expectation(outputs)
        return tf.reduce_sum(tf.nn.softmax(outputs) * self.support, axis=-1)

    def quantiles(self, observation: Observation) -> tuple[tf.Tensor, tf.Tensor]:
        if not self.distributional:
            return super().quantiles(observation)
        probabilities = tf.nn.softmax(self.model(observation))
        taus = midpoint_taus(self.num_atoms, probabilities)
        return taus, inverse_cdf(probabilities, self.support, taus[0])

    def build(self) -> None:
        vmin = -self.vmax if self.vmin is None else self.vmin
        if self.distributional and (self.num_atoms < 2 or vmin >= self.vmax):
            raise ConfigError(
                f"{type(self).__name__} has {self.num_atoms} atom(s) from {vmin} to {self.vmax}. "
                "Give num_atoms of 2 or more, and vmin below vmax."
            )
        self.support = tf.constant(np.linspace(vmin, self.vmax, self.num_atoms), tf.float32)
        super().build()
        self._support_check = support_check.SupportCheck(vmin, self.vmax)
        self.parts["support_check"] = self._support_check

    def create_network(self, builder: Builder) -> keras.Layer:
        atoms = self.num_atoms if self.distributional else 1
        return QNetwork(builder, self.actions.count, atoms, self.dueling)
