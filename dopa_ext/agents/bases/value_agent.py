"""The base of the replay agents that act on action values. A subclass adds its loss."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal

import gin
import numpy as np

from dopa_ext.agents.bases.action_spaces import check_joint_actions
from dopa_ext.agents.bases.exploration import (
    ONLY_WITHOUT_SCHEDULE,
    count_of,
    random_actions,
    training_epsilon,
)
from dopa_ext.agents.bases.replay_agent import ONLY_ONLINE, ReplayAgent
from dopa_ext.compute.backend import keras, tf
from dopa_ext.compute.context import without_training
from dopa_ext.core.errors import ConfigError
from dopa_ext.core.hyperparameters import (
    Count,
    Idle,
    Natural,
    NonNegative,
    Positive,
    Proportion,
    Selects,
    only_with,
)
from dopa_ext.core.schedules import Scheduled
from dopa_ext.core.specs import MEMORY, Arrays
from dopa_ext.losses.shapes import one_for_each_sample
from dopa_ext.losses.td import best_action
from dopa_ext.networks.builder import Builder
from dopa_ext.networks.network import Observation, takes_noisy
from dopa_ext.networks.target import PeriodicCopy, TargetNetwork, TargetRule
from dopa_ext.networks.value import QNetwork
from dopa_ext.replay.buffer import Batch
from dopa_ext.replay.samplers import CheckedSampler, Priorities, Sampler

HuberThreshold = Annotated[Positive, only_with("loss_type", "huber")]
_WITH_EPSILON = Idle("noisy", lambda agent: agent.noisy and not agent.epsilon_with_noise)


@gin.configurable
class ValueAgent(ReplayAgent):
    """This base does Q-learning from replay, with a target network and epsilon-greedy actions.

    `model` and `target` give [batch, actions, atoms].

    A subclass supplies `loss`, and may override `expectation`, `action_values` and `next_action`.
    """

    # The number of steps or updates between two copies into the target network.
    target_update_period: Count = 8000
    target_update_unit: Literal["steps", "updates"] = "steps"  # What `target_update_period` counts.
    # The share of random actions until `min_replay_history` steps are stored.
    epsilon_start: Annotated[Proportion, ONLY_ONLINE, ONLY_WITHOUT_SCHEDULE, _WITH_EPSILON] = 1.0
    # The share of random actions after epsilon's decay.
    epsilon_train: Annotated[Scheduled[Proportion], ONLY_ONLINE, _WITH_EPSILON] = 0.01
    epsilon_eval: Scheduled[Proportion] = 0.001  # The share of random actions in evaluation.
    # The number of steps over which epsilon decays, after `min_replay_history`.
    epsilon_decay_period: Annotated[Natural, ONLY_ONLINE, ONLY_WITHOUT_SCHEDULE, _WITH_EPSILON] = (
        250_000
    )
    double_dqn: bool = False  # The online network picks the action to bootstrap from.
    dueling: bool = False  # Gives the state's value and the actions' advantages separate heads.
    noisy: bool = False  # Noisy dense layers explore, in place of epsilon.
    # Keeps epsilon-greedy exploration beside the noisy layers.
    epsilon_with_noise: Annotated[bool, only_with("noisy")] = False
    # A noisy layer's first standard deviation, times the root of its number of inputs.
    noise_sigma: Annotated[NonNegative, only_with("noisy")] = 0.1
    # How batches are drawn. A reference names your own subclass of dopa_ext.Sampler.
    replay_scheme: Annotated[
        Literal["uniform", "prioritized"] | Callable[..., Any], Selects(("Priorities",))
    ] = "uniform"
    # Terms that are added to the loss, such as @CQLTerm and @DR3Term.
    offline_terms: Sequence[Callable[[], Any]] = ()

    evaluation_parameters = ("epsilon_eval",)

    # Learning.

    def loss(self, batch: Batch) -> tf.Tensor:
        """Gives each sample's loss, as [batch], from `self.model` and `self.target`."""
        raise NotImplementedError

    def added_loss(self, batch: Batch) -> tf.Tensor:
        """Gives the terms that are minimised beside `loss`, but set no priority, as [batch]."""
        return sum((term(self, batch) for term in self._terms), tf.zeros_like(batch.weight))

    def expectation(self, outputs: tf.Tensor) -> tf.Tensor:
        """Turns a network's outputs [batch, actions, atoms] into values [batch, actions]."""
        return tf.reduce_mean(outputs, axis=-1)

    def action_values(self, observation: Observation) -> tf.Tensor:
        """Gives the online network's action values, as [batch, actions]."""
        return self.expectation(self.model(observation))

    def next_action(self, batch: Batch, target_values: tf.Tensor) -> tf.Tensor:
        """Gives the action to bootstrap from, as [batch]. `target_values` is [batch, actions].

        With `double_dqn` the online network chooses (van Hasselt et al., 2016, eq. 4).
        """
        if not self.double_dqn:
            return best_action(target_values, batch.next_observation)
        with without_training():
            return best_action(self.action_values(batch.next_observation), batch.next_observation)

    def learn(self, batch: Batch) -> tf.Tensor:
        with tf.GradientTape() as tape:
            allow_mean = self.replay_scheme == "uniform"  # Priorities need each sample's loss.
            losses = one_for_each_sample(self.loss(batch), batch.weight.shape[0], allow_mean)
            loss = tf.reduce_mean(batch.weight * losses)
            total = loss + tf.reduce_mean(batch.weight * self.added_loss(batch))
        self.learner.minimize(tape, total)
        self.report({"loss": loss})
        return losses

    # Acting.

    @property
    def epsilon(self) -> float:
        only_noise = self.noisy and not self.epsilon_with_noise
        return 0.0 if only_noise else training_epsilon(self, self.min_replay_history)

    def choose(self, inputs: Arrays, rng: np.random.Generator, training: bool) -> Arrays:
        explore = rng.random(count_of(inputs)) < (self.epsilon if training else self.epsilon_eval)
        explorers = np.count_nonzero(explore)
        if explorers == len(explore) and MEMORY not in inputs:  # The network has nothing to do.
            return {"action": random_actions(self.actions, inputs, rng)}
        if training:
            outputs = self.noisy_greedy(inputs, counter=self.steps)
        else:
            outputs = self.compiled_greedy(inputs)
        if explorers:
            random = random_actions(self.actions, inputs, rng)
            outputs["action"] = np.where(explore, random, outputs["action"])
        return outputs

    def greedy(self, inputs: Observation) -> dict[str, tf.Tensor]:
        return {"action": best_action(self.action_values(inputs), inputs)}

    # Building.

    def create_network(self, builder: Builder) -> keras.Layer:
        return QNetwork(builder, self.actions.count, 1, self.dueling)

    def builder(self) -> Builder:
        sigma = self.noise_sigma if self.noisy else None
        return dataclasses.replace(super().builder(), noise_sigma=sigma)

    def build(self) -> None:
        check_joint_actions(self)
        super().build()
        if self.noisy and not takes_noisy(self.model):
            raise ConfigError(
                "With noisy = True, only the network's noise explores, and your create_network "
                "gives a layer whose call has no argument `noisy`. Add it, or bind noisy = False."
            )

    def create_sampler(self) -> Any:
        scheme = self.replay_scheme
        if scheme == "uniform":
            return super().create_sampler()
        if scheme == "prioritized":
            self.parts["priorities"] = Priorities(self.replay, self.setup.run_steps)
            return self.parts["priorities"]
        if not (isinstance(scheme, type) and issubclass(scheme, Sampler)):
            raise ConfigError(
                f"{type(self).__name__}.replay_scheme takes 'uniform', 'prioritized', or a "
                "reference to a subclass of dopa_ext.Sampler."
            )
        self.parts["sampler"] = scheme(self.replay, self.setup.run_steps)
        return CheckedSampler(self.parts["sampler"])

    def create_target_rule(self) -> TargetRule:
        return PeriodicCopy(self.target_update_period, self.target_update_unit)

    def build_learners(self) -> None:
        self.target = self.build_network(self.create_network, target=True)
        self.target_networks.append(TargetNetwork(self.model, self.target))
        if self.offline_terms and (self.memory_size() or not hasattr(self.model, "torso")):
            raise ConfigError(
                f"offline_terms need single steps and a network with a `torso`, and "
                f"{type(self).__name__} has not both. Add your own term in `added_loss`."
            )
        self._terms = [create() for create in self.offline_terms]
        self.learner = self.create_learner()

    def create_learner(self) -> Any:
        return self.new_learner("learner", self.model)

    def diagnose(self) -> dict[str, Any]:
        explores = self.setup.dataset_steps is None
        return {**super().diagnose(), **({"epsilon": self.epsilon} if explores else {})}
