"""DQN: Mnih et al. (2015), "Human-level control through deep reinforcement learning"."""

from typing import Literal

from dopa_ext.agents.bases.value_agent import HuberThreshold, ValueAgent
from dopa_ext.agents.registry import register_agent
from dopa_ext.compute.backend import tf
from dopa_ext.losses.td import take, td_loss
from dopa_ext.replay.buffer import Batch


@register_agent("dqn")
class DQNAgent(ValueAgent):
    """DQN learns action values from replayed transitions, and bootstraps from a target network.

    A subclass may override `loss`, `expectation`, `action_values` and `next_action`.
    """

    loss_type: Literal["mse", "huber"] = "mse"  # The loss of a TD error.
    huber_threshold: HuberThreshold = 1.0  # The error beyond which the Huber loss is linear.

    def loss(self, batch: Batch) -> tf.Tensor:
        """Gives the TD loss of Mnih et al. (2015), algorithm 1, as [batch]."""
        next_values = self.expectation(self.target(batch.next_observation))  # [batch, actions]
        next_value = take(next_values, self.next_action(batch, next_values))  # [batch]
        targets = batch.reward + batch.discount * next_value
        values = take(self.action_values(batch.observation), batch.action)  # [batch]
        return td_loss(values, targets, self.loss_type, self.huber_threshold)
