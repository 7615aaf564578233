"""FQF: Yang et al. (2019), "Fully parameterized quantile function for distributional RL"."""

import dataclasses
from collections.abc import Callable
from typing import Annotated, Any, Literal

from dopa_ext.agents.iqn import ImplicitQuantileAgent
from dopa_ext.agents.registry import register_agent
from dopa_ext.compute.backend import keras, tf
from dopa_ext.core.hyperparameters import NonNegative, Range
from dopa_ext.core.seeding import random_stream
from dopa_ext.losses.fractions import Fractions, fraction_loss, propose, wasserstein_gradient
from dopa_ext.losses.quantile import quantile_loss
from dopa_ext.losses.td import take
from dopa_ext.networks.builder import Builder
from dopa_ext.networks.quantile import FQFNetwork
from dopa_ext.networks.torso import Observation
from dopa_ext.optim.optimizers import Optimizer, RMSProp
from dopa_ext.replay.buffer import Batch

FractionCount = Annotated[int, Range("a whole number from 1 to 99,999", lambda x: 0 < x < 1e5)]
Level = Annotated[float, Range("a number above 0, up to 1", lambda x: 0 < x <= 1)]


@register_agent("fqf")
class FQFAgent(ImplicitQuantileAgent):
    num_fractions: FractionCount = 32
    max_fraction: Level = 0.98
    entropy_coefficient: NonNegative = 0.0
    fraction_loss: Literal["direct", "sqloss"] = "direct"
    fraction_learning_rate: NonNegative = 2.5e-9
    fraction_optimizer: Callable[..., Optimizer] | None = None  # None is the paper's RMSProp.
    target_weighting: Literal["uniform", "width"] = "uniform"

    def create_network(self, builder: Builder) -> keras.Layer:
        quantiles = super().create_network(builder)
        return FQFNetwork(builder, quantiles, self.num_fractions, self.max_fraction)

    def build_learners(self) -> None:
        self.learner = self.new_learner("learner", self.model.quantiles)
        settings: dict[str, Any] = {"rule": self.fraction_optimizer}
        if self.fraction_optimizer is None:
            # All of them, so that the main optimizer's bindings cannot reach this one.
            defaults = {field.name: field.default for field in dataclasses.fields(RMSProp)}
            settings = {**defaults, "rule": RMSProp, "epsilon": 1e-10}
        settings["learning_rate"] = self.fraction_learning_rate
        self.fraction_learner = self.new_learner("proposal", self.model.proposal, **settings)
        self._midpoints = self.compile(lambda inputs: self.quantiles(inputs)[0])

    def quantiles(self, inputs: Observation) -> tuple[tf.Tensor, tf.Tensor]:
        fractions, values = self.model(inputs)
        return fractions.midpoints, values

    def action_values(self, inputs: Observation) -> tf.Tensor:
        return _mean(*self.model(inputs))

    def learn(self, batch: Batch) -> tuple[tf.Tensor, dict[str, tf.Tensor]]:
        with tf.GradientTape(persistent=True) as tape:
            losses, proposal_losses, fractions = self.losses(batch)
            loss = tf.reduce_mean(batch.weight * losses)
            proposal_loss = tf.reduce_mean(batch.weight * proposal_losses)
        # Each loss reaches only its own learner's variables, and both see the old weights.
        gradients = self.learner.gradients(tape, loss)
        proposal_gradients = self.fraction_learner.gradients(tape, proposal_loss)
        self.learner.apply(gradients)
        self.fraction_learner.apply(proposal_gradients)
        uniform = propose(tf.zeros([1, self.num_fractions]), self.max_fraction)
        return losses, {
            "loss": loss,
            "fraction_loss": proposal_loss,
            "fraction_entropy": tf.reduce_mean(fractions.entropy),
            "fraction_drift": tf.reduce_mean(tf.abs(fractions.midpoints - uniform.midpoints)),
        }

    def losses(self, batch: Batch) -> tuple[tf.Tensor, tf.Tensor, Fractions]:
        """The quantile and the fraction loss, each [batch], from one forward pass."""
        network, count = self.model.quantiles, self.num_fractions
        features = network.torso(batch.observation)
        fractions = self.model.propose(features)
        levels = tf.concat([fractions.midpoints, fractions.interior], axis=1)  # [batch, 2N - 1]
        values = take(network.at(features, levels), batch.action)
        predictions, at_interior = values[:, :count], values[:, count:]

        targets = self.targets_at(batch, tf.stop_gradient(fractions.midpoints))
        weights = fractions.widths if self.target_weighting == "width" else None
        gradient = wasserstein_gradient(at_interior, predictions)
        return (
            quantile_loss(predictions, fractions.midpoints, targets, self.kappa, weights),
            fraction_loss(fractions, gradient, self.fraction_loss, self.entropy_coefficient),
            fractions,
        )

    def targets_at(self, batch: Batch, levels: tf.Tensor) -> tf.Tensor:
        """[batch, N]. The online proposal reads the target network's features."""
        network = self.target.quantiles
        features = network.torso(batch.next_observation)
        fractions = self.model.propose(features)
        values = _mean(fractions, network.at(features, fractions.midpoints))
        best = take(network.at(features, levels), self.next_action(batch, values))
        return batch.reward[:, None] + batch.discount[:, None] * best

    def diagnose(self) -> dict[str, Any]:
        metrics = super().diagnose()
        if len(self.replay):
            batch = self.sample(random_stream(self.setup.seed, "fractions", self.updates), 32)
            metrics["fractions"] = self._midpoints(batch.observation)
        return metrics

    def unused(self) -> dict[str, str | None]:
        sampling = ["num_tau_samples", "num_tau_prime_samples", "num_quantile_samples"]
        munchausen = ["munchausen", "munchausen_temperature", "munchausen_alpha"]
        return {**super().unused(), **dict.fromkeys(sampling + munchausen)}


def _mean(fractions: Fractions, quantiles: tf.Tensor) -> tf.Tensor:
    """Q as the quantiles [batch, actions, N], each weighted by its fraction's width."""
    return tf.reduce_sum(fractions.widths[:, None] * quantiles, axis=-1)
