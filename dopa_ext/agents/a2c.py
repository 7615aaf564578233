"""A2C: the synchronous form of Mnih et al. (2016), "Asynchronous methods for deep RL"."""

from dopa_ext.agents.bases.policy_gradient import PolicyGradientAgent
from dopa_ext.agents.registry import register_agent
from dopa_ext.compute.backend import tf
from dopa_ext.networks.distributions import Distribution
from dopa_ext.optim.optimizers import RMSProp
from dopa_ext.replay.rollouts import RolloutBatch


@register_agent("a2c")
class A2CAgent(PolicyGradientAgent):
    """A2C takes one step of the policy gradient on each rollout, with a learnt value as baseline.

    A subclass may override `policy_loss`, `value_loss` and `loss`.
    """

    optimizer = RMSProp
    rollout_steps = 80
    gae_lambda = 1.0

    def policy_loss(self, batch: RolloutBatch, policy: Distribution) -> tf.Tensor:
        """Gives the policy-gradient loss of Mnih et al. (2016), algorithm S3, as [batch]."""
        return -batch.advantage * policy.log_probability(batch.action)

    def learn(self, batch: RolloutBatch) -> None:
        super().learn(batch)
        self.report({"kl": self.measure_kl(batch)})
