"""Keras's Dense and Conv2D, in the form that oneDNN fuses, and the few layers that Keras lacks."""

import math
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from dopa_ext.compute import interception, noise
from dopa_ext.compute.backend import keras, tf
from dopa_ext.compute.shortcuts import convolution, product

Activation = Literal["relu", "tanh", "elu"]
# A recycler watches hidden layers, may reset outputs, and leaves a recurrent cell's gates alone.
Role = Literal["hidden", "output", "gate"]


class Composite(keras.Layer):
    """A composite layer is made of layers, which build themselves when they are first called."""

    def build(self, input_shape: Any) -> None:
        """Does nothing. Without this method, Keras would trace `call` symbolically, and slowly."""


class Named(keras.Layer):
    """Gives its weights the layer's name, under which checkpoints store them."""

    def add_weight(self, *arguments: Any, name: str, **keywords: Any) -> keras.Variable:
        return super().add_weight(*arguments, name=f"{self.name}.{name}", **keywords)


class Dense(Named, keras.layers.Dense):
    """Takes [rows, inputs]: with exactly two axes TensorFlow fuses product, bias and ReLU."""

    def __init__(self, units: int, role: Role = "hidden", **keywords: Any) -> None:
        super().__init__(units, **keywords)
        self.role = role

    def call(self, inputs: tf.Tensor, noisy: bool = False) -> tf.Tensor:
        """Ignores `noisy`, which is for a NoisyDense that stands in this layer's place."""
        outputs = product(inputs, self.kernel)
        return self.activation(tf.nn.bias_add(outputs, self.bias) if self.use_bias else outputs)


class NoisyDense(Dense):
    """Adds factorised Gaussian noise, shared by the batch (Fortunato et al., 2018, eqs. 10, 11)."""

    def __init__(self, units: int, sigma: float, seed: int, **keywords: Any) -> None:
        super().__init__(units, **keywords)
        self._initial_sigma, self._first_seed = sigma, seed

    def build(self, input_shape: tuple[int, ...]) -> None:
        super().build(input_shape)
        self.kernel_sigma = self.add_weight(self.kernel.shape, "zeros", name="kernel_sigma")
        self.bias_sigma = self.add_weight(self.bias.shape, "zeros", name="bias_sigma")
        for weight, values in self.draw(self._first_seed):
            weight.assign(values)

    def draw(self, seed: int) -> list[tuple[keras.Variable, tf.Tensor]]:
        """Gives each weight with its initial values (Fortunato et al., 2018, section 3.2)."""
        inputs, bound = self.kernel.shape[0], 1 / math.sqrt(self.kernel.shape[0])
        means = keras.initializers.RandomUniform(-bound, bound, seed)((inputs + 1, self.units))
        sigmas = tf.fill(means.shape, self._initial_sigma * bound)
        weights = (self.kernel, self.bias, self.kernel_sigma, self.bias_sigma)
        return list(zip(weights, (means[:-1], means[-1], sigmas[:-1], sigmas[-1]), strict=True))

    def call(self, inputs: tf.Tensor, noisy: bool = False) -> tf.Tensor:
        outputs = tf.nn.bias_add(product(inputs, self.kernel), self.bias)
        if noisy:
            draws = tf.cast(noise.normal([sum(self.kernel.shape)]), inputs.dtype)
            before, after = tf.split(tf.sign(draws) * tf.sqrt(tf.abs(draws)), [*self.kernel.shape])
            # This equals inputs @ (sigma * outer(before, after)), without making that matrix.
            outputs += (product(inputs * before, self.kernel_sigma) + self.bias_sigma) * after
        return self.activation(outputs)


class AfterNorm(Composite):
    """Stands in a Dense's place, and normalises its inputs first."""

    def __init__(self, norm: keras.Layer, dense: Dense) -> None:
        super().__init__()
        self.norm, self.dense = norm, dense

    def call(self, inputs: tf.Tensor, training: bool = False, noisy: bool = False) -> tf.Tensor:
        return self.dense(self.norm(inputs, training=training), noisy=noisy)


