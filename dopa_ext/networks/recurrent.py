"""Memory: LSTM or GRU layers whose whole state is one vector for each environment."""

from collections.abc import Sequence
from typing import Literal

import gin

from dopa_ext.compute.backend import tf
from dopa_ext.core.hyperparameters import Hyperparameters
from dopa_ext.core.limits import Depth, Width
from dopa_ext.networks.builder import Builder
from dopa_ext.networks.layers import Composite, Dense


@gin.configurable
class RecurrentCore(Hyperparameters):
    """Describes the LSTM or GRU layers that give a recurrent agent its memory."""

    cell: Literal["lstm", "gru"] = "lstm"  # The kind of recurrent layer.
    size: Width = 64  # The number of units in each layer.
    depth: Depth = 1  # The number of stacked layers.

    @property
    def memory_size(self) -> int:
        return self.depth * self.size * (2 if self.cell == "lstm" else 1)


class Recurrent(Composite):
    def __init__(self, builder: Builder, core: RecurrentCore, prefix: str = "") -> None:
        super().__init__()
        self._size, self._step = core.size, _lstm if core.cell == "lstm" else _gru
        gates, builder = core.size * (4 if core.cell == "lstm" else 3), builder.without_noise()
        names = [f"{prefix}{core.cell}_{i}" for i in range(core.depth)]
        self.from_input = [builder.output(f"{name}_input", gates, role="gate") for name in names]
        self.from_state = [builder.output(f"{name}_state", gates, role="gate") for name in names]

    def call(
        self, features: tf.Tensor, memory: tf.Tensor, ended: tf.Tensor | None = None
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Gives the outputs and the last memory, starting from `memory` [batch, n].

        Without `ended` it takes one step. With `ended` [time, batch], which clears the memory after
        those steps, the rows of `features` and the outputs are [time * batch].
        """
        states = tf.split(memory, len(self.from_input), axis=1)
        for i, from_state in enumerate(self.from_state):
            inputs = self.from_input[i](features)  # One product serves all steps.
            if ended is None:
                features, states[i] = self._step(inputs, from_state, states[i])
            else:
                features, states[i] = self._unroll(inputs, from_state, states[i], ended)
        return features, tf.concat(states, axis=1)

    def _unroll(
        self, inputs: tf.Tensor, from_state: Dense, state: tf.Tensor, ended: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        def advance(last: Sequence[tf.Tensor], now: Sequence[tf.Tensor]) -> Sequence[tf.Tensor]:
            output, state = self._step(now[0], from_state, last[1])
            return output, state * now[1]

        inputs = tf.reshape(inputs, [*ended.shape, inputs.shape[-1]])
        kept = 1 - tf.cast(ended, tf.float32)[..., None]
        first = (tf.zeros([ended.shape[1], self._size]), state)
        outputs, states = tf.scan(advance, (inputs, kept), first)
        return tf.reshape(outputs, [-1, self._size]), states[-1]


def _lstm(inputs: tf.Tensor, from_state: Dense, state: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Takes an LSTM step (Gers et al., 2000).

    The forget gate starts open (Jozefowicz et al., 2015).
    """
    output, cell = tf.split(state, 2, axis=1)
    write, forget, content, read = tf.split(inputs + from_state(output), 4, axis=1)
    cell = tf.sigmoid(forget + 1) * cell + tf.sigmoid(write) * tf.tanh(content)
    output = tf.sigmoid(read) * tf.tanh(cell)
    return output, tf.concat([output, cell], axis=1)


def _gru(inputs: tf.Tensor, from_state: Dense, state: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Takes a GRU step (Cho et al., 2014), with the reset gate after the product.

    Keras and PyTorch use this order too.
    """
    new, old = tf.split(inputs, 3, axis=1), tf.split(from_state(state), 3, axis=1)
    keep, reset = tf.sigmoid(new[0] + old[0]), tf.sigmoid(new[1] + old[1])
    output = keep * state + (1 - keep) * tf.tanh(new[2] + reset * old[2])
    return output, output
