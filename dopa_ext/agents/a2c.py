"""A2C: the synchronous form of Mnih et al. (2016), "Asynchronous methods for deep RL"."""

from collections.abc import Callable

from dopa_ext.agents.bases.on_policy import Samples
from dopa_ext.agents.bases.policy_gradient import PolicyGradientAgent, Scalars
from dopa_ext.agents.registry import register_agent
from dopa_ext.compute.backend import tf
from dopa_ext.core.hyperparameters import Count, Proportion
from dopa_ext.core.specs import Arrays
from dopa_ext.losses.td import td_loss
from dopa_ext.networks.distributions import Distribution
from dopa_ext.optim.optimizers import Optimizer, RMSProp

_KL_STRIDE_ON_PICTURES = 11  # Measuring on all rows would cost a quarter of the training time.


@register_agent("a2c")
class A2CAgent(PolicyGradientAgent):
    optimizer: Callable[[], Optimizer] = RMSProp
    rollout_steps: Count = 80
    gae_lambda: Proportion = 1.0

    def surrogate_losses(
        self, policy: Distribution, value: tf.Tensor, advantage: tf.Tensor, steps: Scalars
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Algorithm S3."""
        policy_loss = -advantage * policy.log_probability(steps["action"])
        return policy_loss, td_loss(value, steps["target"], "mse")

    def improve(self, rollout: Arrays) -> None:
        self.add_targets(rollout)
        self.update(self.samples(rollout))

    def learn(self, samples: Samples, entropy_coefficient: tf.Tensor) -> Scalars:
        return {**super().learn(samples, entropy_coefficient), "kl": self.measure_kl(samples)}

    def measure_kl(self, samples: Samples) -> tf.Tensor:
        """From the policy that acted to the one now."""
        stride = _KL_STRIDE_ON_PICTURES if "picture_0" in samples.inputs else 1
        rows = tf.range(0, samples.steps["policy"].shape[0], stride)  # A slice copies byte by byte.
        now = self.model({name: tf.gather(x, rows) for name, x in samples.inputs.items()}).policy
        before = self.distribution(tf.gather(samples.steps["policy"], rows))
        return tf.reduce_mean(before.divergence(self.distribution(now)))
