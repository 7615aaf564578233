"""PQN: Gallici et al. (2025), "Simplifying deep temporal difference learning"."""

import dataclasses
from collections.abc import Iterator
from typing import Annotated, Any

import numpy as np

from dopa_ext.agents.bases.action_spaces import check_joint_actions
from dopa_ext.agents.bases.exploration import (
    ONLY_WITHOUT_SCHEDULE,
    random_actions,
    training_epsilon,
)
from dopa_ext.agents.bases.on_policy import OnPolicyAgent
from dopa_ext.agents.registry import register_agent
from dopa_ext.compute.backend import keras, tf
from dopa_ext.core.errors import ConfigError
from dopa_ext.core.hyperparameters import Count, Natural, Proportion
from dopa_ext.core.schedules import Scheduled
from dopa_ext.core.specs import Arrays
from dopa_ext.losses.td import only_legal, take, td_loss
from dopa_ext.networks.builder import Builder
from dopa_ext.networks.network import Observation
from dopa_ext.networks.normalizer import NormalizedImages
from dopa_ext.networks.value import QNetwork
from dopa_ext.replay.rollouts import RolloutBatch


@register_agent("pqn")
class PQNAgent(OnPolicyAgent):
    """PQN is Q-learning on rollouts, with layer normalization and no replay or target network.

    A subclass may override `loss` and `action_values`.
    """

    initializer = "orthogonal"
    max_grad_norm = 10.0
    gae_lambda = 0.65
    num_epochs: Count = 4  # The number of passes over each rollout.
    minibatch_size: Count = 256  # The number of steps in each update.
    # The share of random actions at step 0.
    epsilon_start: Annotated[Proportion, ONLY_WITHOUT_SCHEDULE] = 1.0
    # The share of random actions after epsilon's decay.
    epsilon_train: Scheduled[Proportion] = 0.01
    epsilon_eval: Scheduled[Proportion] = 0.001  # The share of random actions in evaluation.
    # The number of steps over which epsilon decays.
    epsilon_decay_period: Annotated[Natural, ONLY_WITHOUT_SCHEDULE] = 1_000_000
    dueling: bool = False  # Gives the state's value and the actions' advantages separate heads.
    normalize_pictures: bool = False  # Standardises each pixel by its running statistics.

    evaluation_parameters = ("epsilon_eval",)

    def batches(self, rollout: Arrays) -> Iterator[RolloutBatch]:
        # The targets are Peng's Q(lambda), since a state's value is its largest action value.
        rollout = self.with_targets(rollout)
        return iter(self.minibatches(rollout, self.num_epochs, self.minibatch_size))

    def loss(self, batch: RolloutBatch) -> tf.Tensor:
        """Gives the squared error from the lambda-return, as [batch].

        This is the loss of Gallici et al. (2025), algorithm 1.
        """
        return td_loss(take(self.action_values(batch.observation), batch.action), batch.target)

    def action_values(self, observation: Observation) -> tf.Tensor:
        return self.model(observation)[..., 0]

    def greedy(self, inputs: Observation) -> dict[str, tf.Tensor]:
        values = only_legal(self.action_values(inputs), inputs)
        return {"action": tf.argmax(values, axis=1), "value": tf.reduce_max(values, axis=1)}

    def state_values(self, inputs: Observation) -> tf.Tensor:
        return self.greedy(inputs)["value"]

    @property
    def epsilon(self) -> float:
        return training_epsilon(self, delay=0)

    def choose(self, inputs: Arrays, rng: np.random.Generator, training: bool) -> Arrays:
        outputs = self.compiled_greedy(inputs)
        random = random_actions(self.actions, inputs, rng)
        explore = rng.random(len(random)) < (self.epsilon if training else self.epsilon_eval)
        return {**outputs, "action": np.where(explore, random, outputs["action"])}

    def build(self) -> None:
        check_joint_actions(self)
        super().build()

    def create_network(self, builder: Builder) -> keras.Layer:
        builder = dataclasses.replace(builder, layer_norm=True)
        network = QNetwork(builder, self.actions.count, 1, self.dueling)
        if not self.normalize_pictures:
            return network
        images = {name: part for name, part in self.inputs.items() if len(part.shape) == 3}
        if not images:
            raise ConfigError(
                "normalize_pictures needs an environment with images. Bind it to False."
            )
        return NormalizedImages(network, images)

    def _update_statistics(self, rollout: Arrays) -> None:
        if self.normalize_pictures:
            self.model.update({name: rollout[name][-1] for name in self.inputs})

    def diagnose(self) -> dict[str, Any]:
        return {**super().diagnose(), "epsilon": self.epsilon}
