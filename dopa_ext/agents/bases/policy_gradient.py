"""The base of the on-policy agents with a stochastic policy, categorical or Gaussian."""

import types
from collections.abc import Callable, Iterable, Iterator
from typing import Annotated, Any

import gin
import numpy as np

from dopa_ext.agents.bases.exploration import count_of
from dopa_ext.agents.bases.on_policy import OnPolicyAgent
from dopa_ext.agents.bases.protocol import ENVIRONMENT
from dopa_ext.compute.backend import keras, tf
from dopa_ext.compute.context import EXPLORING
from dopa_ext.core.errors import ConfigError
from dopa_ext.core.hyperparameters import Idle, NonNegative, Positive
from dopa_ext.core.schedules import Duration, Scheduled, length_of, linear
from dopa_ext.core.specs import ENDED, MEMORY, Arrays
from dopa_ext.core.state import State
from dopa_ext.losses.policy import standardized
from dopa_ext.losses.shapes import one_for_each_sample
from dopa_ext.losses.td import td_loss
from dopa_ext.networks.actor_critic import ActorCritic
from dopa_ext.networks.builder import Builder
from dopa_ext.networks.distributions import (
    Distribution,
    make_distribution,
    sample_with,
    standard_draws,
)
from dopa_ext.networks.layers import parts_of
from dopa_ext.networks.modes import differs_in_training
from dopa_ext.networks.network import Observation
from dopa_ext.networks.normalizer import Normalizer
from dopa_ext.networks.recurrent import RecurrentCore
from dopa_ext.replay.rollouts import NEXT_MEMORY, RolloutBatch, as_batch

_KL_STRIDE_ON_IMAGES = 11  # Measuring on all rows would cost a quarter of the training time.
_WITH_A_GAUSSIAN = Idle(ENVIRONMENT, lambda agent: agent.actions.discrete)
_WITH_TWO_MODES = Idle("network", lambda agent: not agent._has_two_modes)
_WITH_A_NORMALIZER = Idle(
    "normalize_observations",
    lambda agent: not (agent.normalize_observations or agent.normalize_rewards),
)


