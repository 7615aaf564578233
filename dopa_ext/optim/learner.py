"""A network's weights, and the optimizer that trains them."""

from collections.abc import Callable, Sequence
from typing import Any

from dopa_ext.compute import context, weight_cache
from dopa_ext.compute.backend import keras, tf
from dopa_ext.core.errors import RunError
from dopa_ext.core.state import State
from dopa_ext.networks.network import added_by_the_loss
from dopa_ext.networks.weights import Variables, named_weights
from dopa_ext.optim.optimizers import Step


class Learner:
    """Trains the trainable weights of `layers`, with their regularizers and constraints."""

    def __init__(
        self,
        layers: Sequence[keras.Layer],
        optimizer: Any,
        max_grad_norm: float | None = None,
        l2_init: float = 0.0,
    ) -> None:
        weights = {name: w for name, w in named_weights(*layers).items() if w.trainable}
        self.layers, self._weights = layers, list(weights.values())
        self.variables = {name: weight.value for name, weight in weights.items()}
        self.optimizer, self.max_grad_norm = optimizer, max_grad_norm
        self._l2_init, self._weight_decay = l2_init, getattr(optimizer, "weight_decay", 0.0)
        pulled = self.variables.items() if l2_init else ()
        self._first = {name: tf.Variable(variable, trainable=False) for name, variable in pulled}
        self.schedule: Callable[[], Any] | None = None  # It gives the rate of the next step.
        rate = optimizer.learning_rate
        self.rate = tf.Variable(0.0 if callable(rate) else rate, trainable=False)
        # TensorFlow keeps int32 variables off the GPU, which XLA cannot work with.
        self.count = tf.Variable(0, dtype=tf.int64, trainable=False)
        self.slots = {
            name: {
                slot: tf.Variable(tf.fill(variable.shape, value), trainable=False)
                for slot, value in optimizer.initial_slots().items()
            }
            for name, variable in self.variables.items()
        }

    @property
    def step_size(self) -> tf.Variable:
        """Gives the learning rate of the last step."""
        return self.rate

    def disable_regularization(self) -> None:
        """Turns weight decay and L2 Init off, for a number that is no network's weight."""
        self._weight_decay, self._first = 0.0, {}

    def minimize(self, tape: tf.GradientTape, loss: tf.Tensor) -> None:
        """Takes one gradient step on `loss`, a scalar that was computed under `tape`."""
        self.apply(self.gradients(tape, loss))

    def gradients(self, tape: tf.GradientTape, loss: tf.Tensor) -> list[tf.Tensor]:
        """Gives the gradients of this learner's variables alone, clipped by their global norm."""
        variables, now = list(self.variables.values()), context.current()
        activity = list(now.penalties.activity.values()) if now else []
        found = tape.gradient(tf.nest.flatten([loss, activity]), variables)
        if all(gradient is None for gradient in found):
            raise RunError(
                "A loss has no gradient for any weight of its learner, so it would teach nothing. "
                "Compute all of it, the mean too, from the online network and under the tape."
            )
        gradients = [
            tf.zeros(variable.shape) if gradient is None else tf.convert_to_tensor(gradient)
            for variable, gradient in zip(variables, found, strict=True)
        ]
        gradients = list(map(_regularized, self._weights, gradients))
        if self._first:
            gradients = list(map(self._pulled, self.variables, gradients))
        if now and now.gradients is not None:
            now.gradients.update(zip(map(id, variables), gradients, strict=True))
        if self.max_grad_norm is not None:
            gradients, _ = tf.clip_by_global_norm(gradients, self.max_grad_norm)
        return gradients

    def apply(self, gradients: list[tf.Tensor]) -> None:
        if (now := context.current()) and now.gradients is not None:
            return  # The gradients are only being measured.
        weight_cache.before_writing(self.variables.values())
        if self.schedule is not None:
            self.rate.assign(self.schedule())
        for variable in self.variables.values() if self._weight_decay else ():
            variable.assign(variable * (1 - self.rate * self._weight_decay))
        self.descend(gradients)
        self.constrain()

    def descend(self, gradients: list[tf.Tensor]) -> None:
        """Takes the optimizer's own step."""
        step = Step(self.rate.read_value(), tf.cast(self.count.assign_add(1), tf.float32))
        for (name, variable), gradient in zip(self.variables.items(), gradients, strict=True):
            self.optimizer.apply(variable, gradient, self.slots[name], step)

    def constrain(self) -> None:
        for weight in self._weights:
            if weight.constraint is not None:
                weight.assign(weight.constraint(weight.value))

    def forget(self, variable: tf.Variable, where: tf.Tensor) -> None:
        """Resets the optimizer's slots for these entries. The step count is shared, and stays."""
        initial = self.optimizer.initial_slots()
        for name, slot in self._slots_of(variable).items():
            slot.assign(tf.where(where, initial[name], slot))

    def warm_up(self, variable: tf.Variable, where: tf.Tensor) -> None:
        """Gives these entries the variable's largest mean square, so that their steps start small.

        The steps grow again as the mean square decays.
        """
        if (square := self._slots_of(variable).get("square")) is not None:
            square.assign(tf.where(where, tf.reduce_max(square), square))

    def state_variables(self) -> dict[str, tf.Variable]:
        slots = {f"{name}/{k}": v for name, own in self.slots.items() for k, v in own.items()}
        first = {f"{name}/first": variable for name, variable in self._first.items()}
        return {"count": self.count, **slots, **first}

    def get_state(self) -> State:
        return Variables(self.state_variables()).get_state()

    def set_state(self, state: State) -> None:
        Variables(self.state_variables()).set_state(state)

    def _slots_of(self, variable: tf.Variable) -> dict[str, tf.Variable]:
        """Gives none for a variable that another learner trains."""
        return next((self.slots[n] for n, own in self.variables.items() if own is variable), {})

    def _pulled(self, name: str, gradient: tf.Tensor) -> tf.Tensor:
        """Adds the gradient of L2 Init's penalty (Kumar et al., 2023)."""
        variable = self.variables[name]
        # The first step takes the copy, since Runner.init_from loads its weights after the build.
        first = tf.where(tf.equal(self.count, 0), variable, self._first[name])
        self._first[name].assign(first)
        return gradient + 2 * self._l2_init * (variable - first)


def _regularized(weight: keras.Variable, gradient: tf.Tensor) -> tf.Tensor:
    if weight.regularizer is None or added_by_the_loss(weight):
        return gradient
    with tf.GradientTape() as tape:
        penalty = weight.regularizer(weight.value)
    return gradient + tape.gradient(penalty, weight.value, unconnected_gradients="zero")
