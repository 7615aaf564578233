"""Turns any supported observation into the named arrays that agents see."""

import math
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from dopa_ext.core.errors import ConfigError
from dopa_ext.core.specs import LEGAL, Arrays, PartSpec
from dopa_ext.envs.reading import ACTION_MASK, Path, Reading, has_mask, indexed, leaves, part_name

_MAX_ONE_HOT = 100_000
_READABLE = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


class Leaf:
    """One Box, Discrete, MultiDiscrete or MultiBinary inside the observation space."""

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
        self.one_hot_sizes: np.ndarray | None = None
        self.scale = 1.0
        if isinstance(space, spaces.Box) and space.dtype == np.uint8:
            self.scale /= max(int(space.high.max()), 1)
        if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            sizes = space.n if isinstance(space, spaces.Discrete) else space.nvec
            self.one_hot_sizes = np.ravel(sizes).astype(np.int64)
            self._first_index = np.cumsum(self.one_hot_sizes) - self.one_hot_sizes
            self._first_index -= np.ravel(space.start).astype(np.int64)
            self.part = PartSpec((int(self.one_hot_sizes.sum()),), "float32")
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
            kind = "feature" if self.one_hot_sizes is None else "one-hot feature"
            reading = _counted(self.part.shape[0], kind)
        scale = "" if self.scale == 1 else f", divided by {1 / self.scale:g}"
        # Only with several axes is there a choice.
        hint = " Runner.observation_layout changes that." if len(self.space.shape) > 1 else ""
        return (
            f"The {indexed(self.path)}, {self.space.dtype} of shape {self.space.shape}, is read as "
            f"{reading}{scale}.{hint}"
        )

    def select(self, observation: Any) -> Any:
        for key in self.path:
            observation = observation[key]
        return observation

    def decode(self, encoded: np.ndarray) -> Any:
        """The inverse of `encode`, for a Box or a Discrete."""
        if self.image_axes is None:
            value = self.decode_many(encoded[None])[0]
            return value if self.one_hot_sizes is None else int(value)
        moved = encoded.reshape([self.space.shape[axis] for axis in self.image_axes])
        image = moved.transpose(np.argsort(self.image_axes))
        return image.reshape(self.space.shape).astype(self.space.dtype)

    def decode_many(self, encoded: np.ndarray) -> np.ndarray:
        """The inverse of `encode_many`, for features."""
        if self.one_hot_sizes is not None:
            encoded = encoded.nonzero()[1].reshape(len(encoded), -1) - self._first_index
        elif self.scale != 1:
            encoded = np.rint(encoded / self.scale)
        return encoded.reshape(-1, *self.space.shape).astype(self.space.dtype)

    def encode(self, observation: Any) -> np.ndarray:
        value = self.select(observation)
        if self.one_hot_sizes is not None:
            one_hot = np.zeros(self.part.shape, np.float32)
            one_hot[self._first_index + np.ravel(value).astype(np.int64)] = 1
            return one_hot
        # Always a copy: environments may reuse their buffer.
        array = np.array(value, self.part.dtype)
        if self.image_axes is not None:
            image = array.reshape(self.space.shape).transpose(self.image_axes)
            return np.ascontiguousarray(image).reshape(self.part.shape)
        array = array.reshape(self.part.shape)
        return array if self.scale == 1 else array * np.float32(self.scale)

    def encode_many(self, observations: Any, count: int) -> np.ndarray:
        """As `encode`, where each part has a first axis of `count` environments."""
        values = self.select(observations)
        if self.one_hot_sizes is not None:
            one_hot = np.zeros((count, *self.part.shape), np.float32)
            indices = self._first_index + np.reshape(values, (count, -1)).astype(np.int64)
            np.put_along_axis(one_hot, indices, 1, axis=1)
            return one_hot
        if self.image_axes is not None:
            axes = (0, *(axis + 1 for axis in self.image_axes))
            values = np.reshape(values, (count, *self.space.shape)).transpose(axes)
        array = np.array(values, self.part.dtype, order="C").reshape(count, *self.part.shape)
        return array if self.scale == 1 or self.image_axes else array * np.float32(self.scale)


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
        one_hot = [leaf for leaf in self.features if leaf.one_hot_sizes is not None]
        if any(leaf.part.shape[0] > _MAX_ONE_HOT for leaf in one_hot):
            raise ConfigError(
                f"The observation space {space} needs more than {_MAX_ONE_HOT:,} one-hot "
                "features. Wrap the environment so that it gives a Box."
            )
        if mask_size:
            self.parts[LEGAL] = PartSpec((mask_size,), "bool")
        is_box = isinstance(space, spaces.Box) and self.leaves[0].scale == 1
        self._is_one_vector = is_box and list(self.parts) == ["vector"]

    def encode(self, observation: Any, mask: Any = None) -> Arrays:
        """A checked observation's parts, without a batch axis. No `mask` allows every action."""
        if self._is_one_vector:  # The same as below, in a third of the time.
            return {"vector": np.array(observation, np.float32).ravel()}
        parts = {name: leaf.encode(observation) for name, leaf in self.images.items()}
        if "vector" in self.parts:
            vectors = [leaf.encode(observation) for leaf in self.features]
            parts["vector"] = vectors[0] if len(vectors) == 1 else np.concatenate(vectors)
        if self.mask_size:
            if self.mask_in_observation:
                mask = observation[ACTION_MASK]
            legal = np.ones(self.mask_size) if mask is None else mask
            parts[LEGAL] = np.array(legal, bool).reshape(self.mask_size)
        return parts

    def encode_many(self, observations: Any, masks: Any, count: int) -> Arrays:
        """As `encode`, for a vector environment."""
        parts = {name: leaf.encode_many(observations, count) for name, leaf in self.images.items()}
        if "vector" in self.parts:
            vectors = [leaf.encode_many(observations, count) for leaf in self.features]
            parts["vector"] = vectors[0] if len(vectors) == 1 else np.concatenate(vectors, axis=1)
        if self.mask_size:
            if self.mask_in_observation:
                masks = observations[ACTION_MASK]
            legal = np.ones((count, self.mask_size)) if masks is None else masks
            parts[LEGAL] = np.array(legal, bool).reshape(count, self.mask_size)
        return parts

    def decode(self, parts: Arrays) -> Any:
        """The observation itself, where the space is one Box or Discrete."""
        if self.images:
            return self.images["picture_0"].decode(parts["picture_0"])
        return self.features[0].decode(parts["vector"])


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
