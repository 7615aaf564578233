"""What agents know of an environment, and what one step of it gives them."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np

# Named arrays with one leading batch axis. An observation's parts are "vector",
# "picture_0", "picture_1", ... (height, width, channels) and LEGAL.
Arrays = dict[str, np.ndarray]

LEGAL = "legal"  # The part that holds the legal-action mask. It is never stacked.
MEMORY = "memory"  # The part of the acting state, and of a network's input, that is recurrent.
# With this input, [time, batch], a recurrent network takes whole sequences: the other parts are
# [time * batch, ...], and the memory is cleared after each step that ended an episode.
ENDED = "ended"


class PartSpec(NamedTuple):
    shape: tuple[int, ...]
    dtype: str
    scale: float = 1.0  # Networks multiply by this, so that images can stay uint8.


@dataclasses.dataclass(frozen=True)
class ActionSpec:
    """Agents give either one joint index or a vector in [-1, 1]."""

    description: str
    sizes: tuple[int, ...] = ()  # Discrete: the number of choices in each factor.
    dimensions: int = 0  # Continuous: the vector's length.
    unbounded: tuple[int, ...] = ()  # Continuous: dimensions that are passed on unscaled.
    log_radius: float = 0.0  # Continuous: the sum of the logarithms of the half ranges.

    @property
    def discrete(self) -> bool:
        return bool(self.sizes)

    @property
    def count(self) -> int:
        """The number of joint discrete actions."""
        return math.prod(self.sizes)

    @property
    def part(self) -> PartSpec:
        """The layout of one action."""
        return PartSpec((), "int64") if self.discrete else PartSpec((self.dimensions,), "float32")


class EnvSpec(NamedTuple):
    observation: dict[str, PartSpec]
    action: ActionSpec


class Transition(NamedTuple):
    """One step of every environment. Only `terminated` stops bootstrapping."""

    observation: Arrays
    action: np.ndarray
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    next_observation: Arrays  # At an episode's end its last one, not the next one's first.
    extras: Arrays  # Whatever `act` sent along.


def zeros(parts: dict[str, PartSpec], *leading: int) -> Arrays:
    return {name: np.zeros((*leading, *part.shape), part.dtype) for name, part in parts.items()}
