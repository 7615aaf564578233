"""Munchausen DQN (Vieillard et al., 2020, eq. 2): a new loss."""

import tensorflow as tf

import dopa_ext
from dopa_ext import losses


@dopa_ext.register_agent("munchausen_dqn")
class MunchausenDQNAgent(dopa_ext.ValueAgent):
    temperature: float = 0.03  # This is the temperature of the softmax policy.
    alpha: float = 0.9  # This weighs the log-policy that is added to the reward.

    def loss(self, batch):
        now, later = (
            losses.only_legal(self.expectation(self.target(observation)), observation)
            for observation in (batch.observation, batch.next_observation)
        )
        bonus = self.alpha * losses.munchausen_bonus(now, batch.action, self.temperature)
        soft_value = self.temperature * tf.reduce_logsumexp(later / self.temperature, axis=1)
        targets = batch.reward + bonus + batch.discount * soft_value
        values = losses.take(self.action_values(batch.observation), batch.action)
        return losses.td_loss(values, targets, "huber")

    def unused(self):
        """The soft target chooses no action, so a binding of `double_dqn` is refused."""
        return {**super().unused(), "double_dqn": None}
