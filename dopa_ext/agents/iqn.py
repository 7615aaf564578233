"""IQN: Dabney et al. (2018), "Implicit quantile networks for distributional RL"."""

from typing import Annotated

from dopa_ext.agents.bases.value_agent import ValueAgent
from dopa_ext.agents.registry import register_agent
from dopa_ext.compute.backend import keras, tf
from dopa_ext.core.errors import ConfigError
from dopa_ext.core.hyperparameters import (
    NonNegative,
    Positive,
    Proportion,
    Range,
    only_with,
    only_without,
)
from dopa_ext.core.limits import Atoms, Width
from dopa_ext.core.schedules import Scheduled
from dopa_ext.losses.quantile import munchausen_bonus, quantile_loss, soft_quantiles
from dopa_ext.losses.td import only_legal, take
from dopa_ext.networks.builder import Builder
from dopa_ext.networks.network import Observation
from dopa_ext.networks.quantile import ImplicitQuantileNetwork
from dopa_ext.replay.buffer import Batch

Negative = Annotated[float, Range("a number below 0", lambda x: x < 0)]
_SOFT = only_with("munchausen")


@register_agent("implicit_quantile")
@register_agent("iqn")
class ImplicitQuantileAgent(ValueAgent):
    """IQN learns the return's whole quantile function, from taus that it draws at random.

    The networks give the return's quantiles at K taus, and `quantile_values` gives them at any.

    A subclass may override `loss`, `targets`, `expectation`, `action_values` and `next_action`.
    """

    initializer = "variance_scaling"
    kappa: NonNegative = 1.0  # The quantile Huber loss's threshold. 0 gives unbiased quantiles.
    num_tau_samples: Atoms = 64  # The number of taus drawn for the predictions, N.
    num_tau_prime_samples: Atoms = 64  # The number of taus drawn for the targets, N'.
    num_quantile_samples: Atoms = 32  # The number of taus drawn for action values, K.
    quantile_embedding_dim: Width = 64  # The number of cosines that embed a tau.
    munchausen: bool = False  # Bootstraps from a softmax policy: Vieillard et al. (2020).
    # The temperature of Munchausen's softmax policy.
    munchausen_temperature: Annotated[Positive, _SOFT] = 0.03
    # Weighs the log-policy that is added to the reward.
    munchausen_alpha: Annotated[Scheduled[Proportion], _SOFT] = 0.9
    munchausen_clip: Annotated[Negative, _SOFT] = -1.0  # The scaled log-policy's lower bound.
    # The online network picks the action to bootstrap from.
    double_dqn: Annotated[bool, only_without("munchausen")] = False

    def loss(self, batch: Batch) -> tf.Tensor:
        """Gives the quantile loss of Dabney et al. (2018), eq. 3, as [batch]."""
        features = self.model.features(batch.observation)
        taus = self.model.taus(features, self.num_tau_samples)  # [batch, N]
        predictions = take(self.model.quantile_values(features, taus), batch.action)
        return quantile_loss(predictions, taus, self.targets(batch), self.kappa)

    def targets(self, batch: Batch) -> tf.Tensor:
        """Gives samples of the target return (Dabney et al., 2018, eq. 2), as [batch, N']."""
        target, reward = self.target, batch.reward
        features = target.features(batch.next_observation)
        quantiles, of_actions = (
            target.quantile_values(features, target.taus(features, count))
            for count in (self.num_tau_prime_samples, self.num_quantile_samples)
        )
        values = self.expectation(of_actions)  # [batch, actions]
        if self.munchausen:
            temperature, clip = self.munchausen_temperature, self.munchausen_clip
            now = only_legal(self.expectation(target(batch.observation)), batch.observation)
            reward += self.munchausen_alpha * munchausen_bonus(now, batch.action, temperature, clip)
            values = only_legal(values, batch.next_observation)
            next_quantiles = soft_quantiles(quantiles, values, temperature)
        else:
            next_quantiles = take(quantiles, self.next_action(batch, values))
        return reward[:, None] + batch.discount[:, None] * next_quantiles

    def quantiles(self, observation: Observation) -> tuple[tf.Tensor, tf.Tensor]:
        features = self.model.features(observation)
        taus = self.model.taus(features, self.num_quantile_samples)
        return taus, self.model.quantile_values(features, taus)

    def create_network(self, builder: Builder) -> keras.Layer:
        if self.munchausen and self.update_horizon > 1:
            raise ConfigError("munchausen has one-step targets only. Bind update_horizon = 1.")
        cosines, count = self.quantile_embedding_dim, self.num_quantile_samples
        return ImplicitQuantileNetwork(builder, self.actions.count, cosines, self.dueling, count)
