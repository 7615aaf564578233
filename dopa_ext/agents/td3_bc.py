"""TD3+BC: Fujimoto and Gu (2021), "A minimalist approach to offline reinforcement learning"."""

from dopa_ext.agents.bases.offline import OfflineAgent
from dopa_ext.agents.registry import register_agent
from dopa_ext.agents.td3 import TD3Agent
from dopa_ext.compute.backend import tf
from dopa_ext.core.hyperparameters import NonNegative
from dopa_ext.core.schedules import Scheduled
from dopa_ext.replay.buffer import Batch


@register_agent("td3_bc")
class TD3BCAgent(OfflineAgent, TD3Agent):
    """TD3+BC is TD3 on a data set, with a cloning term that keeps the actor near the data.

    A subclass may override `target_actions`, `targets`, `loss` and `actor_loss`.
    """

    # Weighs the critic's value against the cloning term. 0 is behaviour cloning.
    alpha: Scheduled[NonNegative] = 2.5

    def actor_loss(self, batch: Batch) -> tf.Tensor:
        """Gives the actor's loss of Fujimoto and Gu (2021), eqs. 3 and 5, as [batch].

        Dividing by the values' mean size makes `alpha` suit any scale of rewards.
        """
        actions = self.model(batch.observation)  # [batch, dimensions]
        values = self.critics(batch.observation, actions, training=False)[0]  # [batch]
        weight = self.alpha / tf.stop_gradient(tf.reduce_mean(tf.abs(values)) + 1e-12)
        return tf.reduce_mean(tf.square(actions - batch.action), axis=1) - weight * values