class Conv(Named, keras.layers.Conv2D):
    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        strides = self.strides
        if self.kernel_size == (1, 1):  # With a stride, oneDNN's gradient can corrupt memory.
            inputs, strides = inputs[:, :: strides[0], :: strides[1]], (1, 1)
        outputs = convolution(inputs, self.kernel, strides, self.padding.upper())
        return self.activation(tf.nn.bias_add(outputs, self.bias))


class Bias(Named):
    """Gives the same learnt vector for every row of its input, as a dense layer with no kernel."""

    def __init__(self, units: int, initial: float, name: str) -> None:
        super().__init__(name=name)
        self.activation = keras.activations.linear
        self.bias = self.add_weight((units,), keras.initializers.Constant(initial), name="bias")

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        return self.activation(tf.zeros_like(inputs[:, :1]) + self.bias)


class LayerNorm(Named):
    """Normalises over all axes but the batch's (Ba et al., 2016), as PyTorch does.

    Keras's layer norm takes only the last axis by default.
    """

    def __init__(self, then: Callable[[tf.Tensor], tf.Tensor], **keywords: Any) -> None:
        super().__init__(**keywords)
        self._then = then

    def build(self, input_shape: tuple[int, ...]) -> None:
        self.scale = self.add_weight(input_shape[1:], "ones", name="scale")
        self.offset = self.add_weight(input_shape[1:], "zeros", name="offset")

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        mean, variance = tf.nn.moments(inputs, list(range(1, inputs.shape.rank)), keepdims=True)
        normalized = (inputs - mean) * tf.math.rsqrt(variance + 1e-5)
        return self._then(normalized * self.scale + self.offset)


class Standardizer(Named):
    """Standardises each feature by its mean and deviation in the data (Fujimoto and Gu, 2021)."""

    def __init__(self, width: int, name: str) -> None:
        super().__init__(name=name)
        self.mean = self.add_weight((width,), "zeros", trainable=False, name="mean")
        self.scale = self.add_weight((width,), "ones", trainable=False, name="scale")

    @property
    def fitted(self) -> bool:
        return bool(np.any(self.scale.numpy() != 1))

    def fit(self, vectors: np.ndarray) -> None:
        """Fits to `vectors` [steps, features]. Each frame of a stack gets the same statistics."""
        frames = self.mean.shape[0] // vectors.shape[1]
        self.mean.assign(np.tile(vectors.mean(axis=0, dtype=np.float64), frames))
        self.scale.assign(np.tile(1 / (vectors.std(axis=0, dtype=np.float64) + 1e-3), frames))

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        return (inputs - self.mean) * self.scale


def call_users_layer(layer: keras.Layer, *arguments: Any, **keywords: Any) -> Any:
    with interception.with_stored_statistics(parts_of(layer, keras.layers.Normalization)):
        return layer(*arguments, **keywords)


def kernels_of(layer: keras.Layer) -> list[keras.Variable]:
    """Gives a layer's kernel and, if it is noisy, that kernel's deviations."""
    found = (getattr(layer, name, None) for name in ("kernel", "kernel_sigma"))
    return [kernel for kernel in found if kernel is not None]


def draw_weights(layer: keras.Layer, seed: int) -> list[tuple[keras.Variable, tf.Tensor]]:
    """Draws a layer's kernel anew from its initializer, or all of a noisy layer's weights."""
    if isinstance(layer, NoisyDense):
        return layer.draw(seed)
    initializer = layer.kernel_initializer
    if hasattr(initializer, "seed"):  # A Keras initializer repeats its values at every call.
        initializer = initializer.from_config({**initializer.get_config(), "seed": seed})
    return [(layer.kernel, initializer(layer.kernel.shape, dtype=layer.kernel.dtype))]


def parts_of(root: Any, kind: Any) -> list[Any]:
    """Gives each `kind` that `root` is or holds, through layers, lists and dictionaries."""
    seen: dict[int, Any] = {}
    waiting = [root]
    while waiting:
        if id(item := waiting.pop()) not in seen:
            seen[id(item)] = item
            inner = vars(item) if isinstance(item, keras.Layer) else item
            inner = list(inner.values()) if isinstance(inner, dict) else inner
            waiting += reversed(inner) if isinstance(inner, list | tuple) else ()
    return [item for item in seen.values() if isinstance(item, kind)]
