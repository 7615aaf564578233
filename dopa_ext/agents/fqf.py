"""FQF: Yang et al. (2019), "Fully parameterized quantile function for distributional RL"."""

from collections.abc import Callable
from typing import Annotated, Any, Literal

from dopa_ext.agents.bases.value_agent import ValueAgent
from dopa_ext.agents.registry import register_agent
from dopa_ext.compute.backend import keras, tf
from dopa_ext.core.errors import ConfigError
from dopa_ext.core.hyperparameters import Decay, Idle, NonNegative, Positive, Range, only_without
from dopa_ext.core.limits import Atoms, Width
from dopa_ext.core.schedules import Scheduled
from dopa_ext.core.seeding import random_stream
from dopa_ext.losses.fractions import LEAST_PROBABILITY, fraction_loss, wasserstein_gradient
from dopa_ext.losses.quantile import quantile_loss
from dopa_ext.losses.shapes import one_for_each_sample
from dopa_ext.losses.td import take
from dopa_ext.networks.builder import Builder, InitializerName
from dopa_ext.networks.network import Observation
from dopa_ext.networks.quantile import FQFNetwork
from dopa_ext.optim.learner import Learner
from dopa_ext.optim.optimizers import Optimizer, RMSProp, bound_in_scope, defaults_of
from dopa_ext.replay.buffer import Batch

Fraction = Annotated[float, Range("a number above 0, up to 1", lambda x: 0 < x <= 1)]
_OF_RMSPROP = only_without("fraction_optimizer")


def _short_for(name: str) -> Idle:
    """Marks a short name as idle where the scope `fractions/` binds the same setting."""
    return Idle(
        f"fractions/{name}",
        lambda agent: name in bound_in_scope("fractions", agent.fraction_optimizer or RMSProp),
    )


