"""First-order optimizers. Libraries disagree on their details, so each detail is a binding."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

import gin

from dopa_ext.compute.backend import tf
from dopa_ext.core.hyperparameters import Decay, Hyperparameters, NonNegative, Positive
from dopa_ext.core.schedules import Duration

Slots = Mapping[str, tf.Variable]


class Step(NamedTuple):
    rate: tf.Tensor
    number: tf.Tensor  # Counted from 1.


class Optimizer(Hyperparameters):
    """An update rule. The Learner holds its state."""

    learning_rate: NonNegative = 1e-3
    decay_steps: Duration = None  # Over which the rate falls linearly to 0.
    decay_unit: Literal["steps", "updates"] = "steps"

    def initial_slots(self) -> dict[str, float]:
        """The name and starting value of each number that it keeps for a weight."""
        return {}


class FirstOrder(Optimizer):
    """A rule that needs only each weight's own gradient."""

    def apply(self, variable: tf.Variable, gradient: tf.Tensor, slots: Slots, step: Step) -> None:
        raise NotImplementedError


@gin.configurable
class Adam(FirstOrder):
    """Kingma and Ba (2015), algorithm 1, as in Optax and PyTorch.

    With `epsilon_hat`, epsilon is added before the bias correction, as in Keras and TF1.
    """

    beta1: Decay = 0.9
    beta2: Decay = 0.999
    epsilon: Positive = 1e-8
    epsilon_hat: bool = False

    def initial_slots(self) -> dict[str, float]:
        return {"mean": 0.0, "square": 0.0}

    def apply(self, variable: tf.Variable, gradient: tf.Tensor, slots: Slots, step: Step) -> None:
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


@gin.configurable
class RMSProp(FirstOrder):
    """Tieleman and Hinton (2012); `centered` as in Graves (2013), eqs. 38-41.

    Epsilon is inside the root, as in Keras and Optax. TF1 has `initial_square = 1`.
    """

    learning_rate: NonNegative = 2.5e-4
    decay: Decay = 0.95
    momentum: Decay = 0.0
    epsilon: Positive = 1e-5
    centered: bool = False
    initial_square: NonNegative = 0.0

    def initial_slots(self) -> dict[str, float]:
        kept = {"mean": self.centered, "velocity": self.momentum > 0}
        return {"square": self.initial_square, **{name: 0.0 for name in kept if kept[name]}}

    def apply(self, variable: tf.Variable, gradient: tf.Tensor, slots: Slots, step: Step) -> None:
        square = self._average(slots["square"], tf.square(gradient))
        if self.centered:
            square = tf.maximum(square - tf.square(self._average(slots["mean"], gradient)), 0.0)
        change = step.rate * gradient * tf.math.rsqrt(square + self.epsilon)
        if self.momentum:
            change += self.momentum * slots["velocity"]
            slots["velocity"].assign(change)
        variable.assign_sub(change)

    def _average(self, slot: tf.Variable, value: tf.Tensor) -> tf.Tensor:
        average = self.decay * slot + (1 - self.decay) * value
        slot.assign(average)
        return average


@gin.configurable
class SGD(FirstOrder):
    def apply(self, variable: tf.Variable, gradient: tf.Tensor, slots: Slots, step: Step) -> None:
        variable.assign_sub(step.rate * gradient)
