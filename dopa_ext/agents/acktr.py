"""ACKTR: Wu et al. (2017), "Scalable trust-region method for deep RL using Kronecker-factored
approximation". It is A2C's loss, optimized by K-FAC, for both kinds of action.
"""

from collections.abc import Callable, Iterable
from typing import Annotated, Any

from dopa_ext.agents.bases.policy_gradient import PolicyGradientAgent
from dopa_ext.agents.registry import register_agent
from dopa_ext.compute import noise
from dopa_ext.compute.backend import keras, tf
from dopa_ext.compute.context import LEARNING
from dopa_ext.compute.interception import recording
from dopa_ext.core.errors import ConfigError
from dopa_ext.core.hyperparameters import (
    AtLeastOne,
    Count,
    NonNegative,
    Positive,
    Proportion,
    needs,
    only_without,
)
from dopa_ext.core.schedules import Scheduled
from dopa_ext.core.specs import Arrays
from dopa_ext.losses.shapes import batch_mean
from dopa_ext.losses.td import td_loss
from dopa_ext.networks.affine import affine_layers
from dopa_ext.networks.distributions import Distribution
from dopa_ext.optim.kfac import KFAC, KFACLearner
from dopa_ext.optim.learner import Learner
from dopa_ext.optim.optimizers import Adam, Optimizer
from dopa_ext.replay.rollouts import RolloutBatch, as_batch


@register_agent("acktr")
class ACKTRAgent(PolicyGradientAgent):
    """ACKTR follows A2C's natural gradient, which K-FAC approximates within a trust region.

    A subclass may override `policy_loss`, `value_loss` and `loss`.
    """

    optimizer = KFAC
    max_grad_norm = None
    rollout_steps = 640
    gae_lambda = 1.0
    normalize_rewards = True  # Otherwise large value errors would use up the trust region.
    # How many randomly chosen steps of a rollout estimate K-FAC's factors. None takes all.
    fisher_samples: Count | None = None
    # The policy's learning rate adapts so that an update has this KL divergence.
    target_kl: Scheduled[Positive | None] = None
    # The factor by which the KL divergence may miss `target_kl` before the rate changes.
    kl_tolerance: Annotated[AtLeastOne, needs("target_kl")] = 2.0
    # The factor by which the rate changes when the KL divergence misses `target_kl`.
    rate_change: Annotated[AtLeastOne, needs("target_kl")] = 1.5
    # The lambda of the value's target. None takes `gae_lambda`.
    value_lambda: Proportion | None = None
    # An optimizer that trains `value_network` apart from the policy.
    value_optimizer: Callable[[], Optimizer] | None = None
    # The number of updates that `value_optimizer` makes on each rollout.
    value_updates: Annotated[Count, needs("value_optimizer")] = 25
    # Weighs the value's squared error, where one optimizer trains the policy and the value.
    value_coefficient: Annotated[Scheduled[NonNegative], only_without("value_optimizer")] = 0.5

    def policy_loss(self, batch: RolloutBatch, policy: Distribution) -> tf.Tensor:
        """Gives the policy-gradient loss of Wu et al. (2017), section 2.1, as [batch]."""
        return -batch.advantage * policy.log_probability(batch.action)

    def split(self, rollout: Arrays) -> Iterable[RolloutBatch]:
        return [as_batch(self.with_targets(rollout, self.value_lambda), self.inputs)]

    def update(self, batch: RolloutBatch) -> None:
        super().update(batch)
        self.learner.refresh()
        if self.value_optimizer is not None:
            for number in range(self.value_updates):
                self._learn_value(batch, counter=self.updates * self.value_updates + number)
                self.value_learner.refresh()

    def learn(self, batch: RolloutBatch) -> None:
        self.add_curvature(self.learner, batch)
        super().learn(batch)
        kl = self.measure_kl(batch)
        self.report({"kl": kl})
        if self.target_kl is not None:
            self.learner.adapt_rate(kl, self.target_kl, self.kl_tolerance, self.rate_change)

    def learn_value(self, batch: RolloutBatch) -> None:
        self.add_curvature(self.value_learner, batch)
        with tf.GradientTape() as tape:
            losses = self.value_loss(batch, self.model(batch.observation).value)
            loss = batch_mean(losses, batch.action.shape[0])
        self.value_learner.minimize(tape, loss)

    def add_curvature(self, learner: KFACLearner, batch: RolloutBatch) -> None:
        """Adds the batch to the Fisher matrix of the policy, and of a Gaussian around the value.

        This follows Wu et al. (2017), section 3.1.
        """
        inputs, actions = batch.observation, batch.action
        if self.fisher_samples is not None and self.fisher_samples < actions.shape[0]:
            rows = tf.math.top_k(noise.uniform([actions.shape[0]]), self.fisher_samples).indices
            inputs, actions = tf.nest.map_structure(lambda x: tf.gather(x, rows), (inputs, actions))
        with tf.GradientTape() as tape, recording([b.layer for b in learner.blocks]) as calls:
            policy, value, _ = self.model(inputs, training=False)
            # As in Baselines, the Gaussian lacks its 1/2, so that Baselines' settings carry over.
            value_term = td_loss(value, value + noise.normal(value.shape))
            log_likelihoods = self.distribution(policy).log_probability(actions) - value_term
        learner.add_curvature(tape, calls, log_likelihoods)

    def build_learners(self) -> None:
        if self.value_optimizer is None:
            self.learner = self._kfac("learner", [self.model], "learner", self.optimizer)
            return
        if self.value_network is None:
            raise ConfigError("ACKTRAgent.value_optimizer needs a value_network. Bind one.")
        policy, value = self.model.policy_layers(), self.model.value_layers()
        self.learner = self._kfac("learner", policy, "actor", self.optimizer)
        self.value_learner = self._kfac("value_learner", value, "critic", self.value_optimizer)
        self._learn_value = self.compile(self.learn_value, LEARNING, "value")

    def new_learner(self, name: str, network: keras.Layer) -> Learner:
        """Gives an Adam learner, since only the agent's own network has K-FAC's Fisher matrix."""
        return self.add_learner(name, [network], self.new_rule(name, Adam))

    def _kfac(
        self, name: str, layers: list[keras.Layer], scope: str, optimizer: Any
    ) -> KFACLearner:
        if not isinstance(rule := self.new_rule(scope, optimizer), KFAC):
            raise ConfigError(
                f"ACKTRAgent trains with @KFAC. For {type(rule).__name__}, use the agent a2c."
            )
        with recording(affine_layers(self.model)) as calls:
            self.model(self.builder().example())
        learner = KFACLearner(layers, calls, rule, self.max_grad_norm, self.l2_init)
        self._keep_learner(name, learner)
        return learner
