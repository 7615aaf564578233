"""PPO: Schulman et al. (2017), "Proximal policy optimization algorithms"."""

from collections.abc import Iterable
from typing import Annotated

from dopa_ext.agents.bases.policy_gradient import PolicyGradientAgent
from dopa_ext.agents.registry import register_agent
from dopa_ext.compute.backend import tf
from dopa_ext.core.hyperparameters import Count, Positive, Selects
from dopa_ext.core.schedules import Scheduled
from dopa_ext.core.specs import Arrays
from dopa_ext.losses.policy import clipped_surrogate, clipped_value_loss
from dopa_ext.networks.distributions import Distribution
from dopa_ext.networks.recurrent import RecurrentCore
from dopa_ext.replay.rollouts import RolloutBatch


@register_agent("ppo")
class PPOAgent(PolicyGradientAgent):
    """PPO makes several passes over each rollout, and clips the policy's probability ratios.

    A subclass may override `policy_loss`, `value_loss` and `loss`.
    """

    value_coefficient = 0.25
    normalize_advantages = True
    num_epochs: Count = 4  # The number of passes over each rollout.
    # The number of steps in each update. A recurrent agent rounds it down to whole environments.
    minibatch_size: Count = 256
    # How far from 1 a probability ratio still gets a gradient.
    clip_epsilon: Scheduled[Positive] = 0.2
    clip_value_loss: bool = True  # Clips the value's change by `clip_epsilon` too.
    # Puts a RecurrentCore after the torso.
    recurrent: Annotated[bool, Selects(("RecurrentCore",))] = False

    def policy_loss(self, batch: RolloutBatch, policy: Distribution) -> tf.Tensor:
        """Gives the clipped surrogate loss of Schulman et al. (2017), eq. 7, as [batch]."""
        acted = self.distribution(batch.extras["policy"])
        self.report({"kl": tf.reduce_mean(acted.divergence(policy))})
        ratios = tf.exp(policy.log_probability(batch.action) - acted.log_probability(batch.action))
        return clipped_surrogate(ratios, batch.advantage, self.clip_epsilon)

    def value_loss(self, batch: RolloutBatch, values: tf.Tensor) -> tf.Tensor:
        if not self.clip_value_loss:
            return super().value_loss(batch, values)
        return clipped_value_loss(values, batch.extras["value"], batch.target, self.clip_epsilon)

    def split(self, rollout: Arrays) -> Iterable[RolloutBatch]:
        return self.minibatches(self.with_targets(rollout), self.num_epochs, self.minibatch_size)

    def create_core(self) -> RecurrentCore | None:
        return RecurrentCore() if self.recurrent else None
