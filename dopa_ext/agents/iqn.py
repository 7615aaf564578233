"""IQN: Dabney et al. (2018), "Implicit quantile networks for distributional RL"."""

from dopa_ext.agents.dqn import DQNAgent
from dopa_ext.agents.registry import register_agent
from dopa_ext.compute import noise
from dopa_ext.compute.backend import keras, tf
from dopa_ext.core.errors import ConfigError
from dopa_ext.core.hyperparameters import Count, NonNegative, Positive, Proportion
from dopa_ext.losses.quantile import (
    midpoint_levels,
    munchausen_bonus,
    quantile_loss,
    soft_quantiles,
)
from dopa_ext.losses.td import only_legal, take
from dopa_ext.networks.builder import Builder, InitializerName
from dopa_ext.networks.quantile import ImplicitQuantileNetwork
from dopa_ext.networks.torso import Observation
from dopa_ext.replay.buffer import Batch


@register_agent("implicit_quantile")
@register_agent("iqn")
class ImplicitQuantileAgent(DQNAgent):
    initializer: InitializerName = "variance_scaling"
    kappa: NonNegative = 1.0
    num_tau_samples: Count = 64  # N, for the predictions.
    num_tau_prime_samples: Count = 64  # N', for the targets.
    num_quantile_samples: Count = 32  # K, for action values.
    quantile_embedding_dim: Count = 64
    munchausen: bool = False  # Vieillard et al. (2020).
    munchausen_temperature: Positive = 0.03
    munchausen_alpha: Proportion = 0.9

    def create_network(self, builder: Builder) -> keras.Layer:
        if self.munchausen and self.update_horizon > 1:
            raise ConfigError("munchausen has one-step targets only. Bind update_horizon = 1.")
        cosines = self.quantile_embedding_dim
        return ImplicitQuantileNetwork(builder, self.actions.count, cosines, self.dueling)

    def levels(self, count: int, features: tf.Tensor) -> tf.Tensor:
        """[batch, count]: random while training, and evenly spaced in evaluation."""
        if noise.active():
            return noise.uniform([features.shape[0], count])
        return midpoint_levels(count, features)

    def quantiles(self, inputs: Observation) -> tuple[tf.Tensor, tf.Tensor]:
        features = self.model.torso(inputs)
        levels = self.levels(self.num_quantile_samples, features)
        return levels, self.model.at(features, levels)

    def action_values(self, inputs: Observation) -> tf.Tensor:
        return self.expectation(self.quantiles(inputs)[1])

    def loss(self, batch: Batch) -> tf.Tensor:
        features = self.model.torso(batch.observation)
        levels = self.levels(self.num_tau_samples, features)
        predictions = take(self.model.at(features, levels), batch.action)  # [batch, N]
        return quantile_loss(predictions, levels, self.targets(batch), self.kappa)

    def targets(self, batch: Batch) -> tf.Tensor:
        """[batch, N']."""
        features = self.target.torso(batch.next_observation)
        quantiles = self.target.at(features, self.levels(self.num_tau_prime_samples, features))
        values, reward = self._target_values(features), batch.reward
        if self.munchausen:
            temperature = self.munchausen_temperature
            now = self._target_values(self.target.torso(batch.observation))
            bonus = munchausen_bonus(only_legal(now, batch.observation), batch.action, temperature)
            reward += self.munchausen_alpha * bonus
            values = only_legal(values, batch.next_observation)
            next_quantiles = soft_quantiles(quantiles, values, temperature)
        else:
            next_quantiles = take(quantiles, self.next_action(batch, values))
        return reward[:, None] + batch.discount[:, None] * next_quantiles

    def unused(self) -> dict[str, str | None]:
        idle = ["double_dqn"] if self.munchausen else ["munchausen_temperature", "munchausen_alpha"]
        return {**super().unused(), "loss_type": None, **dict.fromkeys(idle, "munchausen")}

    def _target_values(self, features: tf.Tensor) -> tf.Tensor:
        levels = self.levels(self.num_quantile_samples, features)
        return self.expectation(self.target.at(features, levels))
