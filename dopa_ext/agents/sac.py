"""SAC: Haarnoja et al. (2018), "Soft actor-critic algorithms and applications"."""

from typing import Annotated, Literal

from dopa_ext.agents.bases.actor_critic import Tau
from dopa_ext.agents.bases.stochastic_policy import StochasticPolicyAgent
from dopa_ext.agents.registry import register_agent
from dopa_ext.compute import noise
from dopa_ext.compute.backend import tf
from dopa_ext.core.hyperparameters import Count, only_without
from dopa_ext.networks.target import PeriodicCopy, TargetNetwork, TargetRule
from dopa_ext.replay.buffer import Batch


@register_agent("sac")
class SACAgent(StochasticPolicyAgent):
    """SAC trains a stochastic actor to maximise the critics' value plus the policy's entropy.

    A subclass may override `targets`, `loss`, `actor_loss` and `entropy_loss`.
    """

    # The online weights' share in each Polyak update of the target networks.
    tau: Annotated[Tau, only_without("target_update_period")] = 0.005
    # The number of updates between two copies into the targets. None averages them by `tau`.
    target_update_period: Count | None = None
    # Where the target critics are read. 'target_mean' is Dopamine's: a target actor's mean action.
    bootstrap_action: Literal["sample", "target_mean"] = "sample"

    def targets(self, batch: Batch) -> tf.Tensor:
        """Gives the soft targets of Haarnoja et al. (2018), eqs. 3 and 6, as [batch].

        They bootstrap from the smallest of the target critics' values.
        """
        if self.bootstrap_action == "sample":
            actions, log_probabilities = self.draw(batch.next_observation)
        else:
            policy = self.distribution(self.target(batch.next_observation))
            actions = tf.tanh(policy.mean)
            _, log_probabilities = policy.draw(noise.normal(actions.shape))
        values = tf.reduce_min(self.target_critics(batch.next_observation, actions), axis=0)
        soft_values = values - self.alpha * log_probabilities  # [batch]
        return self.reward_scale_factor * batch.reward + batch.discount * soft_values

    def loss(self, batch: Batch) -> tf.Tensor:
        """Gives half the squared errors (Haarnoja et al., 2018, eq. 5), as [batch].

        The errors are summed over the critics.
        """
        return super().loss(batch) / 2

    def actor_loss(self, batch: Batch) -> tf.Tensor:
        """Gives the actor's loss of Haarnoja et al. (2018), eq. 9, as [batch].

        The actor maximises the smallest of the critics' values, and its own entropy.
        """
        actions, log_probabilities = self.draw(batch.observation, training=True)
        values = tf.reduce_min(self.critics(batch.observation, actions, training=False), axis=0)
        return self.entropy_loss(log_probabilities) - values

    def build_learners(self) -> None:
        super().build_learners()
        if self.bootstrap_action == "target_mean":
            self.target = self.build_network(self.create_network, target=True)
            self.target_networks.append(TargetNetwork(self.model, self.target))

    def create_target_rule(self) -> TargetRule:
        if self.target_update_period is None:
            return super().create_target_rule()
        return PeriodicCopy(self.target_update_period, "updates")
