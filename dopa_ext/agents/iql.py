"""IQL: Kostrikov et al. (2022), "Offline reinforcement learning with implicit Q-learning"."""

from typing import Any

import numpy as np

from dopa_ext.agents.bases.actor_critic import ActorCriticAgent
from dopa_ext.agents.bases.offline import OfflineAgent
from dopa_ext.agents.registry import register_agent
from dopa_ext.compute.backend import keras, tf
from dopa_ext.core.hyperparameters import NonNegative, Positive, Proportion
from dopa_ext.core.specs import Arrays
from dopa_ext.losses.offline import expectile_loss
from dopa_ext.losses.shapes import batch_mean
from dopa_ext.networks.builder import Builder
from dopa_ext.networks.control import BoundedMeanActor, StateValue
from dopa_ext.networks.distributions import Gaussian
from dopa_ext.networks.network import Observation
from dopa_ext.replay.buffer import Batch


@register_agent("iql")
class IQLAgent(OfflineAgent, ActorCriticAgent):
    """IQL learns from a data set without ever asking a critic about an action outside the data.

    `value` is the network of state values, and gives [batch].

    A subclass may override `value_loss`, `targets`, `loss` and `actor_loss`.
    """

    actor_update_period = 1
    # The expectile of the critics' values over the data's actions that `value` learns. 1 is their
    # maximum.
    expectile: Proportion = 0.7
    # The paper's beta: how strongly the actor prefers actions of high advantage. 0 is behaviour
    # cloning.
    inverse_temperature: NonNegative = 3.0
    max_weight: Positive = 100.0  # Bounds an action's weight in the actor's loss.

    num_critics = 2

    def advantages(self, batch: Batch, training: bool) -> tf.Tensor:
        """Gives the smaller of the target critics' values minus the state's value, as [batch]."""
        values = tf.reduce_min(self.target_critics(batch.observation, batch.action), axis=0)
        return tf.stop_gradient(values) - self.value(batch.observation, training=training)

    def value_loss(self, batch: Batch) -> tf.Tensor:
        """Gives the expectile loss of Kostrikov et al. (2022), eq. 5, as [batch]."""
        return expectile_loss(self.advantages(batch, training=True), self.expectile)

    def targets(self, batch: Batch) -> tf.Tensor:
        """Gives the critics' targets of Kostrikov et al. (2022), eq. 6, as [batch]."""
        return batch.reward + batch.discount * self.value(batch.next_observation, training=False)

    def actor_loss(self, batch: Batch) -> tf.Tensor:
        """Gives the advantage-weighted cloning loss of Kostrikov et al. (2022), eq. 7: [batch]."""
        weights = tf.exp(self.inverse_temperature * self.advantages(batch, training=False))
        log_probabilities = Gaussian(self.model(batch.observation)).log_probability(batch.action)
        return -tf.stop_gradient(tf.minimum(weights, self.max_weight)) * log_probabilities

    def learn(self, batch: Batch) -> tf.Tensor:
        """Trains the state's value, and then the critics (Kostrikov et al., 2022, algorithm 1)."""
        with tf.GradientTape() as tape:
            loss = batch_mean(self.value_loss(batch), batch.weight.shape[0])
        self.value_learner.minimize(tape, loss)
        self.report({"value_loss": loss})
        return super().learn(batch)

    def choose(self, inputs: Arrays, rng: np.random.Generator, training: bool) -> Arrays:
        return self.compiled_greedy(inputs)

    def greedy(self, inputs: Observation) -> dict[str, tf.Tensor]:
        return {"action": Gaussian(self.model(inputs)).mode()}

    def create_network(self, builder: Builder) -> keras.Layer:
        return BoundedMeanActor(builder, self.actions.dimensions)

    def build_learners(self) -> None:
        super().build_learners()
        self.value = self.build_network(StateValue)
        self.value_learner = self.new_learner("value", self.value)

    def recycled_networks(self) -> list[keras.Layer]:
        return [*super().recycled_networks(), self.value]

    def probe(self, inputs: Observation, actions: tf.Tensor) -> Any:
        return super().probe(inputs, actions), self.value(inputs)
