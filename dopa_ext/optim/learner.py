"""A set of variables and the optimizer that trains them."""

from collections.abc import Mapping
from typing import Any

from dopa_ext.compute.backend import tf
from dopa_ext.core.schedules import linear
from dopa_ext.core.state import State
from dopa_ext.networks.weights import Variables
from dopa_ext.optim.optimizers import Step


class Learner:
    def __init__(
        self,
        variables: Mapping[str, tf.Variable],
        optimizer: Any,
        max_grad_norm: float | None = None,
        decay_steps: int | None = None,
    ) -> None:
        self.variables, self.optimizer = dict(variables), optimizer
        self.max_grad_norm, self._decay_steps = max_grad_norm, decay_steps
        self.rate = tf.Variable(optimizer.learning_rate, trainable=False)
        # TensorFlow keeps int32 variables off the GPU, which XLA cannot work with.
        self.count = tf.Variable(0, dtype=tf.int64, trainable=False)
        self.slots = {
            name: {
                slot: tf.Variable(tf.fill(variable.shape, value), trainable=False)
                for slot, value in optimizer.initial_slots().items()
            }
            for name, variable in variables.items()
        }

    def gradients(self, tape: tf.GradientTape, loss: tf.Tensor) -> list[tf.Tensor]:
        """With respect to this learner's variables alone, clipped by their global norm."""
        variables = list(self.variables.values())
        gradients = tape.gradient(loss, variables, unconnected_gradients="zero")
        gradients = [tf.convert_to_tensor(gradient) for gradient in gradients]
        if self.max_grad_norm is not None:
            gradients, _ = tf.clip_by_global_norm(gradients, self.max_grad_norm)
        return gradients

    def apply(self, gradients: list[tf.Tensor]) -> None:
        step = Step(self.rate.read_value(), tf.cast(self.count.assign_add(1), tf.float32))
        for (name, variable), gradient in zip(self.variables.items(), gradients, strict=True):
            self.optimizer.apply(variable, gradient, self.slots[name], step)

    def minimize(self, tape: tf.GradientTape, loss: tf.Tensor) -> None:
        self.apply(self.gradients(tape, loss))

    def anneal(self, steps: int) -> None:
        """Sets the rate for this many agent steps. Call it outside compiled functions."""
        if self._decay_steps is not None:
            if self.optimizer.decay_unit == "updates":
                steps = int(self.count.numpy())
            self.rate.assign(linear(self.optimizer.learning_rate, 0, steps, self._decay_steps))

    def forget(self, variable: tf.Variable, where: tf.Tensor) -> None:
        """Restarts the slots of these entries. The step count is shared, and stays."""
        for name, own in self.variables.items():
            if own is variable:
                for slot, value in self.optimizer.initial_slots().items():
                    self.slots[name][slot].assign(tf.where(where, value, self.slots[name][slot]))

    def state_variables(self) -> dict[str, tf.Variable]:
        slots = {f"{name}/{k}": v for name, own in self.slots.items() for k, v in own.items()}
        return {"count": self.count, **slots}

    def get_state(self) -> State:
        return Variables(self.state_variables()).get_state()

    def set_state(self, state: State) -> None:
        Variables(self.state_variables()).set_state(state)
