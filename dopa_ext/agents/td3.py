"""TD3: Fujimoto et al. (2018), "Addressing function approximation error in actor-critic methods".

This file holds the twin critics and the target smoothing. `actor_update_period` delays the actor.
"""

from dopa_ext.agents.bases.actor_critic import DeterministicPolicyAgent
from dopa_ext.agents.registry import register_agent
from dopa_ext.compute import noise
from dopa_ext.compute.backend import tf
from dopa_ext.core.hyperparameters import NonNegative
from dopa_ext.core.schedules import Scheduled
from dopa_ext.networks.network import Observation
from dopa_ext.replay.buffer import Batch


@register_agent("td3")
class TD3Agent(DeterministicPolicyAgent):
    """TD3 is DDPG with two critics, smoothed target actions and delayed updates of the actor.

    A subclass may override `target_actions`, `targets`, `loss` and `actor_loss`.
    """

    # The deviation of the noise on the target's actions.
    target_noise: Scheduled[NonNegative] = 0.2
    target_noise_clip: NonNegative = 0.5  # The bound on the noise on the target's actions.

    num_critics = 2

    def target_actions(self, observation: Observation) -> tf.Tensor:
        """Gives the target actor's actions plus clipped noise, as [batch, dimensions].

        This is the target policy smoothing of Fujimoto et al. (2018), eq. 14.
        """
        actions, limit = self.target(observation), self.target_noise_clip
        smoothing = tf.clip_by_value(self.target_noise * noise.normal(actions.shape), -limit, limit)
        return tf.clip_by_value(actions + smoothing, -1.0, 1.0)

    def targets(self, batch: Batch) -> tf.Tensor:
        """Gives the clipped double-Q targets of Fujimoto et al. (2018), eq. 10, as [batch]."""
        next_actions = self.target_actions(batch.next_observation)
        next_values = self.target_critics(batch.next_observation, next_actions)
        return batch.reward + batch.discount * tf.reduce_min(next_values, axis=0)

    def actor_loss(self, batch: Batch) -> tf.Tensor:
        """Gives minus the first critic's value (Fujimoto et al., 2018, algorithm 1): [batch]."""
        return -self.critics(batch.observation, self.model(batch.observation), training=False)[0]
