"""First-order optimizers. Libraries disagree on their details, so each detail is a binding."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

import gin

from dopa_ext.compute.backend import tf
from dopa_ext.core.errors import ConfigError
from dopa_ext.core.hyperparameters import Decay, Hyperparameters, NonNegative, Positive, freeze
from dopa_ext.core.schedules import Duration, Linear, Scheduled

Slots = Mapping[str, tf.Variable]


class Step(NamedTuple):
    rate: tf.Tensor
    number: tf.Tensor  # Steps are counted from 1.


class Optimizer(Hyperparameters):
    """An optimizer is an update rule. The Learner holds the rule's state."""

    learning_rate: Scheduled[NonNegative] = 1e-3  # The size of a step.
    # The learning rate falls linearly to 0 over this many steps or updates, or over the 'run'.
    decay_steps: Duration = None
    decay_unit: Literal["steps", "updates"] = "steps"  # What `decay_steps` counts.

    def __post_init__(self) -> None:
        super().__post_init__()
        freeze(self)
        name = type(self).__name__
        if self.decay_steps == "run" and self.decay_unit != "steps":
            raise ConfigError("decay_steps = 'run' counts steps. Bind decay_unit = 'steps'.")
        if self.decay_steps is not None and callable(self.learning_rate):
            raise ConfigError(
                f"{name}.learning_rate is a schedule, and decay_steps would lower it too. Bind "
                f"{name}.decay_steps = None."
            )

    def rate_by_step(self) -> Callable[..., Any] | None:
        """Gives the rate as a schedule of the agent's steps. `decay_steps` is short for one."""
        if self.decay_steps is not None and self.decay_unit == "steps":
            # Every argument is passed, so that no binding of Linear reaches this one.
            return Linear(start=self.learning_rate, end=0.0, steps=self.decay_steps, delay=0)
        return self.learning_rate if callable(self.learning_rate) else None

    def rate_after(self, updates: tf.Tensor) -> tf.Tensor:
        """Gives the rate under `decay_unit = 'updates'`, after so many of its own updates."""
        left = tf.maximum(1 - tf.cast(updates, tf.float64) / self.decay_steps, 0)
        return tf.cast(self.learning_rate * left, tf.float32)

    def initial_slots(self) -> dict[str, float]:
        """Gives the name and first value of each number that the rule keeps for a weight."""
        return {}


class FirstOrder(Optimizer):
    """A first-order rule needs only each weight's own gradient."""

    # Each step also multiplies the weights by 1 - rate x this (Loshchilov and Hutter, 2019).
    weight_decay: NonNegative = 0.0

    def resolve(self, recycled: bool) -> dict[str, Any]:
        """Chooses the hyperparameters that depend on whether a recycler runs, and gives them."""
        return {}

    def apply(self, variable: tf.Variable, gradient: tf.Tensor, slots: Slots, step: Step) -> None:
        raise NotImplementedError


