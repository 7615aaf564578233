"""Checks an environment's observations and action masks against its declared spaces.

A value that the agent would read wrongly is a Violation. A value that does not match its space, but
can have only one meaning, is read in that meaning, with one warning.
"""

import functools
import logging
import operator
import reprlib
import textwrap
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from dopa_ext.core.specs import Arrays
from dopa_ext.envs.observations import ObservationAdapter
from dopa_ext.envs.reading import (
    ACTION_MASK,
    Path,
    children,
    factors_of,
    indexed,
    is_ignored,
    nodes,
    select,
)

Warn = Callable[[str, str], object]  # This function takes a warning's kind and text.
# An integer is one environment's row. The others come with an observation of the whole batch:
# a slice takes all of it, and a boolean array the rows that a partial reset has changed.
Rows = int | slice | np.ndarray
Kept = tuple[Rows, list[np.ndarray]]
_MOST_FOR_A_PYTHON_LOOP = 32  # Comparing so few numbers is faster than starting NumPy.


class Violation(ValueError):
    """This error's text is a clause on what the environment did wrong. Its catcher adds when."""


def warn_once() -> Warn:
    """Gives a function that logs only the first warning of each kind."""
    given = set()

    def warn(kind: str, text: str) -> None:
        if kind not in given:
            given.add(kind)
            logging.warning(text)

    return warn


class ObservationBuffer:
    """The buffer checks observations, and keeps a copy of each environment's newest one."""

    def __init__(self, adapter: ObservationAdapter, size: int, warn: Warn) -> None:
        self._adapter, self._size, self._warn = adapter, size, warn
        self._values = {
            leaf: np.zeros(
                (size, *leaf.space.shape), "int64" if leaf.is_one_hot else leaf.part.dtype
            )
            for leaf in adapter.leaves
        }
        self._legal, self._unmasked = np.ones((size, adapter.mask_size), bool), np.zeros(size, bool)
        self._containers = [
            (path, space, [key for key, child in children(space).items() if not is_ignored(child)])
            for path, space in nodes(adapter.space, ())
            if children(space)
        ]
        self._checks_of_one = self._checks(())

    def write(self, rows: Rows, observation: Any, mask: Any) -> None:
        """Checks and keeps an observation. `mask` is the action mask from an `info`, or None."""
        for path, space, needed in self._containers:
            self._check_container(path, space, needed, select(observation, path))
        checks, check_mask = self._checks_of_one if type(rows) is int else self._checks_of_all
        partial = type(rows) is np.ndarray
        for path, check, values in checks:
            value = check(select(observation, path) if path else observation)
            if partial:
                _write_reset_rows(values, rows, value)
            else:
                values[rows] = value
        if self._adapter.mask_size:
            mask = observation[ACTION_MASK] if self._adapter.mask_in_observation else mask
            missing: Any = mask is None
            # A vector environment gives a list where some of its rows have no mask.
            if type(rows) is not int and type(mask) is list:
                missing = np.array([each is None for each in mask])
                mask = [np.ones(self._adapter.mask_size) if each is None else each for each in mask]
            legal = np.ones_like(self._legal[0]) if mask is None else check_mask(mask)
            self._legal[rows] = legal[rows] if partial and mask is not None else legal
            self._unmasked[rows] = missing[rows] if partial and np.ndim(missing) else missing
        elif mask is not None:
            raise Violation(
                "an action mask came, but the first reset() gave none. Put one in the info of "
                "every reset() and step()"
            )

    def copy(self, rows: Rows) -> Kept:
        """Keeps these rows as they are now, before a reset overwrites them."""
        return rows, [array[rows].copy() for array in (*self._values.values(), self._legal)]

    def encode(self, kept: Sequence[Kept] = ()) -> Arrays:
        """Gives every environment's newest observation, or the one that `kept` has for it."""
        if not kept:
            return self._adapter.encode(self._values, self._legal)
        *values, legal = arrays = [array.copy() for array in (*self._values.values(), self._legal)]
        for rows, copies in kept:
            for array, copy in zip(arrays, copies, strict=True):
                array[rows] = copy
        return self._adapter.encode(dict(zip(self._values, values, strict=True)), legal)

    def require_masks(self) -> None:
        """Refuses to let the agent act without a mask. An episode's last step needs none."""
        if np.count_nonzero(self._unmasked):
            raise Violation(
                f"the info has no '{ACTION_MASK}', although the first reset() gave one, so the "
                "legal actions are unknown. Give the mask at every reset() and step(), with all "
                "ones where every action is legal"
            )

    @functools.cached_property
    def _checks_of_all(self) -> tuple[list[Any], Any]:
        return self._checks((self._size,))

    def _checks(self, batch: tuple[int, ...]) -> tuple[list[Any], Any]:
        """Gives each leaf's path, check and array, and the check of the action mask."""
        leaves = [
            (leaf.path, _Values(indexed(leaf.path), leaf.space, batch, self._warn).check, values)
            for leaf, values in self._values.items()
        ]
        masks = spaces.MultiBinary(self._adapter.mask_size or 1)
        return leaves, _Values("the action mask", masks, batch, self._warn).check

    def _check_container(self, path: Path, space: Any, needed: list[Any], value: Any) -> None:
        if isinstance(space, spaces.Tuple):
            is_sequence = isinstance(value, tuple | list) or getattr(value, "ndim", 0) > 0
            if not is_sequence or len(value) != len(space):
                finding = f"it is {brief(value)}, not a tuple of {len(space)}"
                raise _does_not_fit(indexed(path), finding)
            return
        if type(value) is dict and value.keys() == space.spaces.keys():
            return
        name = indexed(path)
        if not isinstance(value, Mapping):
            raise _does_not_fit(name, f"it is {brief(value)}, and a Dict needs a dictionary")
        if missing := [key for key in needed if key not in value]:
            raise _does_not_fit(name, f"it lacks the key {missing[0]!r}")
        for key in value.keys() - space.spaces.keys():
            if (*path, key) == (ACTION_MASK,) and not self._adapter.mask_size:
                raise _does_not_fit(name, f"its Dict does not declare '{ACTION_MASK}'")
            self._warn(
                f"keys of {name}",
                f"{name} has the key {key!r}, which its space lacks, so the agent does not see it. "
                "Declare it in the space, or leave it out.",
            )


