"""K-FAC with a trust region, as in Wu et al. (2017), sections 3.1 and 3.2."""

import logging
from collections.abc import Sequence

import gin

from dopa_ext.compute.backend import keras, tf
from dopa_ext.compute.interception import Call
from dopa_ext.core.errors import RunError
from dopa_ext.core.hyperparameters import Count, Decay, NonNegative, Positive
from dopa_ext.core.schedules import Scheduled
from dopa_ext.networks.affine import layer_names
from dopa_ext.optim.kronecker import Block
from dopa_ext.optim.learner import Learner
from dopa_ext.optim.optimizers import Optimizer

_RATE_LIMITS = (1e-8, 1.0)  # These keep an adapted rate from vanishing or overflowing.


@gin.configurable
class KFAC(Optimizer):
    """K-FAC steps along an approximate natural gradient, within a trust region (Wu et al., 2017).

    The defaults are those of Baselines' discrete ACKTR. Periods count updates.
    """

    # The largest learning rate. The trust region may lower it for a step.
    learning_rate: Scheduled[NonNegative] = 0.25
    kl_clip: Positive = 0.001  # The trust region: the largest d' F d of a step d.
    damping: Positive = 0.01  # The number that is added to the Fisher matrix's diagonal.
    # Damps each factor apart, and so more. Cholesky inverses then save time on very large layers.
    factored_damping: bool = False
    factor_decay: Decay = 0.99  # The decay of the Kronecker factors' running mean.
    # The number of updates between two decompositions or inversions of the factors.
    eigen_period: Count = 1
    momentum: Decay = 0.9  # The last step's share in the next.
    cold_updates: Count = 10  # This many first updates only gather the factors, and take SGD steps.
    # The learning rate of the cold updates, as a multiple of `learning_rate`.
    cold_rate_factor: NonNegative = 1.0
    cold_max_norm: Positive = 0.5  # Clips the gradients of the cold updates to this global norm.

    def initial_slots(self) -> dict[str, float]:
        return {"velocity": 0.0}


class KFACLearner(Learner):
    """Trains layers with K-FAC.

    In an update, call `add_curvature` and then `apply`. Between updates, call `refresh`.

    Each plain Dense or Conv2D that a forward pass calls once has a block of the Fisher matrix.
    Every other weight follows its plain gradient, within the same trust region.
    """

    def __init__(
        self,
        layers: Sequence[keras.Layer],
        calls: Sequence[Call],
        rule: KFAC,
        max_grad_norm: float | None = None,
        l2_init: float = 0.0,
    ) -> None:
        """Makes the Fisher matrix's blocks from `calls`, the layers' calls in one forward pass."""
        super().__init__(layers, rule, max_grad_norm, l2_init)
        self._names = {id(variable): name for name, variable in self.variables.items()}
        called = [call.layer for call in calls]
        self.blocks = [
            Block(layer, name, rule.damping, rule.factored_damping)
            for layer, name in layer_names(called).items()
            if called.count(layer) == 1 and all(id(w.value) in self._names for w in layer.weights)
        ]
        served = {id(weight) for block in self.blocks for weight in block.weights}
        if others := [name for key, name in self._names.items() if key not in served]:
            logging.warning(
                "K-FAC preconditions plain Dense and Conv2D layers that are called once. These "
                f"weights follow their plain gradient, in its trust region: {', '.join(others)}."
            )
        self.rate_factor = tf.Variable(1.0, trainable=False)  # `adapt_rate` changes this factor.
        self._step_size = tf.Variable(0.0, trainable=False)

    @property
    def step_size(self) -> tf.Variable:
        """Gives the learning rate of the last step, as the trust region lowered it."""
        return self._step_size

    def add_curvature(
        self, tape: tf.GradientTape, calls: Sequence[Call], log_likelihoods: tf.Tensor
    ) -> None:
        """Updates the Kronecker factors' running means with one batch.

        `log_likelihoods` [batch] are those of outputs that were drawn from the model itself.
        """
        by_layer = {call.layer: call for call in calls}
        own = [by_layer[block.layer] for block in self.blocks]
        preactivations = [call.preactivations for call in own]
        gradients = tape.gradient(log_likelihoods, preactivations, unconnected_gradients="zero")
        plain_mean = 1 / tf.cast(self.count + 1, tf.float32)
        share = tf.where(self._cold(), plain_mean, 1 - self.optimizer.factor_decay)
        for block, call, gradient in zip(self.blocks, own, gradients, strict=True):
            estimates = block.estimate(call.inputs, gradient, log_likelihoods.shape[0])
            for old, new in zip(block.factors, estimates, strict=True):
                old.assign_add(share * (new - old))

    def descend(self, gradients: list[tf.Tensor]) -> None:
        rule, cold, rate = self.optimizer, self._cold(), self.rate * self.rate_factor
        plain = dict(zip(self.variables, gradients, strict=True))
        natural = dict(plain)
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
                        f"K-FAC's factors of the layer '{block.name}' are NaN or infinite. "
                        "Lower KFAC.learning_rate, or set normalize_observations."
                    )
                block.decompose()

    def adapt_rate(self, kl: tf.Tensor, target: float, tolerance: float, factor: float) -> None:
        """Changes the rate by `factor` where `kl` misses `target` by over `tolerance` times."""
        change = tf.where(kl > tolerance * target, 1 / factor, 1.0)
        change = tf.where(kl < target / tolerance, factor, change)
        low, high = (limit / tf.maximum(self.rate, _RATE_LIMITS[0]) for limit in _RATE_LIMITS)
        self.rate_factor.assign(tf.clip_by_value(self.rate_factor * change, low, high))

    def state_variables(self) -> dict[str, tf.Variable]:
        blocks = {n: v for block in self.blocks for n, v in block.state_variables().items()}
        return {**super().state_variables(), **blocks, "rate_factor": self.rate_factor}

    def _cold(self) -> tf.Tensor:
        return self.count < self.optimizer.cold_updates
