"""The base of the replay agents that act on action values. A subclass adds its loss."""

import dataclasses
from typing import Any, ClassVar, Literal

import gin
import numpy as np

from dopa_ext.agents.bases.replay_agent import ReplayAgent
from dopa_ext.agents.bases.spaces import check_joint_actions, random_actions
from dopa_ext.compute.backend import keras, tf
from dopa_ext.core.hyperparameters import Count, Natural, NonNegative, Proportion
from dopa_ext.core.schedules import linear
from dopa_ext.core.specs import MEMORY, Arrays
from dopa_ext.losses.td import best_action
from dopa_ext.networks.builder import Builder
from dopa_ext.networks.torso import Observation
from dopa_ext.networks.value import QNetwork
from dopa_ext.replay.buffer import Batch
from dopa_ext.replay.priorities import Priorities


@gin.configurable
class ValueAgent(ReplayAgent):
    target_update_period: Count = 8000
    target_update_unit: Literal["steps", "updates"] = "steps"
    epsilon_start: Proportion = 1.0  # Held through the warm-up.
    epsilon_train: Proportion = 0.01
    epsilon_eval: Proportion = 0.001
    epsilon_decay_period: Natural = 250_000
    double_dqn: bool = False
    dueling: bool = False
    noisy: bool = False
    noise_sigma: NonNegative = 0.1
    replay_scheme: Literal["uniform", "prioritized"] = "uniform"

    evaluation_parameters: ClassVar[tuple[str, ...]] = ("epsilon_eval",)

    def loss(self, batch: Batch) -> tf.Tensor:
        """Each sample's loss, [batch], from `self.model` and `self.target`."""
        raise NotImplementedError

    def create_network(self, builder: Builder) -> keras.Layer:
        return QNetwork(builder, self.actions.count, 1, self.dueling)

    def expectation(self, outputs: tf.Tensor) -> tf.Tensor:
        """A network's outputs [batch, actions, atoms] as action values [batch, actions]."""
        return tf.reduce_mean(outputs, axis=-1)

    def action_values(self, inputs: Observation) -> tf.Tensor:
        return self.expectation(self.model(inputs))

    def next_action(self, batch: Batch, target_values: tf.Tensor) -> tf.Tensor:
        """The action to bootstrap from. Double DQN is van Hasselt et al. (2016), eq. 4."""
        values = self.action_values(batch.next_observation) if self.double_dqn else target_values
        return best_action(values, batch.next_observation)

    def build(self) -> None:
        check_joint_actions(self)
        super().build()

    def builder(self) -> Builder:
        sigma = self.noise_sigma if self.noisy else None
        return dataclasses.replace(super().builder(), noise_sigma=sigma)

    def build_training(self, example: Arrays) -> None:
        super().build_training(example)
        self.priorities = None
        if self.replay_scheme == "prioritized":
            self.priorities = self.parts["priorities"] = Priorities(self.replay)
            self._anneal_steps = self.duration(self.priorities.anneal_steps)

    def unused(self) -> dict[str, str | None]:
        exploration = ("epsilon_start", "epsilon_train", "epsilon_decay_period")
        idle = dict.fromkeys(exploration if self.noisy else ["noise_sigma"], "noisy")
        return {**super().unused(), **idle, "Priorities": "replay_scheme"}

    @property
    def epsilon(self) -> float:
        if self.noisy:
            return 0.0
        elapsed = self.steps - self.min_replay_history
        return linear(self.epsilon_start, self.epsilon_train, elapsed, self.epsilon_decay_period)

    def choose(self, inputs: Arrays, rng: np.random.Generator, training: bool) -> Arrays:
        count = len(next(iter(inputs.values())))
        explore = rng.random(count) < (self.epsilon if training else self.epsilon_eval)
        explorers = np.count_nonzero(explore)
        if explorers == count and MEMORY not in inputs:
            return {"action": random_actions(self.actions, inputs, rng)}
        outputs = self.greedy_in_training(inputs) if training else self.compiled_greedy(inputs)
        if explorers:
            random = random_actions(self.actions, inputs, rng)
            outputs["action"] = np.where(explore, random, outputs["action"])
        return outputs

    def greedy(self, inputs: Observation) -> dict[str, tf.Tensor]:
        return {"action": best_action(self.action_values(inputs), inputs)}

    def sample_and_learn(self) -> None:
        if self.priorities is None:
            super().sample_and_learn()
        else:
            beta = linear(self.priorities.importance_exponent, 1, self.steps, self._anneal_steps)
            positions, weights = self.priorities.draw(self.rng, self.replay.batch_size, beta)
            losses = self.learn_from(self.batch_at(positions, self.rng)._replace(weight=weights))
            self.priorities.update(positions, losses)

    def learn(self, batch: Batch) -> tuple[tf.Tensor, dict[str, tf.Tensor]]:
        with tf.GradientTape() as tape:
            losses = self.loss(batch)
            loss = tf.reduce_mean(batch.weight * losses)
        self.learner.minimize(tape, loss)
        return losses, {"loss": loss}

    def update(self) -> None:
        super().update()
        if self.target_update_unit == "updates" and self.updates % self.target_update_period == 0:
            self.sync_target()

    def after_step(self) -> None:
        if self.target_update_unit == "steps" and self.steps % self.target_update_period == 0:
            self.sync_target()

    def sync_target(self) -> None:
        for target, online in zip(self.target.weights, self.model.weights, strict=True):
            target.value.assign(online.value)

    def diagnose(self) -> dict[str, Any]:
        return {**super().diagnose(), "epsilon": self.epsilon}
