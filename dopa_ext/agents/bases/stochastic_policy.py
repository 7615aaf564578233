"""The base of SAC and its successors: a squashed Gaussian actor, and its entropy's temperature."""

import math
from collections.abc import Callable
from typing import Annotated, Any, Literal

import gin
import numpy as np

from dopa_ext.agents.bases.actor_critic import ActorCriticAgent
from dopa_ext.agents.bases.exploration import count_of, random_actions
from dopa_ext.agents.bases.protocol import ENVIRONMENT
from dopa_ext.agents.bases.scheduled import is_scheduled
from dopa_ext.compute import noise
from dopa_ext.compute.backend import keras, tf
from dopa_ext.compute.context import EXPLORING
from dopa_ext.core.errors import ConfigError
from dopa_ext.core.hyperparameters import Idle, NonNegative, Positive, only_with
from dopa_ext.core.limits import Ensemble
from dopa_ext.core.schedules import Scheduled
from dopa_ext.core.specs import Arrays
from dopa_ext.networks.builder import Builder
from dopa_ext.networks.control import Critics, GaussianActor, Temperature
from dopa_ext.networks.distributions import SquashedGaussian, standard_draws
from dopa_ext.networks.network import Observation

_WITH_OTHER_BOUNDS = Idle(ENVIRONMENT, lambda agent: agent.actions.log_radius == 0)


@gin.configurable
class StochasticPolicyAgent(ActorCriticAgent):
    """This base has a squashed Gaussian actor, whose entropy a temperature weighs, as in SAC.

    `model` gives the parameters of `distribution`.

    A subclass supplies `targets`, and an `actor_loss` that includes `entropy_loss`.
    """

    actor_update_period = 1
    num_critics: Ensemble = 2  # How many critics learn side by side.
    # The critics' torso. None gives them the same architecture as the actor.
    critic_network: Callable[[], Any] | None = None
    learn_temperature: bool = True  # Moves the temperature so that the entropy meets its target.
    # The entropy's weight, alpha. Where the temperature is learnt, this is its first value.
    temperature: Scheduled[NonNegative] = 1.0
    # The units of log probabilities and entropies. 'scaled' has each dimension's bounds at -1 and
    # 1. In the environment's units, a narrow box makes every step costly, and ending an episode
    # pays.
    entropy_units: Annotated[Literal["scaled", "environment"], _WITH_OTHER_BOUNDS] = "scaled"
    # The entropy that the temperature aims at, in `entropy_units`, for d action dimensions. None is
    # -d in the scaled units.
    target_entropy: Annotated[
        float | Literal["-d", "-d/2"] | None, only_with("learn_temperature")
    ] = None
    reward_scale_factor: Positive = 1.0  # Multiplies the rewards in the critics' targets.
    clip_log_std: bool = True  # Keeps the logarithm of the policy's deviation within [-20, 2].
    sample_in_evaluation: bool = False  # Evaluation draws its actions, and does not take the mean.

    evaluation_parameters = ("sample_in_evaluation",)

    # Learning.

    @property
    def alpha(self) -> tf.Tensor | float:
        """Gives the current temperature, through which no gradient passes."""
        if not self.learn_temperature:
            return self.temperature
        return tf.stop_gradient(tf.exp(self.learnt_temperature.log_alpha))

    def draw(self, observation: Observation, training: bool = False) -> tuple[tf.Tensor, tf.Tensor]:
        """Draws reparameterised actions [batch, dimensions], with log probabilities [batch]."""
        policy = self.distribution(self.model(observation, training=training))
        return policy.draw(noise.normal(policy.mean.shape))

    def entropy_loss(self, log_probabilities: tf.Tensor) -> tf.Tensor:
        """Gives the actor's entropy term plus the temperature's loss, from [batch] to [batch].

        The temperature's loss is that of Haarnoja et al. (2018), eq. 18.
        """
        self.report({"entropy": -tf.reduce_mean(log_probabilities), "temperature": self.alpha})
        loss = self.alpha * log_probabilities
        if self.learn_temperature:
            excess = tf.stop_gradient(-log_probabilities - self._wanted_entropy)
            loss += self.learnt_temperature.log_alpha * excess
        return loss

    # Acting.

    def distribution(self, parameters: tf.Tensor) -> SquashedGaussian:
        return SquashedGaussian(parameters, self._log_radius(), self.clip_log_std)

    def _log_radius(self) -> float:
        return self.actions.log_radius if self.entropy_units == "environment" else 0.0

    def choose(self, inputs: Arrays, rng: np.random.Generator, training: bool) -> Arrays:
        if not (training or self.sample_in_evaluation):
            return self.compiled_greedy(inputs)
        if training and self.steps < self.min_replay_history:
            return {"action": random_actions(self.actions, inputs, rng)}
        draws = standard_draws(self.actions, count_of(inputs), rng)
        return self._sample(inputs, draws, counter=self.steps if training else None)

    def greedy(self, inputs: Observation) -> dict[str, tf.Tensor]:
        return {"action": tf.tanh(self.distribution(self.model(inputs)).mean)}

    def _sample_actions(self, inputs: Observation, draws: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"action": self.distribution(self.model(inputs)).draw(draws)[0]}

    # Building.

    def create_network(self, builder: Builder) -> keras.Layer:
        return GaussianActor(builder, self.actions.dimensions)

    def create_critics(self, builder: Builder) -> keras.Layer:
        return Critics(self.for_critics(builder), self.num_critics)

    def for_critics(self, builder: Builder) -> Builder:
        return builder.with_network(self.critic_network or builder.network)

    def build(self) -> None:
        super().build()
        self._sample = self.compile(self._sample_actions, EXPLORING, "acting")

    def build_learners(self) -> None:
        super().build_learners()
        if not self.learn_temperature:
            return
        name = type(self).__name__
        if self.temperature == 0 or is_scheduled(self, "temperature"):
            raise ConfigError(
                f"A learnt {name}.temperature starts from a number above 0. Bind one, or "
                f"{name}.learn_temperature = False."
            )
        count, log_radius = self.actions.dimensions, self._log_radius()
        rules: dict[Any, float] = {None: log_radius - count, "-d": -count, "-d/2": -count / 2}
        self._wanted_entropy = float(rules.get(self.target_entropy, self.target_entropy))  # type: ignore[arg-type]
        if self._wanted_entropy >= (most := log_radius + count * math.log(2)):
            raise ConfigError(
                f"{name}.target_entropy = {self.target_entropy!r} would raise the temperature for "
                f"ever: no policy in {self.actions.description} has an entropy above {most:.3g}. "
                "Bind less, or None."
            )
        self.learnt_temperature = Temperature(self.temperature)
        learner = self.new_learner("temperature", self.learnt_temperature)
        learner.disable_regularization()
        self.beside_the_actor.append(learner)