@gin.configurable
class Adam(FirstOrder):
    """Adam follows Kingma and Ba (2015), algorithm 1, as Optax and PyTorch do."""

    beta1: Decay = 0.9  # The decay of the gradients' running mean.
    beta2: Decay = 0.999  # The decay of the gradients' running mean square.
    epsilon: Positive = 1e-8  # The number that is added to the root mean square.
    epsilon_hat: bool = False  # Adds epsilon before the bias correction, as Keras and TF1 do.
    # Restarts the bias correction of a recycled weight, whose first steps would otherwise be
    # several times too large. It takes two more numbers for each weight. None is True where a
    # recycler resets units or layers.
    count_per_weight: bool | None = None

    def resolve(self, recycled: bool) -> dict[str, Any]:
        if self.count_per_weight is None:
            vars(self)["count_per_weight"] = recycled
            return {"count_per_weight": recycled}
        return {}

    def initial_slots(self) -> dict[str, float]:
        powers = {"beta1_power": 1.0, "beta2_power": 1.0} if self.count_per_weight else {}
        return {"mean": 0.0, "square": 0.0, **powers}

    def apply(self, variable: tf.Variable, gradient: tf.Tensor, slots: Slots, step: Step) -> None:
        if self.count_per_weight:
            self._apply_with_own_counts(variable, gradient, slots, step)
            return
        beta2_power = tf.pow(self.beta2, step.number)
        # The fused kernel uses epsilon-hat; this factor turns it into the paper's epsilon.
        factor = 1.0 if self.epsilon_hat else tf.sqrt(1 - beta2_power)
        tf.raw_ops.ResourceApplyAdam(
            var=variable.handle,
            m=slots["mean"].handle,
            v=slots["square"].handle,
            beta1_power=tf.pow(self.beta1, step.number),
            beta2_power=beta2_power,
            lr=step.rate,
            beta1=self.beta1,
            beta2=self.beta2,
            epsilon=self.epsilon * factor,
            grad=gradient,
        )

    def _apply_with_own_counts(
        self, variable: tf.Variable, gradient: tf.Tensor, slots: Slots, step: Step
    ) -> None:
        mean = _average(slots["mean"], gradient, self.beta1)
        square = _average(slots["square"], tf.square(gradient), self.beta2)
        first = 1 - _average(slots["beta1_power"], 0.0, self.beta1)
        second = tf.sqrt(1 - _average(slots["beta2_power"], 0.0, self.beta2))
        epsilon = self.epsilon if self.epsilon_hat else self.epsilon * second
        variable.assign_sub(step.rate * second * mean / (first * (tf.sqrt(square) + epsilon)))


@gin.configurable
class RMSProp(FirstOrder):
    """RMSProp divides each gradient by its running root mean square (Tieleman and Hinton, 2012)."""

    learning_rate = 2.5e-4
    decay: Decay = 0.95  # The decay of the gradients' running mean square.
    momentum: Decay = 0.0  # The last step's share in the next.
    epsilon: Positive = 1e-5  # The number that is added inside the root, as in Keras and Optax.
    epsilon_outside_root: bool = False  # Adds epsilon to the root instead, as PyTorch does.
    # Divides by the gradients' standard deviation instead (Graves, 2013, eqs. 38-41).
    centered: bool = False
    initial_square: NonNegative = 0.0  # The mean square before any step. TF1 has 1.

    def initial_slots(self) -> dict[str, float]:
        kept = {"mean": self.centered, "velocity": self.momentum > 0}
        return {"square": self.initial_square, **{name: 0.0 for name in kept if kept[name]}}

    def apply(self, variable: tf.Variable, gradient: tf.Tensor, slots: Slots, step: Step) -> None:
        square = _average(slots["square"], tf.square(gradient), self.decay)
        if self.centered:
            mean = _average(slots["mean"], gradient, self.decay)
            square = tf.maximum(square - tf.square(mean), 0.0)
        if self.epsilon_outside_root:
            change = step.rate * gradient / (tf.sqrt(square) + self.epsilon)
        else:
            change = step.rate * gradient * tf.math.rsqrt(square + self.epsilon)
        if self.momentum:
            change += self.momentum * slots["velocity"]
            slots["velocity"].assign(change)
        variable.assign_sub(change)


@gin.configurable
class SGD(FirstOrder):
    """SGD is plain stochastic gradient descent, without momentum."""

    def apply(self, variable: tf.Variable, gradient: tf.Tensor, slots: Slots, step: Step) -> None:
        variable.assign_sub(step.rate * gradient)


def _average(slot: tf.Variable, value: tf.Tensor | float, decay: float) -> tf.Tensor:
    average = decay * slot + (1 - decay) * value
    slot.assign(average)
    return average


def defaults_of(optimizer: Any) -> dict[str, Any]:
    return {field.name: field.default for field in dataclasses.fields(optimizer)}


def bound_in_scope(scope: str, optimizer: Any) -> set[str]:
    """Gives the optimizer's parameters that are bound in exactly this scope."""
    try:
        selector = f"{scope}/{optimizer.__module__}.{optimizer.__name__}"
        names = gin.get_bindings(selector, resolve_references=False, inherit_scopes=False)
    except (AttributeError, ValueError):  # The optimizer came from Python, unknown to gin.
        return set()
    return set(names)
