"""K-FAC with a trust region, as in Wu et al. (2017), sections 3.1 and 3.2."""

from collections.abc import Mapping, Sequence

import gin

from dopa_ext.compute.backend import tf
from dopa_ext.core.errors import ConfigError, RunError
from dopa_ext.core.hyperparameters import Count, Decay, NonNegative, Positive
from dopa_ext.networks.layers import Call, Constant, Conv, Dense
from dopa_ext.optim.kronecker import Block
from dopa_ext.optim.learner import Learner
from dopa_ext.optim.optimizers import Optimizer

_RATE_CHANGE = 1.5
_RATE_LIMITS = (1e-8, 1.0)


@gin.configurable
class KFAC(Optimizer):
    """The defaults are those of Baselines' discrete ACKTR. Periods count updates."""

    learning_rate: NonNegative = 0.25  # The largest step; the trust region shortens it.
    kl_clip: Positive = 0.001
    damping: Positive = 0.01
    factored_damping: bool = False  # Allows Cholesky inverses, which large layers need.
    factor_decay: Decay = 0.99
    eigen_period: Count = 1  # Between two decompositions or inversions.
    momentum: Decay = 0.9
    cold_updates: Count = 10  # The first ones only gather factors, and take SGD steps.
    cold_rate_factor: NonNegative = 1.0
    cold_max_norm: Positive = 0.5

    def initial_slots(self) -> dict[str, float]:
        return {"velocity": 0.0}


class KFACLearner(Learner):
    """In an update, call `add_curvature`, then `apply`. Between updates, call `refresh`."""

    def __init__(
        self,
        variables: Mapping[str, tf.Variable],
        calls: Sequence[Call],
        rule: KFAC,
        max_grad_norm: float | None = None,
        decay_steps: int | None = None,
    ) -> None:
        """`calls` are those of one forward pass."""
        super().__init__(variables, rule, max_grad_norm, decay_steps)
        self._names = {id(variable): name for name, variable in variables.items()}
        layers = [call.layer for call in calls if id(call.layer.bias.value) in self._names]
        self.blocks = [
            Block(layer, rule.damping, rule.factored_damping)
            for layer in layers
            if type(layer) in (Dense, Conv, Constant) and layers.count(layer) == 1
        ]
        served = {id(weight) for block in self.blocks for weight in block.weights}
        if missed := [name for key, name in self._names.items() if key not in served]:
            raise ConfigError(
                f"K-FAC cannot train the weights '{missed[0]}': it serves the dense and "
                "convolutional layers of @MLP, @SmallCNN and @NatureCNN, each called once. "
                "Bind one of these as the network, or use the agent a2c or ppo."
            )
        self.rate_factor = tf.Variable(1.0, trainable=False)  # What `adapt_rate` has learnt.
        self.step_size = tf.Variable(0.0, trainable=False)  # The last step's rate, as shortened.

    def add_curvature(
        self, tape: tf.GradientTape, calls: Sequence[Call], log_likelihood: tf.Tensor
    ) -> None:
        """`log_likelihood` is a sum over samples, of outputs drawn from the model itself."""
        by_layer = {call.layer: call for call in calls}
        own = [by_layer[block.layer] for block in self.blocks]
        gradients = tape.gradient(log_likelihood, [call.preactivations for call in own])
        plain_mean = 1 / tf.cast(self.count + 1, tf.float32)
        share = tf.where(self._cold(), plain_mean, 1 - self.optimizer.factor_decay)
        for block, call, gradient in zip(self.blocks, own, gradients, strict=True):
            for old, new in zip(block.factors, block.estimate(call.inputs, gradient), strict=True):
                old.assign_add(share * (new - old))

    def apply(self, gradients: list[tf.Tensor]) -> None:
        rule, cold, rate = self.optimizer, self._cold(), self.rate * self.rate_factor
        plain = dict(zip(self.variables, gradients, strict=True))
        natural: dict[str, tf.Tensor] = {}
        for block in self.blocks:
            names = [self._names[id(weight)] for weight in block.weights]
            natural.update(zip(names, block.precondition([plain[n] for n in names]), strict=True))
        curvature = tf.add_n([tf.reduce_sum(natural[name] * plain[name]) for name in plain])
        # Where the curvature is 0 this is 1, as it is for any step inside the trust region.
        trust = tf.sqrt(rule.kl_clip / tf.maximum(rule.kl_clip, tf.square(rate) * curvature))
        clip = rule.cold_max_norm / tf.maximum(rule.cold_max_norm, tf.linalg.global_norm(gradients))
        step = rate * tf.where(cold, rule.cold_rate_factor, 1 - rule.momentum)
        # The cold start's velocity is in other units, so it is not carried over.
        momentum = tf.where(tf.equal(self.count, rule.cold_updates), 0.0, rule.momentum)
        for name, variable in self.variables.items():
            slot = self.slots[name]["velocity"]
            velocity = momentum * slot + tf.where(cold, clip * plain[name], trust * natural[name])
            slot.assign(velocity)
            variable.assign_sub(step * velocity)
        self.step_size.assign(tf.where(cold, step * clip, rate * trust))
        self.count.assign_add(1)

    def refresh(self) -> None:
        """Decomposes the factors, if that is due, for the updates that follow."""
        warm_updates = int(self.count.numpy()) - self.optimizer.cold_updates
        if warm_updates >= 0 and warm_updates % self.optimizer.eigen_period == 0:
            for block in self.blocks:
                if not all(tf.math.is_finite(tf.reduce_sum(f)) for f in block.factors):
                    raise RunError(
                        f"K-FAC's factors of the layer '{block.layer.name}' are NaN or infinite. "
                        "Lower KFAC.learning_rate, or set normalize_observations."
                    )
                block.decompose()

    def adapt_rate(self, kl: tf.Tensor, target: float) -> None:
        """Steers the rate so that an update's measured KL stays within a factor 2 of `target`."""
        change = tf.where(kl > 2 * target, 1 / _RATE_CHANGE, 1.0)
        change = tf.where(kl < target / 2, _RATE_CHANGE, change)
        low, high = (limit / (self.optimizer.learning_rate or 1) for limit in _RATE_LIMITS)
        self.rate_factor.assign(tf.clip_by_value(self.rate_factor * change, low, high))

    def state_variables(self) -> dict[str, tf.Variable]:
        blocks = {n: v for block in self.blocks for n, v in block.state_variables().items()}
        return {**super().state_variables(), **blocks, "rate_factor": self.rate_factor}

    def _cold(self) -> tf.Tensor:
        return self.count < self.optimizer.cold_updates
