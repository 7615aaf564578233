"""The shapes of torso that `<Agent>.network` can name."""

from collections.abc import Sequence
from typing import Literal

import gin
import numpy as np

from dopa_ext.core.errors import ConfigError
from dopa_ext.core.hyperparameters import Count, Hyperparameters
from dopa_ext.core.specs import PartSpec
from dopa_ext.networks.layers import Activation

_MIN_SIDE_FOR_NATURE = 36  # Its three convolutions span 36 pixels.


class Architecture(Hyperparameters):
    """Dense layers over all of an observation's parts, flattened and side by side."""

    hidden_sizes: Sequence[Count] = ()
    activation: Activation = "relu"


@gin.configurable
class MLP(Architecture):
    hidden_sizes: Sequence[Count] = (120, 84)
    # Maps each feature from these bounds onto [-1, 1], unclipped, as Dopamine's small networks do.
    min_vals: Sequence[float] | None = None
    max_vals: Sequence[float] | None = None

    def input_bounds(self, parts: dict[str, PartSpec]) -> np.ndarray | None:
        if self.min_vals is None and self.max_vals is None:
            return None
        low, high = self.min_vals or (), self.max_vals or ()
        width = parts["vector"].shape[0] if "vector" in parts else 0
        if not (len(low) == len(high) == width > 0 and np.less(low, high).all()):
            raise ConfigError(
                f"MLP.min_vals and max_vals must each have {width} numbers, one for each feature, "
                "with each minimum below its maximum. Correct them, or bind both to None."
            )
        return np.array([low, high], np.float32)


class Convolutional(Architecture):
    """Each picture first passes through convolutions of its own: (filters, size, stride)."""

    convolutions: Sequence[Sequence[Count]] = ()
    padding: Literal["same", "valid"] = "same"

    def __post_init__(self) -> None:
        super().__post_init__()
        if any(len(layer) != 3 for layer in self.convolutions):
            raise ConfigError(
                f"{type(self).__name__}.convolutions = {self.convolutions} is not allowed: "
                "give one (filters, size, stride) for each layer."
            )


@gin.configurable
class NatureCNN(Convolutional):
    """Mnih et al. (2015), padded as in Dopamine."""

    convolutions: Sequence[Sequence[Count]] = ((32, 8, 4), (64, 4, 2), (64, 3, 1))
    hidden_sizes: Sequence[Count] = (512,)


@gin.configurable
class SmallCNN(Convolutional):
    """For small pictures, after Young and Tian's (2019) MinAtar network."""

    convolutions: Sequence[Sequence[Count]] = ((16, 3, 1),)
    hidden_sizes: Sequence[Count] = (128,)


def fitting_architecture(parts: dict[str, PartSpec]) -> type[Architecture]:
    sides = [min(part.shape[:2]) for part in parts.values() if len(part.shape) == 3]
    if not sides:
        return MLP
    return NatureCNN if max(sides) >= _MIN_SIDE_FOR_NATURE else SmallCNN
