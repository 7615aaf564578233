"""Checks a recorded episode, and turns it into the arrays that agents see."""

from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np
from gymnasium import spaces

from dopa_ext.core.specs import Transition
from dopa_ext.envs.reading import ACTION_MASK, factors_of, indexed, select
from dopa_ext.envs.spaces import Adapters


class BadData(Exception):
    """This error's text is a clause on the cause. Its catcher adds the data set and episode."""


class RecordedEpisode(NamedTuple):
    """The arrays are in the environment's own spaces, with time first."""

    observations: Any  # An episode of T steps has T + 1 observations.
    actions: np.ndarray
    rewards: np.ndarray
    terminations: np.ndarray
    truncations: np.ndarray
    masks: np.ndarray | None = None  # These are the info['action_mask'] of each observation.


class Reader(Protocol):
    steps: int  # The episodes have at most this many steps in all.

    def episodes(self) -> Iterator[RecordedEpisode]: ...


def encoded(episode: RecordedEpisode, adapters: Adapters) -> Transition:
    """Gives the episode's steps along the axis that a Transition has for environments."""
    count, adapter = len(episode.rewards), adapters.observations
    if not count:
        raise BadData("it has no step")
    for name in ("rewards", "terminations", "truncations"):
        _check(name, getattr(episode, name), count, spaces.Box(-np.inf, np.inf, ()))
    _check("actions", episode.actions, count, adapters.actions.space)
    values, masks = {}, None
    for leaf in adapter.leaves:
        name = indexed(leaf.path).replace("observation", "observations", 1)
        values[leaf] = _check(name, select(episode.observations, leaf.path), count + 1, leaf.space)
    if adapter.mask_size:
        masks = episode.observations[ACTION_MASK] if adapter.mask_in_observation else episode.masks
        if masks is None:
            raise BadData(f"it lacks infos['{ACTION_MASK}'], which the environment gives")
        masks = _check("action masks", masks, count + 1, spaces.MultiBinary(adapter.mask_size))
    parts = adapter.encode(values, masks)
    terminated = np.array(episode.terminations, bool)
    truncated = np.array(episode.truncations, bool)
    truncated[-1] = True  # An episode that just stops may still bootstrap.
    return Transition(
        {name: part[:-1] for name, part in parts.items()},
        adapters.actions.encode_many(np.asarray(episode.actions)),
        np.array(episode.rewards, np.float32),
        terminated,
        truncated & ~terminated,
        {name: part[1:] for name, part in parts.items()},
        {},
    )


def _check(name: str, given: Any, count: int, space: Any) -> np.ndarray:
    """Gives `count` values of the space, as one array."""
    values = np.asarray(given)
    if values.dtype.kind not in "biuf":
        raise BadData(f"its {name} are no numbers")
    if values.shape[:1] != (count,):
        found = len(values) if values.ndim else 0
        raise BadData(f"it has {found:,} {name}, where its number of rewards needs {count:,}")
    # A JPEG loses an axis of length 1.
    if np.squeeze(values[0]).shape != tuple(n for n in space.shape if n != 1):
        raise BadData(f"each of its {name} has the shape {values.shape[1:]}, not {space.shape}")
    if values.dtype.kind == "f":
        wrong = ~(np.abs(values) <= np.finfo(np.float32).max)
        if wrong.any():
            raise BadData(f"its {name} are NaN or infinite at step {np.argwhere(wrong)[0, 0]:,}")
    if not isinstance(space, spaces.Box):
        sizes, start = factors_of(space)
        indices = values.reshape(count, -1) - start
        wrong = (indices < 0) | (indices >= sizes) | (indices % 1 > 0)
        if wrong.any():
            raise BadData(f"its {name} leave {space} at step {np.argwhere(wrong)[0, 0]:,}")
    return values.reshape(count, *space.shape)
