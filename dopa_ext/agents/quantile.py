"""QR-DQN: Dabney et al. (2018), "Distributional RL with quantile regression"."""

from dopa_ext.agents.dqn import DQNAgent
from dopa_ext.agents.registry import register_agent
from dopa_ext.compute.backend import keras, tf
from dopa_ext.core.hyperparameters import Count, NonNegative
from dopa_ext.losses.quantile import midpoint_levels, quantile_loss
from dopa_ext.losses.td import take
from dopa_ext.networks.builder import Builder, InitializerName
from dopa_ext.networks.torso import Observation
from dopa_ext.networks.value import QNetwork
from dopa_ext.replay.buffer import Batch


@register_agent("quantile")
class QuantileAgent(DQNAgent):
    initializer: InitializerName = "variance_scaling"
    num_atoms: Count = 200
    kappa: NonNegative = 1.0

    def create_network(self, builder: Builder) -> keras.Layer:
        return QNetwork(builder, self.actions.count, self.num_atoms, self.dueling)

    def quantiles(self, inputs: Observation) -> tuple[tf.Tensor, tf.Tensor]:
        values = self.model(inputs)
        return midpoint_levels(self.num_atoms, values), values

    def loss(self, batch: Batch) -> tf.Tensor:
        next_values = self.target(batch.next_observation)  # [batch, actions, atoms]
        best = take(next_values, self.next_action(batch, self.expectation(next_values)))
        targets = batch.reward[:, None] + batch.discount[:, None] * best  # [batch, atoms]
        levels, values = self.quantiles(batch.observation)
        return quantile_loss(take(values, batch.action), levels, targets, self.kappa)

    def unused(self) -> dict[str, str | None]:
        return {**super().unused(), "loss_type": None}
