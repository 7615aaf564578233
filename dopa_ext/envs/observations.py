"""Turns any supported observation into the named arrays that agents see."""

import math
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from dopa_ext.core.errors import ConfigError
from dopa_ext.core.specs import LEGAL, Arrays, PartSpec

ACTION_MASK = "action_mask"  # The key of a legal-action mask, in a Dict observation or in `info`.
_MAX_ONE_HOT = 100_000
_MIN_GREY_IMAGE_SIDE = 8  # Smaller matrices are tables of features.

Path = tuple[str | int, ...]


class Leaf:
    """One Box, Discrete, MultiDiscrete or MultiBinary inside the observation space."""

    def __init__(self, path: Path, space: Any) -> None:
        self.path, self.space = path, space
        self.image_axes = _image_axes(space) if isinstance(space, spaces.Box) else None
        self.one_hot_sizes: np.ndarray | None = None
        is_bytes = isinstance(space, spaces.Box) and space.dtype == np.uint8
        self.scale = 1 / max(int(space.high.max()), 1) if is_bytes else 1.0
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
            self.part = PartSpec((height, width, math.prod(channels)), dtype, self.scale)

    def select(self, observation: Any) -> Any:
        for key in self.path:
            observation = observation[key]
        return observation

    def decode(self, encoded: np.ndarray) -> Any:
        """The inverse of `encode`, for a Box or a Discrete."""
        if self.one_hot_sizes is not None:
            return int(encoded.argmax() + self.space.start)
        if self.image_axes is not None:
            moved = encoded.reshape([self.space.shape[axis] for axis in self.image_axes])
            encoded = moved.transpose(np.argsort(self.image_axes))
        elif self.scale != 1:
            encoded = np.rint(encoded / self.scale)
        return encoded.reshape(self.space.shape).astype(self.space.dtype)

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


class ObservationAdapter:
    """Images become channel-last parts of their own; all the rest becomes one vector."""

    def __init__(self, space: gym.Space, mask_size: int = 0) -> None:
        self.space, self.mask_size = space, mask_size
        self.mask_in_observation = has_mask(space)
        leaves = [Leaf(path, leaf) for path, leaf in _leaves(space, ()) if path != (ACTION_MASK,)]
        self.features = [leaf for leaf in leaves if leaf.image_axes is None]
        images = [leaf for leaf in leaves if leaf.image_axes is not None]
        self.images = {f"picture_{i}": leaf for i, leaf in enumerate(images)}
        self.parts = {name: leaf.part for name, leaf in self.images.items()}
        if width := sum(leaf.part.shape[0] for leaf in self.features):
            self.parts["vector"] = PartSpec((width,), "float32")
        if not self.parts:
            raise ConfigError(f"The observation space {space} is empty. Give it a part to observe.")
        if any(f.one_hot_sizes is not None and f.part.shape[0] > _MAX_ONE_HOT for f in leaves):
            raise ConfigError(
                f"The observation space {space} needs more than {_MAX_ONE_HOT:,} one-hot "
                "features. Wrap the environment so that it gives a Box."
            )
        if mask_size:
            self.parts[LEGAL] = PartSpec((mask_size,), "bool")

    def encode(self, observation: Any, mask: Any = None) -> Arrays:
        """One observation's parts, without a batch axis. No `mask` makes every action legal."""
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

    def decode(self, parts: Arrays) -> Any:
        """The observation itself, where the space is one Box or Discrete."""
        if self.images:
            return self.images["picture_0"].decode(parts["picture_0"])
        return self.features[0].decode(parts["vector"])


def has_mask(space: gym.Space) -> bool:
    return isinstance(space, spaces.Dict) and ACTION_MASK in space.spaces


def _leaves(space: gym.Space, path: Path) -> Iterator[tuple[Path, gym.Space]]:
    if isinstance(space, spaces.Dict):
        for key in sorted(space.spaces, key=str):
            yield from _leaves(space[key], (*path, key))
    elif isinstance(space, spaces.Tuple):
        for index, child in enumerate(space.spaces):
            yield from _leaves(child, (*path, index))
    elif isinstance(
        space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary
    ):
        yield path, space
    else:
        where = "".join(f"[{key!r}]" for key in path)
        raise ConfigError(
            f"The observation{where} has the space {space}, which no agent can read. Wrap the "
            "environment so that it gives Box, Discrete, MultiDiscrete or MultiBinary values, "
            "or a Dict or Tuple of them."
        )


def _image_axes(box: spaces.Box) -> tuple[int, ...] | None:
    """The order (height, width, channels...) of an image's axes, or None for other arrays."""
    shape = box.shape
    axes: tuple[int, ...]
    if len(shape) == 2:
        return (0, 1) if min(shape) >= _MIN_GREY_IMAGE_SIDE else None
    if len(shape) == 3:
        axes = (1, 2, 0) if shape[0] < min(shape[1:]) else (0, 1, 2)
    elif len(shape) == 4:
        axes = (1, 2, 0, 3)  # A stack of colour images.
    else:
        return None
    return axes if min(shape[axes[0]], shape[axes[1]]) >= 3 else None
