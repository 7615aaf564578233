"""The bases of the replay agents for continuous actions: an actor, and critics that judge it.

Actions here lie in [-1, 1], so every noise scale is a share of each dimension's own half range.
"""

from typing import Annotated, Any, ClassVar, Literal

import gin
import numpy as np

from dopa_ext.agents.bases.action_spaces import check_bounded_actions
from dopa_ext.agents.bases.exploration import DRIFT, ActionNoise, random_actions
from dopa_ext.agents.bases.replay_agent import ONLY_ONLINE, ReplayAgent
from dopa_ext.compute.backend import keras, tf
from dopa_ext.compute.dispatch import Workload
from dopa_ext.core.hyperparameters import Count, Idle, NonNegative, Proportion, only_with
from dopa_ext.core.schedules import Scheduled
from dopa_ext.core.specs import Arrays
from dopa_ext.losses.shapes import batch_mean, one_for_each_sample
from dopa_ext.losses.td import td_loss
from dopa_ext.networks.builder import Builder
from dopa_ext.networks.control import Actor, Critics
from dopa_ext.networks.network import Observation
from dopa_ext.networks.target import Polyak, TargetNetwork, TargetRule
from dopa_ext.optim.learner import Learner
from dopa_ext.replay.buffer import Batch

Tau = Annotated[Scheduled[Proportion], Idle(None, lambda agent: not agent.has_target_critics)]


@gin.configurable
class ActorCriticAgent(ReplayAgent):
    """This base trains an actor and its critics from replay, for continuous actions.

    `model` is the actor. `critics` and `target_critics` give a list of values, each [batch]. A
    subclass supplies `create_network`, `choose`, `greedy`, `targets` and `actor_loss`.
    """

    initializer = "fan_in"
    update_period = 1
    # The number of critic updates for each update of the actor. The targets move after the actor.
    actor_update_period: Count = 2
    tau: Tau = 0.005  # The online weights' share in each Polyak update of the target networks.

    num_critics = 1
    has_target_critics: ClassVar[bool] = True

    def targets(self, batch: Batch) -> tf.Tensor:
        """Gives the value that each critic should predict, as [batch]."""
        raise NotImplementedError

    def actor_loss(self, batch: Batch) -> tf.Tensor:
        """Gives the actor's loss for each sample, as [batch]."""
        raise NotImplementedError

    def loss(self, batch: Batch) -> tf.Tensor:
        """Gives each sample's squared TD errors, summed over the critics, as [batch]."""
        targets = self.targets(batch)
        return tf.add_n(
            [td_loss(q, targets) for q in self.critics(batch.observation, batch.action)]
        )

    def learn(self, batch: Batch) -> tf.Tensor:
        with tf.GradientTape() as tape:
            losses = one_for_each_sample(self.loss(batch), batch.weight.shape[0])
            loss = tf.reduce_mean(losses)
        self.critic_learner.minimize(tape, loss)
        self.report({"loss": loss})
        return losses

    def learn_with_actor(self, batch: Batch) -> tf.Tensor:
        """Trains the critics and then the actor, and moves the target networks.

        One compiled call does it all, so that independent parts can run side by side.
        """
        losses = self.learn(batch)
        with tf.GradientTape(persistent=True) as tape:
            loss = batch_mean(self.actor_loss(batch), batch.weight.shape[0])
        for learner in (self.actor_learner, *self.beside_the_actor):
            learner.minimize(tape, loss)
        self.report({"actor_loss": loss})
        self.target_rule.inside_update(self.target_networks)
        return losses

    def update(self, batch: Batch) -> np.ndarray:
        self.updates += 1
        alone = self.updates % self.actor_update_period
        learn = self.compiled_learn if alone else self._compiled_learn_with_actor
        return learn(batch, counter=self.updates)

    def build(self) -> None:
        check_bounded_actions(self)
        super().build()

    def build_learners(self) -> None:
        actions = tf.zeros([1, self.actions.dimensions])
        self.critics = self.build_network(self.create_critics, actions)
        self.beside_the_actor: list[Learner] = []  # These learners descend `actor_loss` too.
        if self.has_target_critics:
            self.target_critics = self.build_network(self.create_critics, actions, target=True)
            self.target_networks.append(TargetNetwork(self.critics, self.target_critics))
        actor, critic = (self.new_rule(scope, self.optimizer) for scope in ("actor", "critic"))
        self.actor_learner = self.add_learner("actor_learner", [self.model], actor)
        self.critic_learner = self.add_learner("critic_learner", [self.critics], critic)
        self._compiled_learn_with_actor = self.compile_update(self.learn_with_actor)

    def create_target_rule(self) -> TargetRule:
        return Polyak(lambda: self.tau)

    def create_critics(self, builder: Builder) -> keras.Layer:
        return Critics(builder, self.num_critics)

    def workload(self) -> Workload:
        return super().workload()._replace(actor_weights=self.parameter_count())

    def recycled_networks(self) -> list[keras.Layer]:
        return [self.model, self.critics]

    def probe(self, inputs: Observation, actions: tf.Tensor) -> Any:
        return self.model(inputs), self.critics(inputs, actions)

    def probe_update(self, batch: Batch) -> None:
        self.learn_with_actor(batch)


@gin.configurable
class DeterministicPolicyAgent(ActorCriticAgent):
    """This base has an actor that gives one action, and explores by adding noise to it.

    `target` is the actor's target network.
    """

    # The kind of noise that is added to the actions in training.
    exploration: Annotated[Literal["gaussian", "ornstein_uhlenbeck"], ONLY_ONLINE] = "gaussian"
    # The exploration noise's standard deviation.
    exploration_noise: Annotated[Scheduled[NonNegative], ONLY_ONLINE] = 0.1
    # Ornstein-Uhlenbeck noise follows x <- (1 - this) x + Gaussian noise.
    noise_reversion: Annotated[
        Proportion, only_with("exploration", "ornstein_uhlenbeck"), ONLY_ONLINE
    ] = 0.15

    def choose(self, inputs: Arrays, rng: np.random.Generator, training: bool) -> Arrays:
        if not training:
            return self.compiled_greedy(inputs)
        if self.steps < self.min_replay_history:
            return {"action": random_actions(self.actions, inputs, rng)}
        actions = self.noisy_greedy(inputs, counter=self.steps)["action"]
        noise = ActionNoise(self.exploration_noise, self.noise_reversion)
        return noise.perturbed(actions, inputs, rng)

    def greedy(self, inputs: Observation) -> dict[str, tf.Tensor]:
        return {"action": self.model(inputs)}

    def initial_state(self, num_envs: int) -> Arrays:
        state = super().initial_state(num_envs)
        if self.exploration == "ornstein_uhlenbeck":
            state[DRIFT] = np.zeros((num_envs, self.actions.dimensions), np.float32)
        return state

    def create_network(self, builder: Builder) -> keras.Layer:
        return Actor(builder, self.actions.dimensions)

    def build_learners(self) -> None:
        super().build_learners()
        self.target = self.build_network(self.create_network, target=True)
        self.target_networks.append(TargetNetwork(self.model, self.target))
