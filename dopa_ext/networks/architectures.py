"""The shapes of torso that `<Agent>.network` can name."""

from collections.abc import Sequence
from typing import Literal

import gin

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
