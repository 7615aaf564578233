"""DQN: Mnih et al. (2015), "Human-level control through deep reinforcement learning"."""

from typing import Literal

from dopa_ext.agents.bases.value_agent import ValueAgent
from dopa_ext.agents.registry import register_agent
from dopa_ext.compute.backend import tf
from dopa_ext.losses.td import take, td_loss
from dopa_ext.replay.buffer import Batch


@register_agent("dqn")
class DQNAgent(ValueAgent):
    loss_type: Literal["mse", "huber"] = "mse"

    def loss(self, batch: Batch) -> tf.Tensor:
        next_values = self.expectation(self.target(batch.next_observation))  # [batch, actions]
        next_value = take(next_values, self.next_action(batch, next_values))  # [batch]
        value = take(self.action_values(batch.observation), batch.action)  # [batch]
        return td_loss(value, batch.reward + batch.discount * next_value, self.loss_type)