def _write_reset_rows(values: np.ndarray, reset: Any, given: np.ndarray) -> None:
    expected = values.copy()
    values[...] = given
    expected[reset] = values[reset]
    if values.tobytes() != expected.tobytes():
        raise Violation(
            "reset(options={'reset_mask': mask}) changed the observation of an environment "
            "outside the mask. Let it, and its wrappers, leave those alone"
        )


class _Values:
    """Checks the values of one space that is no Dict or Tuple. The Rollout looks for NaN."""

    def __init__(self, name: str, space: Any, batch: tuple[int, ...], warn: Warn) -> None:
        self._name, self._space, self._warn = name, space, warn
        self._shape, self._dtype = (*batch, *space.shape), np.dtype(space.dtype)
        self._is_image = isinstance(space, spaces.Box) and len(space.shape) > 1
        if isinstance(space, spaces.Box):
            low, high = space.low, space.high
        else:
            sizes, low = factors_of(space)
            high = low + sizes - 1
        self._low, self._high = (np.tile(np.ravel(x), batch or 1) for x in (low, high))
        self._few = self._low.size <= _MOST_FOR_A_PYTHON_LOOP
        self._lists = (self._low.tolist(), self._high.tolist()) if self._few else ([], [])
        least, most = _range_of(self._dtype)
        self._any_of_its_type_fits = bool((self._low == least).all() and (self._high == most).all())

    def check(self, value: Any) -> np.ndarray:
        """Gives the value as an array of the declared shape."""
        usual = type(value) is np.ndarray and value.dtype == self._dtype
        if not (usual and value.shape == self._shape):
            array = self._as_array(value)
            # Floats are rounded as the bounds were, so that 0.1 is not above a float32's 0.1.
            self._check_range(
                (array.astype(self._dtype) if self._dtype.kind == "f" else array).ravel()
            )
            return array
        if not self._any_of_its_type_fits:
            self._check_range(value if value.ndim == 1 else value.ravel())
        return value

    def _check_range(self, flat: np.ndarray) -> None:
        if self._few:
            numbers, (low, high) = flat.tolist(), self._lists
            outside = any(map(operator.lt, numbers, low)) or any(map(operator.gt, numbers, high))
        else:
            outside = bool(np.count_nonzero(self._outside(flat)))
        if outside:
            self._report_range(flat)

    def _as_array(self, given: Any) -> np.ndarray:
        try:
            value = np.asarray(given)
            if value.dtype == object:
                value = np.array(value.tolist())
        except (ValueError, TypeError):
            value = np.array(None)
        if value.dtype.kind not in "biuf":
            raise self._violation(f"it is {brief(given)}, not an array of numbers")
        if value.shape != self._shape:
            shapes = f"the shape {value.shape}, not {self._shape}"
            if value.squeeze().shape != tuple(size for size in self._shape if size != 1):
                raise self._violation(f"it has {shapes}")
            self._warn(
                f"shape of {self._name}",
                f"{self._name} has {shapes} as its space says. Only axes of length 1 differ, so it "
                "is reshaped. Correct the one or the other.",
            )
            value = value.reshape(self._shape)
        are_floats_for_integers = value.dtype.kind == "f" and self._dtype.kind != "f"
        if are_floats_for_integers and (broken := value != np.floor(value)).any():
            finding = f"holds {value[broken][0]:g}, not a whole number"
            # Grey levels from a weighted sum lose little by rounding. Values in [0, 1] lose all.
            if not (self._is_image and np.isfinite(value).all() and value.max() > 1):
                raise self._violation(f"it {finding}")
            self._warn(
                f"fractions of {self._name}",
                f"{self._name} {finding}, and is rounded down. Give it its space's type.",
            )
        return value

    def _outside(self, flat: np.ndarray) -> np.ndarray:
        return (flat < self._low) | (flat > self._high)

    def _report_range(self, flat: np.ndarray) -> None:
        i = self._outside(flat).argmax()
        finding = f"holds {flat[i]!s}, outside [{self._low[i]!s}, {self._high[i]!s}]"
        # Other spaces' values are indices or flags, and an image's bytes would wrap around.
        if not isinstance(self._space, spaces.Box) or (self._dtype.kind != "f" and self._is_image):
            raise self._violation(f"it {finding}")
        self._any_of_its_type_fits = True  # One warning is enough.
        self._warn(
            f"range of {self._name}",
            f"{self._name} {finding}, the bounds of its space. The agent sees it unclipped. Widen "
            "the space, or correct the environment.",
        )

    def _violation(self, finding: str) -> Violation:
        return _does_not_fit(self._name, finding, " " + textwrap.shorten(str(self._space), 100))


def _does_not_fit(name: str, finding: str, space: str = "") -> Violation:
    return Violation(
        f"{name} does not fit its space{space}: {finding}. Correct the one or the other"
    )


def _range_of(dtype: np.dtype) -> tuple[float, float]:
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return (0, 1) if dtype.kind == "b" else (-np.inf, np.inf)


def brief(value: Any) -> str:
    """Describes a value in a few words, for a message."""
    if isinstance(value, np.ndarray):
        return f"an array of {value.dtype} with the shape {value.shape}"
    return reprlib.repr(value)
