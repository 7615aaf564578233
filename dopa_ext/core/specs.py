"""These types say what an agent knows of an environment, and what one step gives the agent."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np

# These are named arrays with a leading batch axis. An observation's parts are "vector",
# "picture_0", "picture_1", ... (height, width, channels) and LEGAL.
Arrays = dict[str, np.ndarray]

LEGAL = "legal"  # This part holds the mask of legal actions. It is never stacked.
MEMORY = "memory"  # This part of the acting state, and of a network's input, is recurrent.
# With this input, [time, batch], a recurrent network takes whole sequences: the other parts are
# [time * batch, ...], and the memory is cleared after each step that ended an episode.
ENDED = "ended"


class PartSpec(NamedTuple):
    shape: tuple[int, ...]
    dtype: str
    scale: float = 1.0  # Networks multiply by this, so that images can stay uint8.


@dataclasses.dataclass(frozen=True)
class ActionSpec:
    """An agent's action is either the index of a joint discrete action, or a vector in [-1, 1]."""

    description: str
    sizes: tuple[int, ...] = ()  # A discrete action has this many choices in each factor.
    dimensions: int = 0  # A continuous action is a vector of this length.
    unbounded: tuple[int, ...] = ()  # These dimensions have no bounds, and are passed on unscaled.
    log_radius: float = 0.0  # This sums log((high - low) / 2) over a continuous action's bounds.

    @property
    def discrete(self) -> bool:
        return bool(self.sizes)

    @property
    def count(self) -> int:
        """Gives the number of joint discrete actions."""
        return math.prod(self.sizes)

    @property
    def part(self) -> PartSpec:
        """Gives the shape and the type of one action."""
        return PartSpec((), "int64") if self.discrete else PartSpec((self.dimensions,), "float32")


class EnvSpec(NamedTuple):
    observation: dict[str, PartSpec]
    action: ActionSpec


class Transition(NamedTuple):
    """A transition is one step of all the environments. Only `terminated` stops bootstrapping.

    At an episode's end, `next_observation` is that episode's last, and not the next one's first.
    A continuous action is on the agent's scale, where -1 and 1 are the environment's bounds.
    """

    observation: Arrays  # The agent acted on these named parts, each [num_envs, ...].
    action: np.ndarray  # An action is an index [num_envs], or a vector [num_envs, dimensions].
    reward: np.ndarray  # The step paid this reward, as float32 [num_envs].
    terminated: np.ndarray  # It is true where the task ended or a life was lost: [num_envs].
    truncated: np.ndarray  # It is true where an episode was cut and did not terminate: [num_envs].
    next_observation: Arrays  # The step led to these named parts, each [num_envs, ...].
    extras: Arrays  # The agent gave these arrays along with its action, each [num_envs, ...].


def zeros(parts: dict[str, PartSpec], *leading: int) -> Arrays:
    return {name: np.zeros((*leading, *part.shape), part.dtype) for name, part in parts.items()}
