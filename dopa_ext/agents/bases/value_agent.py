"""The base of the replay agents that act on action values. A subclass adds its loss."""

import contextlib
import dataclasses
import logging
from collections.abc import Callable, Sequence
from typing import Any, Literal

import gin
import numpy as np

from dopa_ext.agents.bases.action_spaces import check_joint_actions
from dopa_ext.agents.bases.exploration import (
    EpsilonGreedy,
    count_of,
    idle_epsilons,
    random_actions,
    training_epsilon,
)
from dopa_ext.agents.bases.replay_agent import ReplayAgent
from dopa_ext.compute.backend import keras, tf
from dopa_ext.core.errors import ConfigError
from dopa_ext.core.hyperparameters import Count, Natural, NonNegative, Proportion
from dopa_ext.core.schedules import Scheduled, linear
from dopa_ext.core.specs import MEMORY, Arrays
from dopa_ext.losses.shapes import one_for_each_sample
from dopa_ext.losses.td import best_action
from dopa_ext.networks.builder import Builder
from dopa_ext.networks.network import Observation, takes_noisy
from dopa_ext.networks.target import TargetNetwork
from dopa_ext.networks.value import QNetwork
from dopa_ext.replay.buffer import Batch
from dopa_ext.replay.priorities import Priorities


@gin.configurable
class ValueAgent(ReplayAgent):
    """Q-learning with a target network. `model` and `target` give [batch, actions, atoms].

    A subclass supplies `loss`, and may override `expectation`, `action_values` and `next_action`.
    """

    target_update_period: Count = 8000  # Between two copies into the target network.
    target_update_unit: Literal["steps", "updates"] = "steps"  # What that period counts.
    epsilon_start: Proportion = 1.0  # The share of random actions through the warm-up.
    epsilon_train: Scheduled[Proportion] = 0.01  # The share of random actions after the fall.
    epsilon_eval: Scheduled[Proportion] = 0.001  # The share of random actions in evaluation.
    epsilon_decay_period: Natural = 250_000  # Steps that epsilon's fall takes, after the warm-up.
    double_dqn: bool = False  # The online network picks the action to bootstrap from.
    dueling: bool = False  # Separate heads for the state's value and the actions' advantages.
    noisy: bool = False  # Noisy dense layers explore, in place of epsilon.
    epsilon_with_noise: bool = False  # Epsilon explores beside that noise.
    noise_sigma: NonNegative = 0.1  # Their first deviation, times the root of their inputs.
    replay_scheme: Literal["uniform", "prioritized"] = "uniform"  # How batches are drawn.
    offline_terms: Sequence[Callable[[], Any]] = ()  # @CQLTerm and @DR3Term, added to the loss.

    evaluation_parameters = ("epsilon_eval",)
    for_exploring = ("epsilon_start", "epsilon_train", "epsilon_decay_period")

    # Learning.

    def loss(self, batch: Batch) -> tf.Tensor:
        """Each sample's loss, [batch], from `self.model` and `self.target`."""
        raise NotImplementedError

    def added_loss(self, batch: Batch) -> tf.Tensor:
        """Terms that are descended with `loss`, but set no priority: [batch]."""
        return sum((term(self, batch) for term in self._terms), tf.zeros_like(batch.weight))

    def expectation(self, outputs: tf.Tensor) -> tf.Tensor:
        """A network's outputs [batch, actions, atoms] as action values [batch, actions]."""
        return tf.reduce_mean(outputs, axis=-1)

    def action_values(self, observation: Observation) -> tf.Tensor:
        """The online network's, [batch, actions]."""
        return self.expectation(self.model(observation))

    def next_action(self, batch: Batch, target_values: tf.Tensor) -> tf.Tensor:
        """The action to bootstrap from, [batch]. Double DQN is van Hasselt et al. (2016), eq. 4."""
        if not self.double_dqn:
            return best_action(target_values, batch.next_observation)
        with self.without_statistics():
            return best_action(self.action_values(batch.next_observation), batch.next_observation)

    def without_statistics(self) -> contextlib.AbstractContextManager[None]:
        """For a pass beside the one that an update learns from: no dropout, and no batch norm's."""
        return self._functions.in_mode(self._functions.mode._replace(training=False))

    def learn(self, batch: Batch) -> tf.Tensor:
        with tf.GradientTape() as tape:
            losses = self.loss(batch)
            losses = one_for_each_sample(losses, batch.weight.shape[0], self.priorities is None)
            loss = tf.reduce_mean(batch.weight * losses)
            total = loss + tf.reduce_mean(batch.weight * self.added_loss(batch))
        self.learner.minimize(tape, total)
        self.report({"loss": loss})
        return losses

    def sample(self) -> Batch:
        if self.priorities is None:
            return super().sample()
        beta = linear(self.priorities.importance_exponent, 1, self.steps, self._anneal_steps)
        self._drawn, weights = self.priorities.draw(self.rng, self.replay.batch_size, beta)
        return self.batch_at(self._drawn, self.rng)._replace(weight=weights)

    def update(self, batch: Batch) -> np.ndarray:
        losses = super().update(batch)
        if self.priorities is not None:
            self.priorities.update(self._drawn, losses)
        if self.target_update_unit == "updates" and self.updates % self.target_update_period == 0:
            self.target_network.copy()
        return losses

    def advance(self) -> None:
        super().advance()
        due = self.steps % self.target_update_period == 0 and self.steps > self.min_replay_history
        if due and self.target_update_unit == "steps":
            self.target_network.copy()

    # Acting.

    @property
    def epsilon(self) -> float:
        only_noise = self.noisy and not self.epsilon_with_noise
        return 0.0 if only_noise else training_epsilon(self, self._exploration)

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
            logging.warning(
                "With noisy = True, only the network's noise explores, and your create_network "
                "gives a layer whose call has no argument `noisy`. Add it, or bind noisy = False."
            )
        schedule = (self.epsilon_start, self.epsilon_train, self.min_replay_history)
        self._exploration = EpsilonGreedy(*schedule, self.epsilon_decay_period)

    def build_learners(self) -> None:
        self.target = self.build_network(self.create_network, target=True)
        self.target_network = TargetNetwork(self.model, self.target)
        if self.offline_terms and (self.memory_size() or not hasattr(self.model, "torso")):
            raise ConfigError(
                f"offline_terms need single steps and a network with a `torso`, and "
                f"{type(self).__name__} has not both. Add your own term in `added_loss`."
            )
        self._terms, self.priorities = [create() for create in self.offline_terms], None
        if self.replay_scheme == "prioritized":
            self.priorities = self.parts["priorities"] = Priorities(self.replay)
            self._anneal_steps = self.duration(self.priorities.anneal_steps)
        self.learner = self.create_learner()

    def create_learner(self) -> Any:
        return self.new_learner("learner", self.model)

    def unused(self) -> dict[str, str | None]:
        of_noise = () if self.epsilon_with_noise else self.for_exploring
        idle = dict.fromkeys(
            of_noise if self.noisy else ["noise_sigma", "epsilon_with_noise"], "noisy"
        )
        return {**super().unused(), **idle_epsilons(self), **idle, "Priorities": "replay_scheme"}

    def diagnose(self) -> dict[str, Any]:
        explores = self.setup.dataset_steps is None
        return {**super().diagnose(), **({"epsilon": self.epsilon} if explores else {})}


def idle_threshold(agent: Any) -> dict[str, str | None]:
    """For the `unused` of an agent with `loss_type` and `huber_threshold`."""
    return {"huber_threshold": "loss_type"} if agent.loss_type == "mse" else {}
