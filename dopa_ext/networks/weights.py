"""A network's variables by name, and their way into and out of a checkpoint."""

from collections.abc import Mapping

import numpy as np

from dopa_ext.compute.backend import keras, tf
from dopa_ext.core.errors import ConfigError, RunError
from dopa_ext.core.state import State


def named_variables(network: keras.Layer, trainable_only: bool = False) -> dict[str, tf.Variable]:
    """Names such as 'conv_0/kernel'. Keras's own paths differ between instances."""
    return {
        w.name.replace(".", "/") if "." in w.name else f"own_{i}/{w.name}": w.value
        for i, w in enumerate(network.weights)
        if w.trainable or not trainable_only
    }


class Variables:
    """Offers named variables as state."""

    def __init__(self, variables: Mapping[str, tf.Variable]) -> None:
        self.variables = variables

    def get_state(self) -> State:
        state = {name: np.asarray(variable.numpy()) for name, variable in self.variables.items()}
        for name, values in state.items():
            if not np.isfinite(values).all():
                raise RunError(
                    f"The weights '{name}' are NaN or infinite, and were not saved. "
                    "Lower the learning rate, or set max_grad_norm."
                )
        return state

    def set_state(self, state: State) -> None:
        shapes = {name: tuple(variable.shape) for name, variable in self.variables.items()}
        saved = {name: values.shape for name, values in state.items()}
        for name in sorted(shapes.keys() | saved.keys()):
            if shapes.get(name) != saved.get(name):
                raise ConfigError(
                    f"The checkpoint does not fit this network or optimizer: '{name}' was "
                    f"{saved.get(name, 'absent')} and is {shapes.get(name, 'absent')}. Bind the "
                    "values in the run's operative_config.gin, or use a new --base_dir."
                )
        for name, variable in self.variables.items():
            variable.assign(state[name])
