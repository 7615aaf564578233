"""QR-DQN: Dabney et al. (2018), "Distributional RL with quantile regression"."""

from dopa_ext.agents.bases.value_agent import ValueAgent
from dopa_ext.agents.registry import register_agent
from dopa_ext.compute.backend import keras, tf
from dopa_ext.core.hyperparameters import NonNegative
from dopa_ext.core.limits import Atoms
from dopa_ext.losses.quantile import midpoint_taus, quantile_loss
from dopa_ext.losses.td import take
from dopa_ext.networks.builder import Builder
from dopa_ext.networks.network import Observation
from dopa_ext.networks.value import QNetwork
from dopa_ext.replay.buffer import Batch


@register_agent("quantile")
class QuantileAgent(ValueAgent):
    """QR-DQN learns the return's quantiles at evenly spaced taus, by quantile regression.

    A subclass may override `loss`, `expectation`, `action_values` and `next_action`.
    """

    initializer = "variance_scaling"
    num_atoms: Atoms = 200  # The number of quantiles, N.
    kappa: NonNegative = 1.0  # The quantile Huber loss's threshold. 0 gives unbiased quantiles.

    def loss(self, batch: Batch) -> tf.Tensor:
        """Gives the quantile loss of Dabney et al. (2018), algorithm 1, as [batch]."""
        next_quantiles = self.target(batch.next_observation)  # [batch, actions, N]
        best = take(next_quantiles, self.next_action(batch, self.expectation(next_quantiles)))
        targets = batch.reward[:, None] + batch.discount[:, None] * best  # [batch, N]
        taus, quantiles = self.quantiles(batch.observation)
        return quantile_loss(take(quantiles, batch.action), taus, targets, self.kappa)

    def quantiles(self, observation: Observation) -> tuple[tf.Tensor, tf.Tensor]:
        quantiles = self.model(observation)
        return midpoint_taus(self.num_atoms, quantiles), quantiles

    def create_network(self, builder: Builder) -> keras.Layer:
        return QNetwork(builder, self.actions.count, self.num_atoms, self.dueling)
