"""TQC: Kuznetsov et al. (2020), "Controlling overestimation bias with truncated mixture of
continuous distributional quantile critics".
"""

from dopa_ext.agents.bases.stochastic_policy import StochasticPolicyAgent
from dopa_ext.agents.registry import register_agent
from dopa_ext.compute.backend import keras, tf
from dopa_ext.core.errors import ConfigError
from dopa_ext.core.hyperparameters import Natural, NonNegative
from dopa_ext.core.limits import Atoms
from dopa_ext.losses.quantile import midpoint_taus, quantile_loss
from dopa_ext.networks.builder import Builder
from dopa_ext.networks.control import Critics
from dopa_ext.replay.buffer import Batch


@register_agent("tqc")
class TQCAgent(StochasticPolicyAgent):
    """TQC is SAC with quantile critics, whose targets drop the highest of the pooled atoms.

    Each critic gives [batch, atoms].

    A subclass may override `targets`, `loss`, `actor_loss` and `entropy_loss`.
    """

    num_atoms: Atoms = 25  # The number of quantiles that each critic predicts.
    # The pooled target drops its highest atoms: this many for each critic.
    dropped_atoms: Natural = 2
    kappa: NonNegative = 1.0  # The error beyond which the Huber loss is linear.

    def targets(self, batch: Batch) -> tf.Tensor:
        """Gives the target atoms of Kuznetsov et al. (2020), eqs. 10 and 11, as [batch, kept].

        Only the lowest of all critics' atoms are kept.
        """
        actions, log_probabilities = self.draw(batch.next_observation)
        pooled = tf.concat(self.target_critics(batch.next_observation, actions), axis=1)
        kept = tf.sort(pooled, axis=1)[
            :, : self.num_critics * (self.num_atoms - self.dropped_atoms)
        ]
        soft_atoms = kept - self.alpha * log_probabilities[:, None]
        rewards = self.reward_scale_factor * batch.reward
        return rewards[:, None] + batch.discount[:, None] * soft_atoms

    def loss(self, batch: Batch) -> tf.Tensor:
        """Gives the quantile loss of Kuznetsov et al. (2020), eq. 14, as [batch].

        The loss is averaged over the critics.
        """
        atoms = tf.concat(self.critics(batch.observation, batch.action), axis=1)
        taus = tf.tile(midpoint_taus(self.num_atoms, atoms), [1, self.num_critics])
        return quantile_loss(atoms, taus, self.targets(batch), self.kappa) / atoms.shape[1]

    def actor_loss(self, batch: Batch) -> tf.Tensor:
        """Gives the actor's loss of Kuznetsov et al. (2020), eq. 15, as [batch].

        The actor maximises its entropy and the mean of all atoms, with none dropped.
        """
        actions, log_probabilities = self.draw(batch.observation, training=True)
        atoms = tf.concat(self.critics(batch.observation, actions, training=False), axis=1)
        return self.entropy_loss(log_probabilities) - tf.reduce_mean(atoms, axis=1)

    def create_critics(self, builder: Builder) -> keras.Layer:
        if self.dropped_atoms >= self.num_atoms:
            raise ConfigError(
                f"{type(self).__name__}.dropped_atoms = {self.dropped_atoms} leaves none of its "
                f"{self.num_atoms} atoms. Drop fewer than num_atoms."
            )
        return Critics(self.for_critics(builder), self.num_critics, self.num_atoms)
