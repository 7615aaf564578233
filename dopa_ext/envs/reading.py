"""Finds the parts of an observation space, and decides which of them are images."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from dopa_ext.core.errors import ConfigError, suggest

ACTION_MASK = "action_mask"  # A Dict observation or an `info` has the legal actions under this key.
_MIN_GREY_IMAGE_SIDE = 8  # Smaller matrices are tables of features.
_MIN_IMAGE_SIDE = 3

Path = tuple[str | int, ...]
Axes = tuple[int, ...]  # An image's axes are in the order (height, width, channels...).
ObservationLayout = Literal["auto", "features", "channels_first", "channels_last"]


class Reading(NamedTuple):
    """A reading says how the agent reads observations, by the Runner's bindings of these names.

    Where a value is a dictionary, its keys are the names of parts.
    """

    ignored_parts: Sequence[str] = ()
    observation_layout: ObservationLayout | dict[str, ObservationLayout] = "auto"
    image_scale: float | dict[str, float] | None = None

    def without_ignored(self, space: gym.Space) -> gym.Space:
        """Puts an empty Tuple in each ignored part's place, so that the others keep their index."""
        names = [part_name(path) for path, _ in nodes(space, ()) if path]
        _refuse_unknown("ignored_parts", self.ignored_parts, names, "part")
        return self.pruned(space, ()) if self.ignored_parts else space

    def image_axes(self, path: Path, space: gym.Space) -> Axes | None:
        """Gives a part's axes as height, width and channels, or None if it is read as features."""
        if not _could_be_image(space):
            return None
        shape: Any = space.shape
        layout = _for_part(self.observation_layout, path) or "auto"
        if layout == "auto":
            return self._guess_axes(shape)
        return None if layout == "features" else _axes(len(shape), layout == "channels_first")

    def scale(self, path: Path) -> float | None:
        return _for_part(self.image_scale, path)

    def refuse_idle(self, space: gym.Space) -> None:
        """Refuses a layout or a scale that applies to no part of the observation."""
        boxes = {path: leaf for path, leaf in leaves(space) if _could_be_image(leaf)}
        images = [path for path, leaf in boxes.items() if self.image_axes(path, leaf)]
        for name, paths, kind in [
            ("observation_layout", boxes, "Box of 2 to 4 axes"),
            ("image_scale", images, "image"),
        ]:
            value = getattr(self, name)
            if isinstance(value, dict):
                _refuse_unknown(name, list(value), list(map(part_name, paths)), kind)
            elif value != self._field_defaults[name] and not paths:
                raise ConfigError(
                    f"Runner.{name} has no effect: the observation has no {kind}. Remove it."
                )

    def _guess_axes(self, shape: tuple[int, ...]) -> Axes | None:
        """Takes the short axes to be channels and stacked frames."""
        if len(shape) == 2:
            return (0, 1) if min(shape) >= _MIN_GREY_IMAGE_SIDE else None
        if len(shape) == 4 and max(shape[2:]) < min(shape[:2]):
            axes: Axes = (0, 1, 2, 3)
        else:
            axes = _axes(len(shape), channels_first=shape[-3] < min(shape[-2:]))
        return axes if min(shape[axes[0]], shape[axes[1]]) >= _MIN_IMAGE_SIDE else None

    def pruned(self, space: gym.Space, path: Path) -> gym.Space:
        if part_name(path) in self.ignored_parts:
            return spaces.Tuple(())
        pruned = {key: self.pruned(child, (*path, key)) for key, child in children(space).items()}
        if isinstance(space, spaces.Dict):
            return spaces.Dict(list(pruned.items()))
        return spaces.Tuple(pruned.values()) if pruned else space


def part_name(path: Path) -> str:
    """Gives the name that a binding uses: 'arm/0' is `observation['arm'][0]`."""
    return "/".join(map(str, path))


def indexed(path: Path) -> str:
    return "observation" + "".join(f"[{key!r}]" for key in path)


def select(observation: Any, path: Path) -> Any:
    for key in path:
        observation = observation[key]
    return observation


def children(space: gym.Space) -> dict[Any, gym.Space]:
    if isinstance(space, spaces.Dict):
        return {key: space[key] for key in sorted(space.spaces, key=str)}
    return dict(enumerate(space.spaces)) if isinstance(space, spaces.Tuple) else {}


def leaves(space: gym.Space) -> Iterator[tuple[Path, gym.Space]]:
    """Yields the parts that the network sees, which are all but the mask."""
    for path, node in nodes(space, ()):
        if path != (ACTION_MASK,) and not isinstance(node, spaces.Dict | spaces.Tuple):
            yield path, node


def factors_of(space: Any) -> tuple[np.ndarray, np.ndarray]:
    """Gives the number of choices and the first choice of each factor of a discrete space."""
    if isinstance(space, spaces.MultiBinary):
        sizes, start = np.full(space.shape, 2), np.zeros(space.shape)
    else:
        sizes, start = space.n if isinstance(space, spaces.Discrete) else space.nvec, space.start
    return np.ravel(sizes).astype(np.int64), np.ravel(start).astype(np.int64)


def has_mask(space: gym.Space) -> bool:
    return isinstance(space, spaces.Dict) and not is_ignored(
        space.spaces.get(ACTION_MASK, spaces.Tuple(()))
    )


def is_ignored(space: gym.Space) -> bool:
    return isinstance(space, spaces.Tuple) and not space.spaces


def nodes(space: gym.Space, path: Path) -> Iterator[tuple[Path, gym.Space]]:
    yield path, space
    for key, child in children(space).items():
        yield from nodes(child, (*path, key))


def _could_be_image(space: gym.Space) -> bool:
    return isinstance(space, spaces.Box) and 2 <= len(space.shape) <= 4


def _axes(rank: int, channels_first: bool) -> Axes:
    """Gives the axes as height, width and channels. Of four, the first holds stacked frames."""
    if channels_first:
        return (rank - 2, rank - 1, *range(rank - 2))
    return (1, 2, 0, 3) if rank == 4 else tuple(range(rank))


def _for_part(setting: Any, path: Path) -> Any:
    return setting.get(part_name(path)) if isinstance(setting, dict) else setting


def _refuse_unknown(binding: str, given: Sequence[str], known: list[str], kind: str) -> None:
    for name in given:
        if name not in known:
            hint = f"It has: {', '.join(map(repr, known))}." if any(known) else "Name no part."
            raise ConfigError(
                f"Runner.{binding} names {name!r}, and the observation has no such {kind}. "
                + suggest(name, known, hint)
            )
