"""Turns an agent's index, or its vector in [-1, 1], into an action of the environment."""

import math
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from dopa_ext.core.errors import ConfigError
from dopa_ext.core.specs import ActionSpec
from dopa_ext.envs.array_ops import NUMPY, ArrayOps
from dopa_ext.envs.reading import factors_of

_LARGEST_BOUND = 1e18  # Environments write "unbounded" as the largest float, too.


class DiscreteActions:
    """Maps one joint index onto a discrete space's factors, of which the last changes fastest."""

    def __init__(self, space: Any) -> None:
        self.space = space
        self._sizes, self._start = factors_of(space)
        self._first = int(space.start) if isinstance(space, spaces.Discrete) else None
        self.spec = ActionSpec(str(space), sizes=tuple(self._sizes.tolist()))
        if self.spec.count >= 2**62:
            raise ConfigError(
                f"The action space {space} has more than 2^62 joint actions. "
                "Wrap the environment so that it has fewer."
            )
        self._strides = self.spec.count // np.cumprod(self._sizes)

    def decode(self, action: Any) -> Any:
        """A plain environment takes a Discrete action as a Python integer."""
        if self._first is not None:
            return int(action) + self._first
        return self.decode_many(np.reshape(action, 1)).reshape(self.space.shape)

    def decode_many(self, actions: Any, ops: ArrayOps = NUMPY) -> Any:
        if self._first is not None:
            return ops.cast(actions + self._first, self.space.dtype)
        factors = actions[:, None] // self._strides % self._sizes + self._start
        return ops.cast(ops.reshape(factors, (-1, *self.space.shape)), self.space.dtype)

    def encode_many(self, actions: np.ndarray) -> np.ndarray:
        return (actions.reshape(len(actions), -1).astype(np.int64) - self._start) @ self._strides


class BoxActions:
    """Maps [-1, 1] onto each dimension's own bounds, and clips to them."""

    def __init__(self, space: spaces.Box) -> None:
        self.space = space
        self.low, self.high = (np.ravel(x).astype(np.float64) for x in (space.low, space.high))
        bounded = np.maximum(np.abs(self.low), np.abs(self.high)) < _LARGEST_BOUND
        low, high = np.where(bounded, self.low, -1), np.where(bounded, self.high, 1)
        self.centre, self.radius = (high + low) / 2, (high - low) / 2
        self.spec = ActionSpec(
            str(space),
            dimensions=math.prod(space.shape),
            unbounded=tuple(np.flatnonzero(~bounded).tolist()),
            log_radius=float(np.log(self.radius[self.radius > 0]).sum()),
        )

    def decode(self, action: np.ndarray) -> np.ndarray:
        return self.decode_many(action).reshape(self.space.shape)

    def decode_many(self, actions: Any, ops: ArrayOps = NUMPY) -> Any:
        value = ops.clip(actions * self.radius + self.centre, self.low, self.high)
        if np.dtype(self.space.dtype).kind != "f":
            value = ops.round(value)
        return ops.reshape(ops.cast(value, self.space.dtype), (-1, *self.space.shape))

    def encode_many(self, actions: np.ndarray) -> np.ndarray:
        """Inverts `decode_many`. An action beyond its bounds counts as the nearest bound."""
        offsets = actions.reshape(len(actions), -1).clip(self.low, self.high) - self.centre
        return (offsets / np.where(self.radius > 0, self.radius, 1)).astype(np.float32)


ActionAdapter = DiscreteActions | BoxActions


def adapt_actions(space: gym.Space) -> ActionAdapter:
    if isinstance(space, spaces.Box):
        return BoxActions(space)
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        return DiscreteActions(space)
    raise ConfigError(
        f"No agent can serve the action space {space}. Wrap the environment so that it takes "
        "a Discrete, MultiDiscrete, MultiBinary or Box action."
    )
