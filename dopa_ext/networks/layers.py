"""Dense and convolutional layers that can show their inputs and outputs to K-FAC and ReDo."""

import contextlib
import contextvars
import math
from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple

from dopa_ext.compute import noise
from dopa_ext.compute.backend import keras, tf
from dopa_ext.networks.products import product

Activation = Literal["relu", "tanh", "elu"]
Initializer = Callable[[int], keras.Initializer]  # From a seed: one instance repeats its values.


class Call(NamedTuple):
    layer: "Affine"
    inputs: tf.Tensor
    preactivations: tf.Tensor
    outputs: tf.Tensor


_CALLS: contextvars.ContextVar[list[Call] | None] = contextvars.ContextVar("calls", default=None)


@contextlib.contextmanager
def recording() -> Iterator[list[Call]]:
    """Lists every layer call in the block. Open it inside the traced function."""
    calls: list[Call] = []
    token = _CALLS.set(calls)
    try:
        yield calls
    finally:
        _CALLS.reset(token)


def is_recording() -> bool:
    return _CALLS.get() is not None


class Composite(keras.Layer):
    """A layer made of layers, which build themselves when they are first called."""

    def build(self, input_shape: Any) -> None:
        """Without this, Keras would trace `call` symbolically, which is slow."""


class LayerNorm(keras.Layer):
    """Ba et al. (2016), over all axes but the batch's, as in PyTorch. Keras takes only the last."""

    def build(self, input_shape: tuple[int, ...]) -> None:
        self.scale = self.add_weight(input_shape[1:], "ones", name=f"{self.name}.scale")
        self.offset = self.add_weight(input_shape[1:], "zeros", name=f"{self.name}.offset")

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        mean, variance = tf.nn.moments(inputs, list(range(1, inputs.shape.rank)), keepdims=True)
        return (inputs - mean) * tf.math.rsqrt(variance + 1e-5) * self.scale + self.offset


class Affine(keras.Layer):
    """A kernel [..., inputs, units], a bias and an activation."""

    window: tuple[int, ...] = ()

    def __init__(
        self,
        units: int,
        activation: Activation | None,
        initializer: Initializer,
        seed: int,
        normalized: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.norm = None
        if normalized:
            self.norm = LayerNorm(name=f"{self.name}_norm", dtype=self.dtype_policy)
        self.units, self.activation = units, activation
        self._make_initializer, self._first_seed = initializer, seed

    def build(self, input_shape: tuple[int, ...]) -> None:
        self.kernel_shape = (*self.window, input_shape[-1], self.units)
        for name, value in self.draw_weights(self._first_seed).items():
            initializer = keras.initializers.Constant(value)
            setattr(
                self, name, self.add_weight(value.shape, initializer, name=f"{self.name}.{name}")
            )

    def draw_weights(self, seed: int) -> dict[str, tf.Tensor]:
        """Initial values by attribute name. The last axis of each runs over the units."""
        kernel = self._make_initializer(seed)(self.kernel_shape, "float32")
        return {"kernel": kernel, "bias": tf.zeros(self.units)}

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        preactivations = self.transform(inputs)
        outputs = self.activate(preactivations if self.norm is None else self.norm(preactivations))
        if (calls := _CALLS.get()) is not None:
            calls.append(Call(self, inputs, preactivations, outputs))
        return outputs

    def transform(self, inputs: tf.Tensor) -> tf.Tensor:
        raise NotImplementedError

    def activate(self, values: tf.Tensor) -> tf.Tensor:
        return getattr(tf.nn, self.activation)(values) if self.activation else values


class Dense(Affine):
    """Takes [rows, inputs]: with exactly two axes TensorFlow fuses product, bias and ReLU."""

    def transform(self, inputs: tf.Tensor) -> tf.Tensor:
        return tf.nn.bias_add(product(inputs, self.kernel), self.bias)


class NoisyDense(Dense):
    """Factorised Gaussian noise (Fortunato et al., 2018, eqs. 10 and 11), shared by the batch."""

    def __init__(self, *arguments: Any, sigma: float, **kwargs: Any) -> None:
        super().__init__(*arguments, **kwargs)
        self._initial_sigma = sigma

    def draw_weights(self, seed: int) -> dict[str, tf.Tensor]:
        inputs, bound = self.kernel_shape[0], 1 / math.sqrt(self.kernel_shape[0])
        means = keras.initializers.RandomUniform(-bound, bound, seed)((inputs + 1, self.units))
        return {
            "kernel": means[:-1],
            "bias": means[-1],
            "kernel_sigma": tf.fill(self.kernel_shape, self._initial_sigma * bound),
            "bias_sigma": tf.fill([self.units], self._initial_sigma * bound),
        }

    def transform(self, inputs: tf.Tensor) -> tf.Tensor:
        mean = super().transform(inputs)
        if not noise.active():
            return mean
        draws = tf.cast(noise.normal([sum(self.kernel_shape)]), inputs.dtype)
        before, after = tf.split(tf.sign(draws) * tf.sqrt(tf.abs(draws)), self.kernel_shape)
        # Equal to inputs @ (sigma * outer(before, after)), without making that matrix.
        return mean + (product(inputs * before, self.kernel_sigma) + self.bias_sigma) * after


class Conv(Affine):
    def __init__(self, *arguments: Any, size: int, stride: int, padding: str, **kwargs: Any):
        super().__init__(*arguments, **kwargs)
        self.window, self.stride, self.padding = (size, size), stride, padding.upper()

    def transform(self, inputs: tf.Tensor) -> tf.Tensor:
        outputs = tf.nn.conv2d(inputs, self.kernel, self.stride, self.padding)
        return tf.nn.bias_add(outputs, self.bias)


class Constant(Affine):
    """A bias alone: the same learnt vector, starting at zero, for every row."""

    def __init__(self, units: int, name: str) -> None:
        super().__init__(units, None, lambda seed: keras.initializers.Zeros(), 0, name=name)

    def draw_weights(self, seed: int) -> dict[str, tf.Tensor]:
        return {"bias": tf.zeros(self.units)}

    def transform(self, inputs: tf.Tensor) -> tf.Tensor:
        return tf.zeros_like(inputs[:, :1]) + self.bias


class Link(NamedTuple):
    """A hidden layer and every layer that reads it.

    Each reader's input `offset + repeat * units + u` is the producer's unit u, for every
    repeat: flattening a picture repeats its channels once for each position.
    """

    producer: Affine
    readers: list[Affine]
    offset: int = 0
    repeats: int = 1
