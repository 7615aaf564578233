"""ACKTR: Wu et al. (2017), "Scalable trust-region method for deep RL using Kronecker-factored
approximation". It is A2C's loss, optimized by K-FAC, for both kinds of action.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from dopa_ext.agents.a2c import A2CAgent
from dopa_ext.agents.bases.on_policy import Samples
from dopa_ext.agents.bases.policy_gradient import Scalars
from dopa_ext.agents.registry import register_agent
from dopa_ext.compute import noise
from dopa_ext.compute.backend import keras, tf
from dopa_ext.core.errors import ConfigError
from dopa_ext.core.hyperparameters import Count, Positive, Proportion
from dopa_ext.core.specs import Arrays
from dopa_ext.losses.td import td_loss
from dopa_ext.networks.layers import recording
from dopa_ext.networks.weights import named_variables
from dopa_ext.optim.kfac import KFAC, KFACLearner
from dopa_ext.optim.optimizers import Optimizer


@register_agent("acktr")
class ACKTRAgent(A2CAgent):
    optimizer: Callable[[], Optimizer] = KFAC
    max_grad_norm: Positive | None = None
    rollout_steps: Count = 640
    fisher_samples: Count | None = None  # Random steps that estimate the factors; None is all.
    target_kl: Positive | None = None  # Adapts the policy's rate to this KL an update.
    value_lambda: Proportion | None = None  # For the value's target; None is gae_lambda.
    # Trains `value_network` apart from the policy, `value_updates` times on each rollout.
    value_optimizer: Callable[[], Optimizer] | None = None
    value_updates: Count = 25

    def build_learners(self) -> None:
        self.value_learner: Any = None
        if self.value_optimizer is None:
            self.learner: Any = self.new_learner("learner", self.model)
            return
        if self.value_network is None:
            raise ConfigError("ACKTRAgent.value_optimizer needs a value_network. Bind one.")
        self.learner = self.new_learner("learner", self.model.policy_layers())
        layers, rule = self.model.value_layers(), self.value_optimizer
        self.value_learner = self.new_learner("value_learner", layers, rule=rule)
        self._learn_value = self.compile_with_noise(self.learn_value, "value")

    def create_learner(self, network: keras.Layer, rule: Any) -> KFACLearner:
        if not isinstance(rule, KFAC):
            raise ConfigError(
                f"ACKTRAgent trains with @KFAC. For {type(rule).__name__}, use the agent a2c."
            )
        with recording() as calls:
            self.model(self.builder().example())
        variables = named_variables(network, trainable_only=True)
        decay_steps = self.duration(rule.decay_steps)
        return KFACLearner(variables, calls, rule, self.max_grad_norm, decay_steps)

    def improve(self, rollout: Arrays) -> None:
        self.add_targets(rollout, self.value_lambda)
        samples = self.samples(rollout)
        self.update(samples)
        self.learner.refresh()
        if self.value_learner is not None:
            for number in range(self.value_updates):
                self._learn_value(samples, np.array(self.updates * self.value_updates + number))
                self.value_learner.refresh()

    def learn(self, samples: Samples, entropy_coefficient: tf.Tensor) -> Scalars:
        self.add_curvature(self.learner, samples)
        scalars = super().learn(samples, entropy_coefficient)
        if self.target_kl is not None:
            self.learner.adapt_rate(scalars["kl"], self.target_kl)
        return {**scalars, "step_size": self.learner.step_size.read_value()}

    def learn_value(self, samples: Samples) -> tf.Tensor:
        self.add_curvature(self.value_learner, samples)
        with tf.GradientTape() as tape:
            values = self.model(samples.inputs).value
            loss = tf.reduce_mean(td_loss(values, samples.steps["target"], "mse"))
        self.value_learner.minimize(tape, loss)
        return loss

    def add_curvature(self, learner: KFACLearner, samples: Samples) -> None:
        """The Fisher of the policy, and of a Gaussian around the value (section 3.1)."""
        inputs, actions = samples.inputs, samples.steps["action"]
        if self.fisher_samples is not None and self.fisher_samples < actions.shape[0]:
            rows = tf.math.top_k(noise.uniform(actions.shape[:1]), self.fisher_samples).indices
            inputs, actions = tf.nest.map_structure(lambda x: tf.gather(x, rows), (inputs, actions))
        with tf.GradientTape() as tape, recording() as calls:
            policy, value, _ = self.model(inputs)
            # As in Baselines, without a Gaussian's 1/2, so that its settings carry over.
            value_term = td_loss(value, value + noise.normal(value.shape), "mse")
            total = tf.reduce_sum(self.distribution(policy).log_probability(actions) - value_term)
        learner.add_curvature(tape, calls, total)

    def unused(self) -> dict[str, str | None]:
        idle = "value_updates" if self.value_optimizer is None else "value_coefficient"
        return {idle: "value_optimizer"}
