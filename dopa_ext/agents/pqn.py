"""PQN: Gallici et al. (2025), "Simplifying deep temporal difference learning"."""

import dataclasses
from typing import Any, ClassVar

import numpy as np

from dopa_ext.agents.bases.on_policy import OnPolicyAgent, Samples
from dopa_ext.agents.bases.spaces import check_joint_actions, random_actions
from dopa_ext.agents.registry import register_agent
from dopa_ext.compute.backend import keras, tf
from dopa_ext.core.errors import ConfigError
from dopa_ext.core.hyperparameters import Count, Natural, Positive, Proportion
from dopa_ext.core.schedules import linear
from dopa_ext.core.specs import Arrays
from dopa_ext.losses.td import only_legal, take, td_loss
from dopa_ext.networks.builder import Builder, InitializerName
from dopa_ext.networks.normalizer import NormalizedPictures
from dopa_ext.networks.torso import Observation
from dopa_ext.networks.value import QNetwork


@register_agent("pqn")
class PQNAgent(OnPolicyAgent):
    initializer: InitializerName = "orthogonal"
    max_grad_norm: Positive | None = 10.0
    gae_lambda: Proportion = 0.65
    num_epochs: Count = 4
    minibatch_size: Count = 256
    epsilon_train: Proportion = 0.01
    epsilon_eval: Proportion = 0.001
    epsilon_decay_period: Natural = 1_000_000
    dueling: bool = False
    normalize_pictures: bool = False  # By each pixel's running mean and deviation.

    evaluation_parameters: ClassVar[tuple[str, ...]] = ("epsilon_eval",)

    def create_network(self, builder: Builder) -> keras.Layer:
        check_joint_actions(self)
        builder = dataclasses.replace(builder, layer_norm=True)
        network = QNetwork(builder, self.actions.count, 1, self.dueling)
        if not self.normalize_pictures:
            return network
        pictures = {name: part for name, part in self.inputs.items() if len(part.shape) == 3}
        if not pictures:
            raise ConfigError(
                "normalize_pictures needs an environment with pictures. Bind it to False."
            )
        return NormalizedPictures(network, pictures)

    def build(self) -> None:
        super().build()
        self._act = self.compile(self.best)

    def build_training(self, example: Arrays) -> None:
        super().build_training(example)
        self.learner = self.new_learner("learner", self.model)
        self._learn = self.compile(self.learn)

    def action_values(self, inputs: Observation) -> tf.Tensor:
        return self.model(inputs)[..., 0]

    def best(self, inputs: Observation) -> dict[str, tf.Tensor]:
        """The legal action of highest value, and that value. Each is [batch]."""
        values = only_legal(self.action_values(inputs), inputs)
        return {"action": tf.argmax(values, axis=1), "value": tf.reduce_max(values, axis=1)}

    def state_values(self, inputs: Observation) -> tf.Tensor:
        return self.best(inputs)["value"]

    def greedy(self, inputs: Observation) -> dict[str, tf.Tensor]:
        return {"action": self.best(inputs)["action"]}

    @property
    def epsilon(self) -> float:
        return linear(1, self.epsilon_train, self.steps, self.epsilon_decay_period)

    def choose(self, inputs: Arrays, rng: np.random.Generator, training: bool) -> Arrays:
        outputs = self._act(inputs)
        greedy, random = outputs["action"], random_actions(self.actions, inputs, rng)
        explore = rng.random(len(greedy)) < (self.epsilon if training else self.epsilon_eval)
        return {**outputs, "action": np.where(explore, random, greedy)}

    def learn_rollout(self, rollout: Arrays) -> None:
        self.add_targets(rollout)  # Peng's Q(lambda), since each state's value is its largest Q.
        for samples in self.minibatches(rollout, self.num_epochs, self.minibatch_size):
            self.begin_update()
            self.report(self._learn(samples))
        if self.normalize_pictures:  # Only now, so that learning sees the inputs as acting did.
            self.model.update({name: rollout[name][-1] for name in self.inputs})

    def learn(self, samples: Samples) -> dict[str, tf.Tensor]:
        with tf.GradientTape() as tape:
            values = take(self.action_values(samples.inputs), samples.steps["action"])  # [batch]
            loss = tf.reduce_mean(td_loss(values, samples.steps["target"], "mse"))
        self.learner.minimize(tape, loss)
        return {"loss": loss}

    def diagnose(self) -> dict[str, Any]:
        return {**super().diagnose(), "epsilon": self.epsilon}
