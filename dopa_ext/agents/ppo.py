"""PPO: Schulman et al. (2017), "Proximal policy optimization algorithms"."""

from dopa_ext.agents.bases.policy_gradient import PolicyGradientAgent, Scalars
from dopa_ext.agents.registry import register_agent
from dopa_ext.compute.backend import tf
from dopa_ext.core.hyperparameters import Count, NonNegative, Positive
from dopa_ext.core.specs import Arrays
from dopa_ext.losses.policy import clipped_surrogate, clipped_value_loss
from dopa_ext.losses.td import td_loss
from dopa_ext.networks.distributions import Distribution
from dopa_ext.networks.recurrent import RecurrentCore


@register_agent("ppo")
class PPOAgent(PolicyGradientAgent):
    value_coefficient: NonNegative = 0.25
    normalize_advantages: bool = True  # In each minibatch.
    num_epochs: Count = 4
    minibatch_size: Count = 256  # With memory, rounded down to whole environments' steps.
    clip_epsilon: Positive = 0.2
    clip_value_loss: bool = True
    recurrent: bool = False

    def surrogate_losses(
        self, policy: Distribution, value: tf.Tensor, advantage: tf.Tensor, steps: Scalars
    ) -> tuple[tf.Tensor, tf.Tensor]:
        acted = self.distribution(steps["policy"]).log_probability(steps["action"])
        ratios = tf.exp(policy.log_probability(steps["action"]) - acted)
        policy_loss = clipped_surrogate(ratios, advantage, self.clip_epsilon)
        if not self.clip_value_loss:
            return policy_loss, td_loss(value, steps["target"], "mse")
        value_loss = clipped_value_loss(value, steps["value"], steps["target"], self.clip_epsilon)
        return policy_loss, value_loss

    def improve(self, rollout: Arrays) -> None:
        self.add_targets(rollout)
        for samples in self.minibatches(rollout, self.num_epochs, self.minibatch_size):
            self.update(samples)

    def create_core(self) -> RecurrentCore | None:
        return RecurrentCore() if self.recurrent else None

    def unused(self) -> dict[str, str | None]:
        return {"RecurrentCore": "recurrent"}