@register_agent("fqf")
class FQFAgent(ValueAgent):
    """FQF learns the return's quantile function, and also the fractions at which to evaluate it.

    The networks give the return's quantiles at N proposed taus, which `outputs.fractions` holds.

    A subclass may override `loss`, `targets`, `proposal_loss`, `expectation`, `action_values` and
    `next_action`.
    """

    initializer = "variance_scaling"
    # The quantile Huber loss's threshold. The paper's 1 biases the mean of a skewed return.
    kappa: NonNegative = 0.0
    # The number of cosines that embed a tau. None is half of num_fractions: with many more, the
    # quantile function is arbitrary between the taus where it is trained, and it diverges.
    quantile_embedding_dim: Width | None = None
    num_fractions: Atoms = 32  # The number of quantiles, N.
    # The upper bound on the interior fractions. The last fraction is always 1.
    max_fraction: Fraction = 0.98
    # How the N targets are weighed. The paper's 'uniform' biases their mean once fractions move.
    target_weighting: Literal["uniform", "width"] = "width"
    # 'target' reads the targets at the taus that the target network proposes for the next state.
    target_fractions: Literal["online", "target"] = "online"
    # 'direct' descends the 1-Wasserstein distance, and 'sqloss' the square of its gradient.
    fraction_loss: Literal["direct", "sqloss"] = "direct"
    # Weighs the entropy of the proposal's probabilities.
    entropy_coefficient: Scheduled[NonNegative] = 0.0
    proposal_initializer: InitializerName = "glorot"  # How the proposal's first weights are drawn.
    # Scales the proposal's first weights, so that the fractions start evenly spaced.
    proposal_gain: Positive = 0.01
    # The learning rate of the proposal's optimizer. None is 2e-5 over the torso's width, since a
    # step moves a logit by about the rate times the sum of the features.
    fraction_learning_rate: Annotated[
        Scheduled[NonNegative | None], _short_for("learning_rate")
    ] = None
    # The proposal's optimizer. None takes the paper's RMSProp.
    fraction_optimizer: Callable[..., Optimizer] | None = None
    # The decay of the proposal's default RMSProp.
    fraction_decay: Annotated[Decay, _short_for("decay"), _OF_RMSPROP] = 0.95
    # The epsilon of the proposal's default RMSProp, which is added inside the root.
    fraction_epsilon: Annotated[Positive, _short_for("epsilon"), _OF_RMSPROP] = 1e-10

    def loss(self, batch: Batch) -> tf.Tensor:
        """Gives the quantile loss of Yang et al. (2019), eq. 7, as [batch].

        This loss trains every layer except the proposal.
        """
        outputs = self.model(batch.observation)  # [batch, actions, N]
        taus, of_targets = outputs.fractions.midpoints, outputs.fractions  # Each is [batch, N].
        if self.target_fractions == "target":
            of_targets = self.target(batch.next_observation).fractions
        targets = self.targets(batch, tf.stop_gradient(of_targets.midpoints))
        weights = of_targets.widths if self.target_weighting == "width" else None
        return quantile_loss(take(outputs, batch.action), taus, targets, self.kappa, weights)

    def targets(self, batch: Batch, taus: tf.Tensor) -> tf.Tensor:
        """Gives the target's quantiles at `taus`. Both are [batch, N]."""
        features = self.target.features(batch.next_observation)
        proposer = self.target if self.target_fractions == "target" else self.model
        values = self.expectation(self.target.outputs(features, proposer.propose(features)))
        best = take(self.target.quantile_values(features, taus), self.next_action(batch, values))
        return batch.reward[:, None] + batch.discount[:, None] * best

    def proposal_loss(self, batch: Batch) -> tf.Tensor:
        """Gives the fraction loss of Yang et al. (2019), proposition 1, as [batch].

        This loss trains only the proposal.
        """
        features, count = self.model.features(batch.observation, training=False), self.num_fractions
        fractions = self.model.propose(features)
        taus = tf.concat([fractions.midpoints, fractions.interior], axis=1)  # [batch, 2N - 1]
        quantiles = take(self.model.quantile_values(features, taus), batch.action)
        gradient = wasserstein_gradient(quantiles[:, count:], quantiles[:, :count])
        drift = tf.reduce_mean(tf.abs(fractions.midpoints - self.model.even_midpoints()))
        self.report(
            {"fraction_entropy": tf.reduce_mean(fractions.entropy), "fraction_drift": drift}
        )
        return fraction_loss(fractions, gradient, self.fraction_loss, self.entropy_coefficient)

    def expectation(self, outputs: tf.Tensor) -> tf.Tensor:
        """Weighs each quantile by its fraction's width (Yang et al., 2019, eq. 6).

        `outputs` is [batch, actions, N], and the result is [batch, actions].
        """
        if not hasattr(outputs, "fractions"):
            raise ValueError(
                "FQF's expectation needs a network's own outputs, which carry their fractions. "
                "To weigh other values, use outputs.fractions.widths."
            )
        return tf.reduce_sum(outputs.fractions.widths[:, None] * outputs, axis=-1)

    def learn(self, batch: Batch) -> tf.Tensor:
        """Trains the proposal and the quantiles, and takes both gradients before either step."""
        with tf.GradientTape() as tape:
            losses = one_for_each_sample(self.proposal_loss(batch), batch.weight.shape[0])
            loss = tf.reduce_mean(batch.weight * losses)
        gradients = self.fraction_learner.gradients(tape, loss)
        self.report({"fraction_loss": loss})
        losses = super().learn(batch)
        self.fraction_learner.apply(gradients)
        return losses

    def quantiles(self, observation: Observation) -> tuple[tf.Tensor, tf.Tensor]:
        outputs = self.model(observation)
        return outputs.fractions.midpoints, outputs

    def build(self) -> None:
        if self.quantile_embedding_dim is None:
            self.quantile_embedding_dim = max(1, self.num_fractions // 2)
        super().build()
        if vars(self)["fraction_learning_rate"] is None:
            self.fraction_learning_rate = 2e-5 / self.model.proposal.kernel.shape[0]

    def create_network(self, builder: Builder) -> keras.Layer:
        if self.max_fraction < self.num_fractions * LEAST_PROBABILITY:
            raise ConfigError(
                f"{self.num_fractions} fractions do not fit below max_fraction = "
                f"{self.max_fraction}. Raise it, or lower num_fractions."
            )
        assert self.quantile_embedding_dim is not None
        shape = (self.actions.count, self.quantile_embedding_dim, self.dueling, self.num_fractions)
        start = (self.proposal_initializer, self.proposal_gain)
        return FQFNetwork(builder, *shape, self.max_fraction, *start)

    def create_learner(self) -> Learner:
        rule = self.new_rule("learner", self.optimizer)
        learner = self.add_learner("learner", self.model.quantile_layers(), rule)
        rule = self._fraction_rule()
        self.fraction_learner = self.add_learner("proposal", [self.model.proposal], rule)
        self._midpoints = self.compile(lambda inputs: self.quantiles(inputs)[0])
        return learner

    def _fraction_rule(self) -> Optimizer:
        """Expands the short names into the settings of the optimizer in the scope `fractions/`."""
        optimizer = self.fraction_optimizer or RMSProp
        settings = {"learning_rate": vars(self)["fraction_learning_rate"]}
        # Every setting is passed, so that the main RMSProp's bindings cannot reach this one.
        if self.fraction_optimizer is None:
            own = {"decay": self.fraction_decay, "epsilon": self.fraction_epsilon}
            settings = defaults_of(RMSProp) | own | settings
        bound = bound_in_scope("fractions", optimizer)
        unbound = {name: value for name, value in settings.items() if name not in bound}
        return self.new_rule("fractions", optimizer, **unbound)

    def diagnose(self) -> dict[str, Any]:
        metrics = super().diagnose()
        if len(self.replay):
            rng = random_stream(self.setup.seed, "fractions", self.updates)
            metrics["fractions"] = self._midpoints(self.probe_sample(rng, 32)[0])
        return metrics
