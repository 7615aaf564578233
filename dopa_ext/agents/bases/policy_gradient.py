"""The base of the on-policy agents with a stochastic policy. The action space picks its kind."""

from collections.abc import Callable
from typing import Any

import gin
import numpy as np

from dopa_ext.agents.bases.on_policy import NEXT_MEMORY, OnPolicyAgent, Samples
from dopa_ext.compute.backend import keras, tf
from dopa_ext.core.errors import ConfigError
from dopa_ext.core.hyperparameters import NonNegative, Positive
from dopa_ext.core.schedules import Duration, linear
from dopa_ext.core.specs import MEMORY, Arrays
from dopa_ext.core.state import State
from dopa_ext.losses.policy import standardized
from dopa_ext.networks.actor_critic import ActorCritic, Outputs
from dopa_ext.networks.builder import Builder, InitializerName
from dopa_ext.networks.distributions import Distribution, make_distribution
from dopa_ext.networks.normalizer import LIMIT, Normalizer
from dopa_ext.networks.recurrent import RecurrentCore
from dopa_ext.networks.torso import Observation

Scalars = dict[str, tf.Tensor]


@gin.configurable
class PolicyGradientAgent(OnPolicyAgent):
    initializer: InitializerName = "orthogonal"
    max_grad_norm: Positive | None = 0.5
    value_network: Callable[[], Any] | None = None  # None shares the policy's torso.
    value_coefficient: NonNegative = 0.5  # On the mean squared error.
    entropy_coefficient: NonNegative = 0.01
    entropy_decay_steps: Duration = None  # Over which the coefficient falls linearly to 0.
    normalize_advantages: bool = False
    normalize_observations: bool = False
    normalize_rewards: bool = False  # By the deviation of the discounted return.

    def surrogate_losses(
        self, policy: Distribution, value: tf.Tensor, advantage: tf.Tensor, steps: Scalars
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """The policy's loss and the value's, each [batch]."""
        raise NotImplementedError

    def improve(self, rollout: Arrays) -> None:
        """Trains on one rollout, through `update`."""
        raise NotImplementedError

    def learn(self, samples: Samples, entropy_coefficient: tf.Tensor) -> Scalars:
        """One compiled update."""
        with tf.GradientTape() as tape:
            scalars = self.losses(samples, entropy_coefficient)
        self.learner.minimize(tape, scalars["loss"])
        return {**scalars, "step_size": self.learner.rate.read_value()}

    def losses(self, samples: Samples, entropy_coefficient: tf.Tensor) -> Scalars:
        steps, outputs = samples.steps, self.model(samples.inputs, **samples.unroll)
        policy, advantage = self.distribution(outputs.policy), steps["advantage"]
        if self.normalize_advantages:
            advantage = standardized(advantage)
        losses = self.surrogate_losses(policy, outputs.value, advantage, steps)
        policy_loss, value_loss, entropy = map(tf.reduce_mean, (*losses, policy.entropy()))
        loss = policy_loss + self.value_coefficient * value_loss - entropy_coefficient * entropy
        return {
            "loss": loss,
            "policy_loss": policy_loss,
            "value_loss": value_loss,
            "entropy": entropy,
            "kl": tf.reduce_mean(self.distribution(steps["policy"]).divergence(policy)),
        }

    def distribution(self, parameters: tf.Tensor) -> Distribution:
        return make_distribution(self.actions, parameters)

    def create_core(self) -> RecurrentCore | None:
        return None

    def build(self) -> None:
        self.core = self.create_core()
        super().build()
        self._sample = self.compile_with_noise(self._sample_actions, "acting")

    def create_network(self, builder: Builder) -> keras.Layer:
        normalizers = {"return": Normalizer(1, "returns")} if self.normalize_rewards else {}
        if self.normalize_observations:
            if "vector" not in self.inputs:
                raise ConfigError(
                    "normalize_observations works on vectors, and this environment shows only "
                    "pictures. Bind it to False."
                )
            normalizers["vector"] = Normalizer(self.inputs["vector"].shape[0], "observations")
        value_builder = builder.with_network(self.value_network) if self.value_network else None
        return ActorCritic(builder, value_builder, self.actions, self.core, normalizers)

    def memory_size(self) -> int:
        trunks = 1 if self.value_network is None else 2
        return 0 if self.core is None else trunks * self.core.memory_size

    def build_training(self, example: Arrays) -> None:
        super().build_training(example)
        self._entropy_steps = self.duration(self.entropy_decay_steps)
        self._discounted_return = np.zeros(self.setup.num_envs)
        self._learn = self.compile_with_noise(self.learn, "learning")
        self.build_learners()

    def build_learners(self) -> None:
        self.learner = self.new_learner("learner", self.model)

    def choose(self, inputs: Arrays, rng: np.random.Generator, training: bool) -> Arrays:
        if not training:
            return self.compiled_greedy(inputs)
        outputs = self._sample(inputs, np.array(self.steps))
        return {**outputs, NEXT_MEMORY: outputs[MEMORY]} if MEMORY in outputs else outputs

    def greedy(self, inputs: Observation) -> dict[str, tf.Tensor]:
        outputs: Outputs = self.model(inputs)
        return {"action": self.distribution(outputs.policy).mode(), **outputs.memory}

    def state_values(self, inputs: Observation) -> tf.Tensor:
        return self.model(inputs).value

    def learn_rollout(self, rollout: Arrays) -> None:
        if self.normalize_rewards:
            rollout["reward"] = self._scaled_rewards(rollout)
        self.improve(rollout)
        # Only now, so that learning sees the inputs as acting did.
        if self.normalize_observations:
            self.model.normalizers["vector"].update(rollout["vector"])

    def update(self, samples: Samples) -> None:
        self.begin_update()
        coefficient = linear(self.entropy_coefficient, 0, self.steps, self._entropy_steps)
        self.report(self._learn(samples, np.array(coefficient, np.float32), np.array(self.updates)))

    def get_state(self) -> State:
        return {**super().get_state(), "discounted_return": self._discounted_return}

    def set_state(self, state: State) -> None:
        super().set_state(state)
        self._discounted_return = state["discounted_return"]

    def _sample_actions(self, inputs: Observation) -> dict[str, tf.Tensor]:
        outputs: Outputs = self.model(inputs)
        return {
            # Not clipped: only the environment's copy is, so probabilities stay true.
            "action": self.distribution(outputs.policy).sample(),
            "policy": outputs.policy,
            "value": outputs.value,
            **outputs.memory,
        }

    def _scaled_rewards(self, rollout: Arrays) -> np.ndarray:
        returns = rollout["reward"].astype(np.float64)
        for row, ended in zip(returns, rollout["terminated"] | rollout["truncated"], strict=True):
            row += self.gamma * self._discounted_return
            self._discounted_return = row * ~ended
        normalizer = self.model.normalizers["return"]
        normalizer.update(returns)
        return (rollout["reward"] / normalizer.deviation()).clip(-LIMIT, LIMIT)
