"""Turns any supported observation into the named arrays that agents see."""

import math
from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from dopa_ext.core.errors import ConfigError
from dopa_ext.core.specs import LEGAL, Arrays, PartSpec
from dopa_ext.envs.array_ops import NUMPY, ArrayOps
from dopa_ext.envs.reading import Path, Reading, factors_of, has_mask, indexed, leaves, part_name

_MAX_ONE_HOT = 100_000
_READABLE = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


class Leaf:
    """A leaf is one Box, Discrete, MultiDiscrete or MultiBinary inside the observation space."""

    def __init__(self, path: Path, space: Any, reading: Reading) -> None:
        if not isinstance(space, _READABLE):
            leave_out = f"Bind Runner.ignored_parts = {[part_name(path)]} to leave it out, or wrap"
            raise ConfigError(
                f"The {indexed(path)} has the space {space}, which no agent can read. "
                f"{leave_out if path else 'Wrap'} the environment so that it gives Box, Discrete, "
                "MultiDiscrete or MultiBinary values, or a Dict or Tuple of them."
            )
        self.path = path
        self.space: Any = space
        self.image_axes = reading.image_axes(path, space)
        self.is_one_hot = isinstance(space, spaces.Discrete | spaces.MultiDiscrete)
        self.scale = 1.0
        if isinstance(space, spaces.Box) and space.dtype == np.uint8:
            self.scale /= max(int(space.high.max()), 1)
        if self.is_one_hot:
            sizes, start = factors_of(space)
            if sizes.sum() > _MAX_ONE_HOT:
                raise ConfigError(
                    f"The {indexed(path)} has the space {space}, which needs more than "
                    f"{_MAX_ONE_HOT:,} one-hot features. Wrap the environment so that it gives "
                    "a Box."
                )
            # Feature i is 1 where the factor `_factor[i]` has the value `_value[i]`.
            self._factor = np.repeat(np.arange(len(sizes)), sizes)
            self._value = np.concatenate(list(map(np.arange, start, start + sizes)))
            self.part = PartSpec((len(self._value),), "float32")
        elif self.image_axes is None:
            self.part = PartSpec((math.prod(space.shape),), "float32")
        else:
            height, width, *channels = (space.shape[axis] for axis in self.image_axes)
            dtype = "uint8" if space.dtype in (np.uint8, np.bool_) else "float32"
            self.scale = reading.scale(path) or self.scale
            self.part = PartSpec((height, width, math.prod(channels)), dtype, self.scale)

    def explain(self) -> str:
        if self.image_axes is not None:
            height, width, channels = self.part.shape
            reading = f"a {height}x{width} image with {_counted(channels, 'channel')}"
        else:
            kind = "one-hot feature" if self.is_one_hot else "feature"
            reading = _counted(self.part.shape[0], kind)
        scale = "" if self.scale == 1 else f", divided by {1 / self.scale:g}"
        # Only with several axes is there a choice.
        hint = " Runner.observation_layout changes that." if len(self.space.shape) > 1 else ""
        return (
            f"The {indexed(self.path)}, {self.space.dtype} of shape {self.space.shape}, is read as "
            f"{reading}{scale}.{hint}"
        )

    def encode(self, values: Any, ops: ArrayOps) -> Any:
        """Encodes a batch of this leaf's values into an array of its own."""
        if self.is_one_hot:
            factors = ops.reshape(ops.cast(values, "int64"), (-1, math.prod(self.space.shape)))
            return ops.cast(ops.take_columns(factors, self._factor) == self._value, "float32")
        if self.image_axes is not None:
            values = ops.transpose(values, (0, *(1 + axis for axis in self.image_axes)))
        values = ops.reshape(ops.cast(values, self.part.dtype), (-1, *self.part.shape))
        # The network scales an image, so that replay can hold its bytes.
        return values if self.scale == 1 or self.image_axes else values * np.float32(self.scale)

    def decode(self, encoded: np.ndarray) -> np.ndarray:
        """Inverts `encode`."""
        if self.is_one_hot:
            encoded = self._value[encoded.nonzero()[1]]
        elif self.image_axes is not None:
            moved = encoded.reshape(-1, *(self.space.shape[axis] for axis in self.image_axes))
            encoded = moved.transpose(0, *(1 + np.argsort(self.image_axes)))
        elif self.scale != 1:
            encoded = np.rint(encoded / self.scale)
        return encoded.reshape(-1, *self.space.shape).astype(self.space.dtype)


class ObservationAdapter:
    """Images become channel-last parts of their own; all the rest becomes one vector."""

    def __init__(self, space: gym.Space, mask_size: int, reading: Reading) -> None:
        self.space, self.mask_size = space, mask_size
        self.mask_in_observation = has_mask(space)
        self.leaves = [Leaf(path, leaf, reading) for path, leaf in leaves(space)]
        self.features = [leaf for leaf in self.leaves if leaf.image_axes is None]
        images = [leaf for leaf in self.leaves if leaf.image_axes is not None]
        self.images = {f"picture_{i}": leaf for i, leaf in enumerate(images)}
        self.parts = {name: leaf.part for name, leaf in self.images.items()}
        if width := sum(leaf.part.shape[0] for leaf in self.features):
            self.parts["vector"] = PartSpec((width,), "float32")
        if not self.parts:
            raise ConfigError(f"The observation space {space} is empty. Give it a part to observe.")
        if mask_size:
            self.parts[LEGAL] = PartSpec((mask_size,), "bool")

    def encode(self, values: Mapping[Leaf, Any], legal: Any, ops: ArrayOps = NUMPY) -> Arrays:
        """Encodes a batch, for training, data sets, a loaded policy and an export alike.

        `values` has each leaf's checked values, and `legal` the masks, with the batch axis first.
        """
        parts = {name: leaf.encode(values[leaf], ops) for name, leaf in self.images.items()}
        if self.features:
            vectors = [leaf.encode(values[leaf], ops) for leaf in self.features]
            parts["vector"] = vectors[0] if len(vectors) == 1 else ops.join_columns(vectors)
        if self.mask_size:
            parts[LEGAL] = ops.cast(legal, "bool")
        return parts

    def decode(self, parts: Arrays) -> Any:
        """Gives back one observation, where the space is a single Box or Discrete."""
        (leaf,) = self.leaves
        value = leaf.decode(parts["picture_0" if self.images else "vector"][None])[0]
        return int(value) if leaf.is_one_hot else value


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
