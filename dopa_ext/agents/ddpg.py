"""DDPG: Lillicrap et al. (2016), "Continuous control with deep reinforcement learning"."""

from dopa_ext.agents.bases.actor_critic import DeterministicPolicyAgent
from dopa_ext.agents.registry import register_agent
from dopa_ext.compute.backend import tf
from dopa_ext.replay.buffer import Batch


@register_agent("ddpg")
class DDPGAgent(DeterministicPolicyAgent):
    """DDPG trains a deterministic actor to maximise one critic, for continuous actions.

    A subclass may override `targets`, `loss` and `actor_loss`.
    """

    def targets(self, batch: Batch) -> tf.Tensor:
        """Gives the critic's targets of Lillicrap et al. (2016), eq. 5, as [batch]."""
        next_actions = self.target(batch.next_observation)  # [batch, dimensions]
        (next_values,) = self.target_critics(batch.next_observation, next_actions)
        return batch.reward + batch.discount * next_values

    def actor_loss(self, batch: Batch) -> tf.Tensor:
        """Gives minus the critic's value (Lillicrap et al., 2016, eq. 6), as [batch]."""
        return -self.critics(batch.observation, self.model(batch.observation), training=False)[0]
