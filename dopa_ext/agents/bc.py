"""Behaviour cloning: Pomerleau (1991), "Efficient training of artificial neural networks for
autonomous navigation".
"""

from typing import Annotated

import numpy as np

from dopa_ext.agents.bases.action_spaces import check_bounded_actions, check_joint_actions
from dopa_ext.agents.bases.offline import OfflineAgent
from dopa_ext.agents.registry import register_agent
from dopa_ext.compute.backend import keras, tf
from dopa_ext.core.hyperparameters import Idle, Proportion
from dopa_ext.core.limits import Span
from dopa_ext.core.specs import Arrays
from dopa_ext.losses.offline import conservative_loss
from dopa_ext.losses.shapes import one_for_each_sample
from dopa_ext.losses.td import best_action, only_legal
from dopa_ext.networks.builder import Builder
from dopa_ext.networks.control import Actor
from dopa_ext.networks.network import Observation
from dopa_ext.networks.value import QNetwork
from dopa_ext.replay.buffer import Batch


@register_agent("bc")
class BCAgent(OfflineAgent):
    """Behaviour cloning learns to predict the actions of a data set, and ignores its rewards.

    `model` gives logits [batch, actions, 1], or actions [batch, dimensions]. A subclass may
    override `loss`.
    """

    initializer = "fan_in"
    gamma: Annotated[Proportion, Idle(None)] = 0.99  # Cloning has no use for a discount.
    update_horizon: Annotated[Span, Idle(None)] = 1  # Cloning has no use for a return.

    def loss(self, batch: Batch) -> tf.Tensor:
        """Gives the cross-entropy, or the squared error's mean over the dimensions, as [batch]."""
        outputs = self.model(batch.observation)
        if self.actions.discrete:  # On logits, CQL's term is the cross-entropy.
            return conservative_loss(only_legal(outputs[..., 0], batch.observation), batch.action)
        return tf.reduce_mean(tf.square(outputs - batch.action), axis=1)

    def learn(self, batch: Batch) -> tf.Tensor:
        with tf.GradientTape() as tape:
            losses = one_for_each_sample(self.loss(batch), batch.weight.shape[0])
            loss = tf.reduce_mean(losses)
        self.learner.minimize(tape, loss)
        self.report({"loss": loss})
        return losses

    def choose(self, inputs: Arrays, rng: np.random.Generator, training: bool) -> Arrays:
        return self.compiled_greedy(inputs)

    def greedy(self, inputs: Observation) -> dict[str, tf.Tensor]:
        outputs = self.model(inputs)
        return {
            "action": best_action(outputs[..., 0], inputs) if self.actions.discrete else outputs
        }

    def create_network(self, builder: Builder) -> keras.Layer:
        if self.actions.discrete:
            check_joint_actions(self)
            return QNetwork(builder, self.actions.count, 1, dueling=False)
        check_bounded_actions(self)
        return Actor(builder, self.actions.dimensions)
