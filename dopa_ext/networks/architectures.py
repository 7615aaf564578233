"""The shipped networks that `<Agent>.network` can name. Each builds its own layers."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Literal

import gin
import numpy as np

from dopa_ext.compute.backend import keras, tf
from dopa_ext.core.errors import ConfigError
from dopa_ext.core.hyperparameters import Hyperparameters
from dopa_ext.core.limits import Width
from dopa_ext.core.specs import PartSpec
from dopa_ext.networks.builder import Builder
from dopa_ext.networks.layers import Activation, Composite
from dopa_ext.networks.network import takes_noisy

_MIN_SIDE_FOR_NATURE = 36  # NatureCNN's three convolutions span 36 pixels.

Branch = list[Callable[..., tf.Tensor]]


class SideBySide(Composite):
    """Passes each part of an observation through its branch, if any, and joins them flat."""

    def __init__(self, branches: dict[str, Branch]) -> None:
        super().__init__()
        self.branches = branches

    def call(self, parts: dict[str, tf.Tensor], noisy: bool = False) -> tf.Tensor:
        flat = [flatten(values) for values in self.apart(parts, noisy)]
        return flat[0] if len(flat) == 1 else tf.concat(flat, axis=1)

    def apart(self, parts: dict[str, tf.Tensor], noisy: bool = False) -> list[tf.Tensor]:
        outputs = []
        for name, values in parts.items():
            for layer in self.branches.get(name, ()):
                draws = isinstance(layer, keras.Layer) and takes_noisy(layer)
                values = layer(values, noisy=noisy) if draws else layer(values)
            outputs.append(values)
        return outputs


class Architecture(Hyperparameters):
    """An architecture is an encoder, then dense layers. An action or a tau may enter between."""

    hidden_sizes: Sequence[Width] = ()  # The widths of the dense layers.
    activation: Activation = "relu"  # The function after every hidden layer.
    # Layer norm comes before each hidden activation (Lyle et al., 2023). PQN always has it.
    layer_norm: bool = False

    values_have_bias: ClassVar[bool] = True  # This says whether a head of action values has a bias.

    def styled(self, builder: Builder) -> Builder:
        """Gives the builder of this architecture's own layers."""
        return dataclasses.replace(builder, layer_norm=builder.layer_norm or self.layer_norm)

    def encoder(self, builder: Builder, prefix: str) -> keras.Layer:
        """Gives a layer from the observation's parts, as floats, to [batch, features]."""
        raise NotImplementedError


@gin.configurable
class MLP(Architecture):
    """Flattens the observation, and passes it through dense layers."""

    hidden_sizes: Sequence[Width] = (120, 84)  # The widths of the dense layers.
    min_vals: Sequence[float] | None = None  # Each feature's value that maps to -1, unclipped.
    max_vals: Sequence[float] | None = None  # Each feature's value that maps to 1, unclipped.

    def encoder(self, builder: Builder, prefix: str) -> keras.Layer:
        if not (bounds := checked_bounds(self, builder)):
            return SideBySide({})
        low, high = bounds
        return SideBySide({"vector": [lambda x: 2 * (x - low) / (high - low) - 1]})


def checked_bounds(owner: Any, builder: Builder) -> tuple[np.ndarray, np.ndarray] | None:
    """Gives an architecture's `min_vals` and `max_vals`, once it has checked them."""
    if owner.min_vals is None and owner.max_vals is None:
        return None
    low, high = (np.array(bounds or (), np.float32) for bounds in (owner.min_vals, owner.max_vals))
    width = builder.inputs["vector"].shape[0] if "vector" in builder.inputs else 0
    if not (len(low) == len(high) == width > 0 and np.less(low, high).all()):
        raise ConfigError(
            f"{type(owner).__name__}.min_vals and max_vals must each have {width} numbers, one for "
            "each feature, with each minimum below its maximum. Correct them, or bind both to None."
        )
    return low, high


class ImageArchitecture(Architecture):
    """Passes each image through layers of its own."""

    def branch(self, builder: Builder, label: str, shape: tuple[int, ...]) -> Branch:
        raise NotImplementedError

    def branches(self, builder: Builder, prefix: str) -> dict[str, Branch]:
        return {
            name: self.branch(builder, prefix + f"{name}_" * (name != "picture_0"), part.shape)
            for name, part in builder.inputs.items()
            if len(part.shape) == 3
        }

    def encoder(self, builder: Builder, prefix: str) -> keras.Layer:
        return SideBySide(self.branches(builder, prefix))


class Convolutional(ImageArchitecture):
    convolutions: Sequence[Sequence[Width]] = ()  # Each layer's (filters, size, stride).
    padding: Literal["same", "valid"] = "same"  # 'same' pads with zeros, as Dopamine does.

    def __post_init__(self) -> None:
        super().__post_init__()
        if any(len(layer) != 3 for layer in self.convolutions):
            raise ConfigError(
                f"{type(self).__name__}.convolutions = {self.convolutions} is not allowed: "
                "give one (filters, size, stride) for each layer."
            )

    def branch(self, builder: Builder, label: str, shape: tuple[int, ...]) -> Branch:
        side, branch = min(shape[:2]), Branch()
        for i, (filters, size, stride) in enumerate(self.convolutions):
            side = math.ceil((side - (size - 1) * (self.padding == "valid")) / stride)
            if side <= 0:
                raise ConfigError(
                    f"A {shape} image is too small for {type(self).__name__}. "
                    "Use @SmallCNN, or padding = 'same'."
                )
            geometry = {"kernel_size": size, "strides": stride, "padding": self.padding}
            branch.append(builder.conv(f"{label}conv_{i}", filters, self.activation, **geometry))
        return branch


@gin.configurable
class NatureCNN(Convolutional):
    """This is the convolutional network of Mnih et al. (2015), padded as in Dopamine."""

    convolutions = ((32, 8, 4), (64, 4, 2), (64, 3, 1))
    hidden_sizes = (512,)


@gin.configurable
class SmallCNN(Convolutional):
    """This network suits small images, and follows MinAtar's (Young and Tian, 2019)."""

    convolutions = ((16, 3, 1),)
    hidden_sizes = (128,)


def fitting_architecture(parts: dict[str, PartSpec]) -> type[Architecture]:
    sides = [min(part.shape[:2]) for part in parts.values() if len(part.shape) == 3]
    if not sides:
        return MLP
    return NatureCNN if max(sides) >= _MIN_SIDE_FOR_NATURE else SmallCNN


def flatten(values: tf.Tensor) -> tf.Tensor:
    """Reshapes [batch, ...] to [batch, features], in float32."""
    return tf.cast(tf.reshape(values, [-1, math.prod(values.shape[1:])]), tf.float32)
