"""A network's variables by name, and their way into and out of a checkpoint."""

import re
from collections.abc import Mapping

import numpy as np

from dopa_ext.compute.backend import keras, tf
from dopa_ext.core.errors import ConfigError, RunError
from dopa_ext.core.state import State


def named_weights(*layers: keras.Layer) -> dict[str, keras.Variable]:
    """Gives every weight once, under a name of its own such as 'conv_0/kernel'.

    A user's weights go by their place, as in 'own_0/kernel': Keras's names differ between
    instances, and may repeat.
    """
    named: dict[str, keras.Variable] = {}
    for i, weight in enumerate({id(w): w for layer in layers for w in layer.weights}.values()):
        # Keras numbers the weights without a name through the whole process: 'variable_7'.
        name = re.sub(r"^variable_\d+$", "variable", weight.name).replace(".", "/")
        named[name if "." in weight.name and name not in named else f"own_{i}/{name}"] = weight
    return named


def named_variables(*layers: keras.Layer) -> dict[str, tf.Variable]:
    return {name: weight.value for name, weight in named_weights(*layers).items()}


class Variables:
    """Offers named variables as state. With `finite`, a NaN or an infinity is never saved."""

    def __init__(self, variables: Mapping[str, tf.Variable], finite: bool = True) -> None:
        self.variables, self._finite = variables, finite

    def get_state(self) -> State:
        state = {name: np.asarray(variable.numpy()) for name, variable in self.variables.items()}
        for name, values in state.items():
            if self._finite and not np.isfinite(values).all():
                raise RunError(
                    f"The weights '{name}' are NaN or infinite, and were not saved. "
                    "Lower the learning rate, or set max_grad_norm."
                )
        return state

    def mismatch(self, state: State) -> str | None:
        """Describes the first difference between `state` and the variables, in name or shape."""
        shapes = {name: tuple(variable.shape) for name, variable in self.variables.items()}
        saved = {name: values.shape for name, values in state.items()}
        for name in sorted(shapes.keys() | saved.keys()):
            if shapes.get(name) != saved.get(name):
                return (
                    f"'{name}' was {saved.get(name, 'absent')} and is {shapes.get(name, 'absent')}"
                )
        return None

    def set_state(self, state: State) -> None:
        if mismatch := self.mismatch(state):
            raise ConfigError(
                f"The checkpoint does not fit this network or optimizer: {mismatch}. Bind the "
                "values in the run's operative_config.gin, or use a new --base_dir."
            )
        for name, values in state.items():
            self.variables[name].assign(values)