@gin.configurable
class PolicyGradientAgent(OnPolicyAgent):
    """This base trains a stochastic policy and a state value on each rollout.

    `model` gives `policy` (the parameters of `distribution`) and `value`.

    A subclass supplies `policy_loss`, and may override `value_loss` and `loss`.
    """

    initializer = "orthogonal"
    max_grad_norm: Positive | None = 0.5  # Clips the gradients to this global norm.
    value_network: Callable[[], Any] | None = None  # The value's torso. None shares the policy's.
    value_coefficient: Scheduled[NonNegative] = 0.5  # Weighs the value's squared error.
    entropy_coefficient: Scheduled[NonNegative] = 0.01  # Weighs the policy's entropy.
    # Over this many steps, `entropy_coefficient` falls linearly to 0.
    entropy_decay_steps: Duration = None
    policy_gain: Positive = 0.01  # Scales the policy head's first weights, so all states act alike.
    # A Gaussian policy's first standard deviation, where the actions' bounds are -1 and 1. Near 1,
    # so many actions are clipped that the best mean lies outside the bounds, wherever the best
    # action is.
    initial_std: Annotated[Positive, _WITH_A_GAUSSIAN] = 0.35
    # Dropout and batch statistics reach the policy's loss too, which then differs from the policy
    # that acted. Otherwise they reach only the value's loss.
    policy_in_training_mode: Annotated[bool, _WITH_TWO_MODES] = False
    normalize_advantages: bool = False  # Standardises the advantages in each batch.
    normalize_observations: bool = False  # Standardises vectors by their running statistics.
    # Divides the rewards by the standard deviation of the discounted return.
    normalize_rewards: bool = False
    # Bounds normalised observations and rewards.
    normalization_clip: Annotated[Positive, _WITH_A_NORMALIZER] = 10.0
    sample_in_evaluation: bool = False  # Evaluation draws its actions, and does not take the mode.

    evaluation_parameters = ("sample_in_evaluation",)
    _has_two_modes = False  # This says whether the network computes differently with training=True.

    # Learning.

    def policy_loss(self, batch: RolloutBatch, policy: Distribution) -> tf.Tensor:
        """Gives the policy's loss for each sample, as [batch]."""
        raise NotImplementedError

    def value_loss(self, batch: RolloutBatch, values: tf.Tensor) -> tf.Tensor:
        """Gives the loss of each of `values` [batch], as [batch]. Here it is the squared error."""
        return td_loss(values, batch.target)

    def loss(self, batch: RolloutBatch) -> tf.Tensor:
        """Gives `policy_loss` plus the weighted `value_loss`, minus an entropy bonus: [batch].

        The sum is that of Schulman et al. (2017), eq. 9, negated.
        """
        if self.normalize_advantages:
            batch = batch._replace(advantage=standardized(batch.advantage))
        outputs, count = self._learning_outputs(batch.observation), batch.action.shape[0]
        policy = self.distribution(outputs.policy)
        policy_loss = one_for_each_sample(self.policy_loss(batch, policy), count)
        value_loss = one_for_each_sample(self.value_loss(batch, outputs.value), count)
        entropy = policy.entropy()
        parts = {"policy_loss": policy_loss, "value_loss": value_loss, "entropy": entropy}
        self.report({name: tf.reduce_mean(part) for name, part in parts.items()})
        bonus = self.entropy_coefficient * entropy
        return policy_loss + self.value_coefficient * value_loss - bonus

    def _learning_outputs(self, inputs: Observation) -> Any:
        """Computes the policy as it acted, so that the first probability ratio is 1."""
        if self.policy_in_training_mode or not self._has_two_modes:
            return self.model(inputs)
        # The policy is computed before the next pass moves the batch statistics.
        policy = self.model(inputs, training=False).policy
        return types.SimpleNamespace(policy=policy, value=self.model(inputs).value)

    def learn(self, batch: RolloutBatch) -> None:
        super().learn(batch)
        self.report({"step_size": self.learner.step_size})

    def batches(self, rollout: Arrays) -> Iterator[RolloutBatch]:
        if len(bounded := np.setdiff1d(np.arange(self.actions.dimensions), self.actions.unbounded)):
            self.report({"clipped_actions": np.mean(np.abs(rollout["action"][..., bounded]) > 1)})
        if self.normalize_rewards:
            rollout = {**rollout, "reward": self._scaled_rewards(rollout)}
        return iter(self.split(rollout))

    def split(self, rollout: Arrays) -> Iterable[RolloutBatch]:
        """Gives the batches to learn from. Here the whole rollout is one batch."""
        return [as_batch(self.with_targets(rollout), self.inputs)]

    def measure_kl(self, batch: RolloutBatch) -> tf.Tensor:
        """Gives the mean KL divergence from the policy that acted to the current policy."""
        inputs, acted = batch.observation, batch.extras["policy"]
        if "picture_0" in inputs and ENDED not in inputs:
            rows = tf.range(0, acted.shape[0], _KL_STRIDE_ON_IMAGES)  # A slice copies byte by byte.
            inputs, acted = tf.nest.map_structure(lambda x: tf.gather(x, rows), (inputs, acted))
        now = self.distribution(self.model(inputs, training=False).policy)
        return tf.reduce_mean(self.distribution(acted).divergence(now))

    def _update_statistics(self, rollout: Arrays) -> None:
        if self.normalize_observations:
            self.model.normalizers["vector"].update(rollout["vector"])

    def _scaled_rewards(self, rollout: Arrays) -> np.ndarray:
        returns, limit = rollout["reward"].astype(np.float64), self.normalization_clip
        for row, ended in zip(returns, rollout["terminated"] | rollout["truncated"], strict=True):
            row += self.gamma * self._discounted_return
            self._discounted_return[:] = row * ~ended
        normalizer = self.model.normalizers["return"]
        normalizer.update(returns)
        return (rollout["reward"] / normalizer.deviation()).clip(-limit, limit)

    # Acting.

    def distribution(self, parameters: tf.Tensor) -> Distribution:
        """Gives a categorical or Gaussian distribution, from the network's `policy` output."""
        return make_distribution(self.actions, parameters)

    def choose(self, inputs: Arrays, rng: np.random.Generator, training: bool) -> Arrays:
        if not (training or self.sample_in_evaluation):
            return self.compiled_greedy(inputs)
        draws = standard_draws(self.actions, count_of(inputs), rng)
        outputs = self._sample(inputs, draws, counter=self.steps if training else None)
        return {**outputs, NEXT_MEMORY: outputs[MEMORY]} if MEMORY in outputs else outputs

    def greedy(self, inputs: Observation) -> dict[str, tf.Tensor]:
        outputs = self.model(inputs)
        return {"action": self.distribution(outputs.policy).mode(), **outputs.memory}

    def state_values(self, inputs: Observation) -> tf.Tensor:
        return self.model(inputs).value

    def _sample_actions(self, inputs: Observation, draws: tf.Tensor) -> dict[str, tf.Tensor]:
        policy, value, memory = self.model(inputs)
        # Only the environment's copy of the action is clipped, so that the probabilities stay true.
        action = sample_with(self.distribution(policy), draws)
        return {"action": action, "policy": policy, "value": value, **memory}

    # Building.

    def create_core(self) -> RecurrentCore | None:
        return None

    def memory_size(self) -> int:
        trunks = 1 if self.value_network is None else 2
        return 0 if self.core is None else trunks * self.core.memory_size

    def create_network(self, builder: Builder) -> keras.Layer:
        normalizers = {"return": Normalizer(1, "returns")} if self.normalize_rewards else {}
        if self.normalize_observations:
            if "vector" not in self.inputs:
                raise ConfigError(
                    "normalize_observations works on vectors, and this environment shows only "
                    "images. Bind it to False."
                )
            width = self.inputs["vector"].shape[0]
            normalizers["vector"] = Normalizer(width, "observations", self.normalization_clip)
        value_builder = builder.with_network(self.value_network) if self.value_network else None
        start = {"policy_gain": self.policy_gain, "initial_std": self.initial_std}
        return ActorCritic(builder, value_builder, self.actions, self.core, normalizers, **start)

    def build(self) -> None:
        self.core = self.create_core()
        super().build()
        self._sample = self.compile(self._sample_actions, EXPLORING, "acting")

    def build_training(self, example: Arrays) -> None:
        super().build_training(example)
        self._has_two_modes = differs_in_training(self.model, self.example_inputs(2))
        if not self.policy_in_training_mode:
            self._check_dropout()
        if length := length_of(self.entropy_decay_steps, self.setup.run_steps):
            self._schedule_entropy(length)
        self._discounted_return: np.ndarray = np.zeros(self.setup.num_envs)

    def _check_dropout(self) -> None:
        of_the_policy = self.model.trunks[0] if isinstance(self.model, ActorCritic) else None
        layers = parts_of(of_the_policy, keras.layers.Dropout) if self.value_network else []
        if any(layer.rate for layer in layers):
            raise ConfigError(
                f"{type(self).__name__} learns from the policy that acted, which has no dropout, "
                "so Dropout in a network that only the policy uses would do nothing. Move it to "
                "value_network, or bind value_network = None to share one network."
            )

    def _schedule_entropy(self, length: int) -> None:
        """Turns `entropy_decay_steps` into a schedule of `entropy_coefficient`."""
        name, lag = "entropy_coefficient", self._functions.lag
        entry, number = self._schedules.entries.get(name), self.entropy_coefficient

        def falling(step: int) -> float:
            """Decays by a rollout's last step, whereas schedules are read at its first."""
            return linear(entry.function(step) if entry else number, 0, step + lag, length)

        self._schedules.add(name, f"{type(self).__name__}.{name}", falling)

    def get_state(self) -> State:
        return {**super().get_state(), "discounted_return": self._discounted_return.copy()}

    def set_state(self, state: State) -> None:
        super().set_state(state)
        self._discounted_return = state["discounted_return"]
