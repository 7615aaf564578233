"""DDPG: Lillicrap et al. (2016), "Continuous control with deep reinforcement learning".

Actions here lie in [-1, 1], so every noise scale is a share of each dimension's own half range.
"""

from typing import ClassVar, Literal

import numpy as np

from dopa_ext.agents.bases.replay_agent import ReplayAgent
from dopa_ext.agents.bases.spaces import check_bounded_actions
from dopa_ext.agents.registry import register_agent
from dopa_ext.compute.backend import keras, tf
from dopa_ext.compute.compiled import Shapes
from dopa_ext.core.hyperparameters import Count, NonNegative, Proportion
from dopa_ext.core.specs import Arrays
from dopa_ext.losses.td import td_loss
from dopa_ext.networks.builder import Builder, InitializerName
from dopa_ext.networks.control import Actor, Critics
from dopa_ext.networks.layers import Link
from dopa_ext.networks.torso import Observation
from dopa_ext.networks.weights import Variables, named_variables
from dopa_ext.replay.buffer import Batch

_DRIFT = "noise"  # The Ornstein-Uhlenbeck process's part of the acting state.
_MAX_PRODUCTS_FOR_XLA = 10**7  # In a forward pass. Above this, oneDNN's products are faster.


@register_agent("ddpg")
class DDPGAgent(ReplayAgent):
    initializer: InitializerName = "fan_in"
    update_period: Count = 1
    actor_update_period: Count = 2  # In updates. The targets move after the actor does.
    tau: Proportion = 0.005  # The online weights' share in each move of the targets.
    exploration: Literal["gaussian", "ornstein_uhlenbeck"] = "gaussian"
    exploration_noise: NonNegative = 0.1
    noise_reversion: Proportion = 0.15  # Ornstein-Uhlenbeck: x <- (1 - this) x + noise.

    num_critics: ClassVar[int] = 1

    def create_network(self, builder: Builder) -> keras.Layer:
        check_bounded_actions(self)
        return Actor(builder, self.actions.dimensions)

    def build_learners(self) -> None:
        self.critics, self.target_critics = self._new_critics(), self._new_critics()
        self.actor_learner = self.new_learner("actor_learner", self.model)
        self.critic_learner = self.new_learner("critic_learner", self.critics)
        self.parts["critics"] = Variables(named_variables(self.critics))
        self.parts["target_critics"] = Variables(named_variables(self.target_critics))
        self._learn_both = self.compile_with_noise(self.learn_both, "learning")

    def wants_xla(self, shapes: Shapes) -> bool:
        rows = shapes[0][0]
        small = rows == 1 or rows * self.model.count_params() <= _MAX_PRODUCTS_FOR_XLA
        return small and super().wants_xla(shapes)

    def greedy(self, inputs: Observation) -> dict[str, tf.Tensor]:
        return {"action": self.model(inputs)}

    def initial_state(self, num_envs: int) -> Arrays:
        state = super().initial_state(num_envs)
        if self.exploration == "ornstein_uhlenbeck":
            state[_DRIFT] = np.zeros((num_envs, self.actions.dimensions), np.float32)
        return state

    def choose(self, inputs: Arrays, rng: np.random.Generator, training: bool) -> Arrays:
        if not training:
            return self.compiled_greedy(inputs)
        shape = (len(next(iter(inputs.values()))), self.actions.dimensions)
        if self.steps < self.min_replay_history:
            return {"action": rng.uniform(-1, 1, shape).astype(np.float32)}
        outputs = self.greedy_in_training(inputs)
        noise = self.exploration_noise * rng.standard_normal(shape, np.float32)
        if _DRIFT in inputs:
            noise = outputs[_DRIFT] = noise + (1 - self.noise_reversion) * inputs[_DRIFT]
        return {**outputs, "action": (outputs["action"] + noise).clip(-1, 1)}

    def target_actions(self, observation: Observation) -> tf.Tensor:
        return self.target(observation)

    def learn(self, batch: Batch) -> tuple[tf.Tensor, dict[str, tf.Tensor]]:
        following = batch.next_observation
        next_values = self.target_critics(following, self.target_actions(following))
        targets = batch.reward + batch.discount * tf.reduce_min(next_values, axis=0)  # [batch]
        with tf.GradientTape() as tape:
            values = self.critics(batch.observation, batch.action)
            losses = tf.add_n([td_loss(value, targets, "mse") for value in values])
            loss = tf.reduce_mean(losses)
        self.critic_learner.minimize(tape, loss)
        return losses, {"loss": loss}

    def learn_actor(self, observation: Observation) -> dict[str, tf.Tensor]:
        """Eq. 6: climbs the first critic."""
        with tf.GradientTape() as tape:
            loss = -tf.reduce_mean(self.critics(observation, self.model(observation))[0])
        self.actor_learner.minimize(tape, loss)
        for slow, fast in ((self.target, self.model), (self.target_critics, self.critics)):
            for target, online in zip(slow.trainable_weights, fast.trainable_weights, strict=True):
                target.value.assign_add(self.tau * (online.value - target.value))
        return {"actor_loss": loss}

    def learn_both(self, batch: Batch) -> tuple[tf.Tensor, dict[str, tf.Tensor]]:
        """In one call, so that the parts that do not depend on each other run side by side."""
        losses, scalars = self.learn(batch)
        return losses, {**scalars, **self.learn_actor(batch.observation)}

    def learn_from(self, batch: Batch) -> np.ndarray:
        if self.updates % self.actor_update_period:
            return super().learn_from(batch)
        losses, scalars = self._learn_both(batch, np.array(self.updates))
        self.report(scalars)
        return losses

    def links(self) -> list[Link]:
        return self.model.links() + self.critics.links()

    def probe(self, batch: Batch) -> None:
        self.model(batch.observation)
        self.critics(batch.observation, batch.action)

    def unused(self) -> dict[str, str | None]:
        return {"noise_reversion": "exploration"} if self.exploration == "gaussian" else {}

    def _new_critics(self) -> Critics:
        critics = Critics(self.builder(), self.actions.dimensions, self.num_critics)
        critics(self.builder().example(), tf.zeros([1, self.actions.dimensions]))
        return critics
