"""Trains with any Keras optimizer, under the agent's schedules, checkpoints and recyclers."""

import inspect
from collections.abc import Sequence
from typing import Any

import numpy as np

from dopa_ext.compute.backend import keras, tf
from dopa_ext.optim.learner import Learner
from dopa_ext.optim.optimizers import Optimizer

_KerasSchedule = keras.optimizers.schedules.LearningRateSchedule


class KerasLearner(Learner):
    """Lets a Keras optimizer take each step, at the learning rate that this learner sets."""

    def __init__(
        self,
        layers: Sequence[keras.Layer],
        optimizer: keras.Optimizer,
        max_grad_norm: float | None = None,
        l2_init: float = 0.0,
    ) -> None:
        rate: Any = optimizer._learning_rate  # The public name would call a schedule.
        if inspect.isclass(rate) and issubclass(rate, _KerasSchedule):
            rate = rate()
        by_update = isinstance(rate, _KerasSchedule)
        rule = Optimizer(
            learning_rate=0.0 if by_update else rate if callable(rate) else float(rate)
        )
        vars(rule)["gin_name"] = f"keras.optimizers.{type(optimizer).__name__}"
        super().__init__(layers, rule, max_grad_norm, l2_init)
        if by_update:
            self.schedule = lambda: tf.cast(rate(self.count), tf.float32)
        self._keras, optimizer.learning_rate = optimizer, self.rate.read_value
        optimizer.build(self._weights)
        # Keras keeps each kind of slot in a list, in the order of the weights.
        lists = [x for x in vars(optimizer).values() if isinstance(x, list)]
        self._slots_to_forget = [
            (weight.value, slot, np.ravel(slot.numpy())[:1])
            for slots in lists
            for weight, slot in zip(self._weights, slots, strict=False)
            if slots is not optimizer._variables
            and isinstance(slot, keras.Variable)
            and slot is not weight
            and slot.shape == weight.shape
        ]

    def disable_regularization(self) -> None:
        super().disable_regularization()
        self._keras.weight_decay = None

    def descend(self, gradients: list[tf.Tensor]) -> None:
        self._keras.apply(gradients, self._weights)
        self.count.assign_add(1)

    def constrain(self) -> None:
        """Does nothing, since Keras's step has already applied the constraints."""

    def forget(self, variable: tf.Variable, where: tf.Tensor) -> None:
        for own, slot, initial in self._slots_to_forget:
            if own is variable:
                slot.assign(tf.where(where, initial, slot.value))

    def state_variables(self) -> dict[str, tf.Variable]:
        own = {f"keras_{i}": variable.value for i, variable in enumerate(self._keras.variables)}
        return {**super().state_variables(), **own}
