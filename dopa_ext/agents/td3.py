"""TD3: Fujimoto et al. (2018), "Addressing function approximation error in actor-critic methods".

Its third part, the delayed actor, is `actor_update_period`.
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
    """A subclass may override `target_actions`, `targets`, `loss` and `actor_loss`."""

    # The deviation of the noise on the target's actions.
    target_noise: Scheduled[NonNegative] = 0.2
    target_noise_clip: NonNegative = 0.5  # The bound on that noise.

    num_critics = 2

    def target_actions(self, observation: Observation) -> tf.Tensor:
        """Eq. 14: the target actor's, smoothed. [batch, dimensions]."""
        actions, limit = self.target(observation), self.target_noise_clip
        smoothing = tf.clip_by_value(self.target_noise * noise.normal(actions.shape), -limit, limit)
        return tf.clip_by_value(actions + smoothing, -1.0, 1.0)

    def targets(self, batch: Batch) -> tf.Tensor:
        """Eq. 10: from the lesser of the two target critics."""
        next_actions = self.target_actions(batch.next_observation)
        next_values = self.target_critics(batch.next_observation, next_actions)
        return batch.reward + batch.discount * tf.reduce_min(next_values, axis=0)

    def actor_loss(self, batch: Batch) -> tf.Tensor:
        """Algorithm 1: the actor climbs the first critic."""
        return -self.critics(batch.observation, self.model(batch.observation), training=False)[0]
