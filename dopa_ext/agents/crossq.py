"""CrossQ: Bhatt et al. (2024), "Batch normalization in deep reinforcement learning for greater
sample efficiency and simplicity".
"""

import dataclasses

from dopa_ext.agents.bases.stochastic_policy import StochasticPolicyAgent
from dopa_ext.agents.registry import register_agent
from dopa_ext.compute.backend import tf
from dopa_ext.losses.td import td_loss
from dopa_ext.networks.builder import Builder
from dopa_ext.networks.renorm import BatchRenorm
from dopa_ext.replay.buffer import Batch


@register_agent("crossq")
class CrossQAgent(StochasticPolicyAgent):
    """CrossQ is SAC with batch renormalization before each dense layer, and no target networks.

    A subclass may override `loss`, `actor_loss` and `entropy_loss`.
    """

    actor_update_period = 3

    has_target_critics = False

    def loss(self, batch: Batch) -> tf.Tensor:
        """Gives the critics' loss of Bhatt et al. (2024), figure 2, as [batch].

        One pass serves both steps, so that the batch statistics are those of their mixture.
        """
        next_actions, log_probabilities = self.draw(batch.next_observation)
        now, later = (batch.observation, batch.action), (batch.next_observation, next_actions)
        both = tf.nest.map_structure(lambda *halves: tf.concat(halves, axis=0), now, later)
        values, next_values = tf.split(tf.stack(self.critics(*both)), 2, axis=1)  # [critics, batch]
        soft_values = tf.reduce_min(next_values, axis=0) - self.alpha * log_probabilities
        targets = self.reward_scale_factor * batch.reward + batch.discount * soft_values
        return tf.add_n([td_loss(q, targets) for q in tf.unstack(values)]) / 2

    def actor_loss(self, batch: Batch) -> tf.Tensor:
        """Gives SAC's actor loss (Haarnoja et al., 2018, eq. 9), as [batch].

        The critics use their running statistics here, and do not update them.
        """
        actions, log_probabilities = self.draw(batch.observation, training=True)
        values = tf.reduce_min(self.critics(batch.observation, actions, training=False), axis=0)
        return self.entropy_loss(log_probabilities) - values

    def builder(self) -> Builder:
        return dataclasses.replace(super().builder(), input_norm=BatchRenorm().layer)
